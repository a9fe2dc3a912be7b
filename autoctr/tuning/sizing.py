"""Sizes a network, and the memory that it needs, for the data at hand."""

import numpy as np

from autoctr.models.spec import FieldSize, HeadsSpec, NetworkSpec, towers_of
from autoctr.rows import Dataset
from autoctr.tasks.outputs import Outputs
from autoctr.tasks.task import Array

BASELINE_MODEL = "lr"
FIRST_RUNG_ROWS = 250_000
"""A space's parameters are for a table of up to this many rows, and so is the work of a first trial."""
MAX_MEMBERS = 8
_PROCESS_BYTES = 0.8e9
_ROW_BYTES = 4 * 17
_TABLE_COPIES = 10
"""Weights, two moments, a gradient and the best weights, and as much again while a checkpoint is written."""
_CELL_BYTES = 10
_MAX_ROWS_ON_CARD = 2_000_000


def field_sizes(data: Dataset, min_count: int, n_crosses: int = 0) -> tuple[FieldSize, ...]:
    def size(counts: Array) -> int:
        return 1 + int(np.count_nonzero(counts >= min_count))

    return tuple(
        FieldSize(
            ids=size(counts.ids),
            tokens=0 if counts.tokens is None else size(counts.tokens),
            is_number=counts.is_number,
            history_of=counts.history_of,
            vector_width=counts.vector_width,
        )
        for counts in data.counts[: data.n_plain_fields + n_crosses]
    )


def scale_of(n_rows: int) -> float:
    """How many times the first rung's rows these are, or 1."""
    return max(1, n_rows / FIRST_RUNG_ROWS)


def n_ids(data: Dataset, min_count: int, n_crosses: int = 0) -> int:
    return sum(field.ids + field.tokens for field in field_sizes(data, min_count, n_crosses))


def table_bytes(data: Dataset, min_count: int | None = None) -> int:
    """About the largest embedding table, with all crosses. By default, it is that of the default space."""
    return _ROW_BYTES * n_ids(data, min_count or round(scale_of(len(data.train)) ** 0.5), len(data.counts))


def trial_bytes(table: float) -> float:
    """About how much memory a worker needs for a table of this size. The rows are mapped, and so shared."""
    return _PROCESS_BYTES + _TABLE_COPIES * table


def card_bytes(data: Dataset, holds_table: bool) -> float:
    """About how much of a card a network needs. CUDA's own part is as large as a process is on the host."""
    n_cells = min(len(data.train) + len(data.valid), _MAX_ROWS_ON_CARD) * len(data.counts)
    return trial_bytes(holds_table * table_bytes(data)) + _CELL_BYTES * n_cells


def heads_for(outputs: Outputs, amount_loss: str = "tweedie") -> HeadsSpec | None:
    shapes = [task.with_loss(amount_loss).n_shapes for task in outputs.tasks]
    heads = HeadsSpec(widths=outputs.widths, shapes=shapes)
    return heads if heads.n_outputs > 1 else None


def baseline_min_count(data: Dataset) -> int:
    return round(scale_of(len(data.train)) ** 0.25)


def baseline_network(data: Dataset) -> NetworkSpec:
    return NetworkSpec(
        fields=field_sizes(data, baseline_min_count(data)),
        towers=towers_of(BASELINE_MODEL),
        embedding_size=0,
        heads=heads_for(data.train.outputs),
    )
