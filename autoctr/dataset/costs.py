"""The time, memory and disk that preparing takes, and that crosses and an extension add."""

from dataclasses import dataclass

import numpy as np

from autoctr.dataset.prepared import Prepared
from autoctr.rows import rate_signals

_RATE_BYTES = 2
_VALUE_BYTES = 42
"""A value's key, count, tallies and rate, and its signals for training rows and for others."""
_EXTENSION_VALUE_BYTES = 16
"""A value's new id and its signals, beside what the encoder holds."""
_CROSS_VALUES = 65_535
"""Crosses are chosen on a sample, where only those with few combinations can show their worth."""

# Measured on two cores, with CSV files of 3 and 40 million rows.
_COUNTED_ROW_SECONDS = 150e-9
_CROSS_ROW_SECONDS = 220e-9
_EXTENDED_CELL_SECONDS = 60e-9
_MEMORY_BYTES = 5e8
_ROW_MEMORY_BYTES = 80
_CROSS_ROW_MEMORY_BYTES = 60
_EXTENDED_ROW_MEMORY_BYTES = 40


@dataclass(frozen=True)
class Cost:
    seconds: float
    disk_bytes: float
    """What stays."""
    memory_bytes: float
    """At the peak, above an idle process, and without the pages of mapped files."""


def preparing_bytes(n_rows: int) -> float:
    """The peak memory."""
    return _MEMORY_BYTES + _ROW_MEMORY_BYTES * n_rows


def stored_bytes(prepared: Prepared, pattern: str = "*") -> int:
    """Of the files that match, without those of crosses."""
    return sum(path.stat().st_size for path in prepared.folder.glob(pattern) if path.is_file())


def crosses_cost(prepared: Prepared, n_crosses: int) -> Cost:
    n_rows, n_counted = len(prepared.rows), _n_counted(prepared, n_crosses)
    n_values = min(_CROSS_VALUES, n_rows)
    of_each = n_rows * _id_bytes(n_values) + _rate_bytes(prepared) * prepared.facts.n_train
    return Cost(
        seconds=n_rows * (_CROSS_ROW_SECONDS * n_crosses + 2 * _COUNTED_ROW_SECONDS * n_counted),
        disk_bytes=n_crosses * (of_each + _VALUE_BYTES * n_values) + n_counted * _past_bytes(prepared),
        memory_bytes=_CROSS_ROW_MEMORY_BYTES * n_rows if n_crosses else 0,
    )


def extension_cost(prepared: Prepared, n_crosses: int) -> Cost:
    """For training on the validation rows too. `prepared` is without its crosses."""
    encoder, (n_train, n_valid, n_test) = prepared.encoder, prepared.facts.sizes
    n_rows = len(prepared.rows)
    n_values = [len(fitted.vocabulary) for fitted in encoder.fields]
    n_values += [min(_CROSS_VALUES, n_rows)] * n_crosses
    n_new_rates = n_valid + (n_train if prepared.periods is None else 0)
    n_counted = len(encoder.counters) + _n_counted(prepared, n_crosses)
    n_bytes = (
        (n_valid + n_test) * sum(map(_id_bytes, n_values))
        + n_new_rates * _rate_bytes(prepared) * len(n_values)
        + n_counted * _past_bytes(prepared) * n_test / n_rows
        + _EXTENSION_VALUE_BYTES * sum(n_values)
        + stored_bytes(prepared, "*.tokens.npy")
    )
    encoder_bytes = stored_bytes(prepared, "encoder.safetensors") * (n_train + n_valid) / n_train
    return Cost(
        seconds=_EXTENDED_CELL_SECONDS * n_rows * len(n_values),
        disk_bytes=n_bytes + encoder_bytes,
        memory_bytes=_EXTENDED_ROW_MEMORY_BYTES * n_rows + 2 * encoder_bytes,
    )


def _id_bytes(n_values: int) -> int:
    return np.min_scalar_type(n_values).itemsize


def _rate_bytes(prepared: Prepared) -> int:
    return _RATE_BYTES * len(rate_signals(prepared.dataset.n_signals))


def _n_counted(prepared: Prepared, n_crosses: int) -> int:
    timeline = prepared.encoder.timeline
    return min(n_crosses, timeline.n_crosses) if timeline else 0


def _past_bytes(prepared: Prepared) -> float:
    """Of one field with counters, on average."""
    return stored_bytes(prepared, "*.past*") / max(1, len(prepared.encoder.counters))
