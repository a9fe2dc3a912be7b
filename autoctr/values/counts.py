"""Reads the clicks and the impressions of rows that stand for several."""

import re

import numpy as np
import pyarrow as pa

from autoctr.schema import Column
from autoctr.tasks.task import Array
from autoctr.values.numbers import to_numbers
from autoctr.values.text import CellError, matches, to_text

_MAX_COUNT = 1e15
_OTHER_MARK = {".": ",", ",": "."}
_DASH = r"^\s*(-{1,3}|\x{2013}|\x{2014})\s*$"


def to_counts(cells: pa.Array, column: Column) -> Array:
    """A dash is how reports write that nothing was counted. Counts are whole, so `1,234` is not in doubt."""
    counts = to_numbers(cells, column.replace(decimal=column.decimal or "."))
    if np.isnan(counts).any():
        counts[matches(to_text(cells), _DASH)] = 0
    is_count = (counts >= 0) & (counts <= _MAX_COUNT) & (counts == np.floor(counts))
    if not is_count.all():
        row = int(np.argmin(is_count))
        found = "is missing" if np.isnan(counts[row]) else f"is {counts[row]:g}"
        problem = f"a count must be a whole number, 0 or more, and this one {found}"
        if grouped := re.fullmatch(r"\s*\d{1,3}([.,])\d{3}\s*", to_text(cells)[row].as_py() or ""):
            problem += f"; if {grouped[1]!r} groups thousands, pass --decimal {_OTHER_MARK[grouped[1]]}"
        raise CellError(row, problem)
    return counts.astype(np.int64)
