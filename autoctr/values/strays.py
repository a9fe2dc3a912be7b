"""Text among an input's numbers or times, such as `unknown`, is a missing value, unless it is the rule."""

import shlex

import numpy as np
import pyarrow as pa

from autoctr.schema import Column
from autoctr.tasks.task import Array
from autoctr.values.text import matches, plain, to_text, to_words
from autoctr.values.times import MISSING_TIMES

_NO_VALUE = ("unknown", "undefined", "missing", "nil", "not set", "(not set)", "\\\\n")
_INFINITE = r"^[+-]?inf(inity)?$"
_MANY_WORDS = 10


def stray_rows(cells: pa.Array, values: Array) -> Array:
    """The rows that gave no value, though their cells say something."""
    cells = plain(cells)
    is_missing = np.isnan(values)
    if np.count_nonzero(is_missing) == cells.null_count:
        return np.zeros(0, int)
    words = to_words(cells.filter(is_missing), (*MISSING_TIMES, *_NO_VALUE))
    return np.flatnonzero(is_missing)[matches(words, ".") & ~matches(words, _INFINITE)]


def first_misfit(cells: pa.Array, values: Array, *, needs_a_value: bool) -> int | None:
    """A stray's row, where strays are most of the cells, and so of another kind or notation.

    One word in many rows may still mean no value, unless the column `needs_a_value`.
    """
    rows = stray_rows(cells, values)
    n_values = np.count_nonzero(~np.isnan(values))
    if len(rows) <= n_values:
        return None
    words = to_text(cells.take(rows)).unique()
    are_figures = len(words) > 2 and matches(words, r"\d").all()
    are_many = len(words) >= max(_MANY_WORDS, len(np.unique(values)))
    is_misfit = are_many or (not n_values and (needs_a_value or are_figures))
    return int(rows[0]) if is_misfit else None


def describe_misfit(cells: pa.Array, row: int, column: Column) -> str:
    cell = to_text(cells[row : row + 1])[0].as_py()
    problem = (
        f"{cell!r} is not a {column.role}; correct it and the cells like it, "
        f"or search with --role {shlex.quote(f'{column.name}=category')}"
    )
    return f"{problem} or with its `time_format` in --schema" if column.role == "time" else problem
