"""Reads the clicks and the impressions of rows that stand for several."""

import numpy as np
import pyarrow as pa

from autoctr.data.arrays import Array
from autoctr.data.schema import Column
from autoctr.data.values.numbers import to_numbers
from autoctr.data.values.text import CellError

_MAX_COUNT = 1e15


def to_counts(cells: pa.Array, column: Column) -> Array:
    counts = to_numbers(cells, column)
    is_count = (counts >= 0) & (counts <= _MAX_COUNT) & (counts == np.floor(counts))
    if not is_count.all():
        row = int(np.argmin(is_count))
        found = "is missing" if np.isnan(counts[row]) else f"is {counts[row]:g}"
        raise CellError(row, f"a count must be a whole number, 0 or more, and this one {found}")
    return counts.astype(np.int64)
