"""A rough forecast of a large search's time and disk, made before it starts."""

import math
from dataclasses import dataclass

from autoctr.dataset.prepared import Prepared
from autoctr.rows import Dataset
from autoctr.tuning.sizing import field_sizes
from autoctr.tuning.trials.promotion import SAMPLE_ROWS, n_promotions

# A DeepFM on one core, validation included, and what the default space does with large data.
_CELLS_PER_SECOND = 1_000_000
_EPOCHS = 1.5
_ROW_BYTES = 4 * 17
_N_CROSSES = 4
_PROCESS_BYTES = 1e9
_CHECKPOINT_TABLES = 4
"""A checkpoint holds the weights, two moments, and the best weights."""


@dataclass(frozen=True)
class Estimate:
    seconds: float
    """The time that the trials take on CPU cores, with no time limit."""
    n_bytes: float
    """The disk space that is needed beyond the prepared data."""
    n_promoted: int


def trial_bytes(data: Dataset) -> float:
    """About how much memory a worker needs. The rows are mapped from files, and so are shared."""
    n_table_rows = sum(field.ids + field.tokens for field in field_sizes(data, min_count=2))
    return _PROCESS_BYTES + 2 * _CHECKPOINT_TABLES * _ROW_BYTES * n_table_rows


def estimate(prepared: Prepared, budget: int, concurrency: int) -> Estimate | None:
    """The forecast, or None for a small set, where the display's own forecast comes within seconds."""
    data = prepared.dataset
    n_promoted = n_promotions(budget, len(data.train))
    if not n_promoted:
        return None
    n_waves = math.ceil(n_promoted / concurrency)
    n_rows = _EPOCHS * ((budget - n_promoted) * SAMPLE_ROWS / concurrency + n_waves * len(data.train))
    table_bytes = _ROW_BYTES * sum(field.ids + field.tokens for field in field_sizes(data, min_count=2))
    field = prepared.rows.fields[0]
    return Estimate(
        seconds=n_rows * len(data.counts) / _CELLS_PER_SECOND,
        n_bytes=n_promoted * table_bytes * (2 + _CHECKPOINT_TABLES)
        # Finishing encodes all fields and crosses once more.
        + (len(data.counts) + 2 * _N_CROSSES) * (field.ids.nbytes + field.signals.nbytes),
        n_promoted=n_promoted,
    )
