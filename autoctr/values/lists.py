"""Cells as lists whose items keep their places, whether they are stored as lists or written as text."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr.tasks.task import Array
from autoctr.values.cells import CellError, is_list, matches, plain_cells, to_words
from autoctr.values.keys import PRINTED_LIST, list_items

MARKS = "|^\x02;,"
ANY_MARK = " "
"""The separator of lists whose items hold no mark and no space, and which any of those may therefore part."""
_ANY_MARK = rf"\s*[{re.escape(MARKS)}]\s*|\s+"
_AROUND_ITEM = "'\" \t\r\n"


def as_lists(cells: pa.Array, separator: str | None) -> pa.Array:
    """A cell that is no list is a list of one, and a missing one is empty. Brackets need no separator."""
    cells = plain_cells(cells)
    if is_list(cells):
        return cells
    if not pa.types.is_string(cells.type):
        return _lists_of(cells.drop_null(), np.flatnonzero(cells.is_valid()), len(cells))
    rows = np.flatnonzero(matches(to_words(cells), r"[^\[\]{}()\s]"))
    text = pc.replace_substring_regex(cells.take(rows), r"Timestamp\(('[^']*')[^()]*\)", r"\1")
    items, places = list_items(text, None)
    rows = rows[places]
    if separator:
        parts = pc.split_pattern_regex(items, _ANY_MARK if separator == ANY_MARK else re.escape(separator))
        items, rows = pc.utf8_trim(parts.flatten(), _AROUND_ITEM), rows.repeat(lengths_of(parts))
    if pc.ends_with(items, ".").true_count:  # NumPy prints the float 7 as `7.`.
        items = pc.replace_substring_regex(items, r"^(-?\d+)\.$", r"\1")
    if (is_cut := pc.and_(pc.equal(items, "..."), _are_printed(cells).take(rows))).true_count:
        row = int(rows[np.flatnonzero(is_cut)[0]])
        raise CellError(
            row, "this list has lost items, as a long NumPy array does in CSV; save it as Parquet"
        )
    return _lists_of(pc.if_else(pc.equal(items, ""), None, items), rows, len(cells))


def as_ids(cells: pa.Array, separator: str) -> pa.Array:
    """As `as_lists`, where a separator at the end of a cell stands before no item."""
    if pa.types.is_string(cells.type):
        cells = pc.utf8_rtrim(cells, f" {MARKS}" if separator == ANY_MARK else f" {separator}")
    return as_lists(cells, separator)


def separator_of(cells: pa.Array) -> str:
    """What parts these lists, and lies within none of their items."""
    items = as_lists(cells, None).flatten()
    if not pa.types.is_string(items.type):
        return ANY_MARK
    held = [mark for mark in MARKS if _holds(items, mark)]
    if are_bracketed(cells):
        separator = next((mark for mark in MARKS if mark not in held), MARKS[0])
        if not (is_list(cells) or held or matches(cells, "[,'\"]").any()):  # `[a b c]`
            return ANY_MARK
    else:
        separator = held[0] if held else ANY_MARK
    return separator if matches(as_ids(cells, separator).flatten(), _ANY_MARK).any() else ANY_MARK


def are_bracketed(cells: pa.Array) -> bool:
    """Whether they are stored as lists, or mostly printed as such."""
    if not pa.types.is_string(cells.type):
        return is_list(cells)
    return 2 * _are_printed(cells).true_count > len(to_words(cells).drop_null())


def parallel_lists(cells: pa.Array, lengths: Array) -> pa.Array:
    """The cells as lists, cut in the way that gives the most of them these lengths."""
    lists = as_lists(cells, None)
    marks = [mark for mark in MARKS if _holds(cells, mark)] if pa.types.is_string(cells.type) else None
    for mark in () if marks is None else (*marks, ANY_MARK):
        if share_parallel(lists, lengths) == 1:
            break
        lists = max(lists, as_lists(cells, mark), key=lambda found: share_parallel(found, lengths))
    return lists


def share_parallel(lists: pa.Array, lengths: Array) -> float:
    """The share of the lists that have these lengths. An empty one is missing, and does not count.

    Nor does one item beside one, which any plain cell would pass for, unless there is nothing else.
    """
    found = lengths_of(lists)
    is_counted = (found > 0) & ((found > 1) | (lengths != 1))
    return float(np.mean((found == lengths)[is_counted])) if is_counted.any() else float(found.any())


def aligned_items(lists: pa.Array, lengths: Array) -> pa.Array:
    """The items end to end. A list that has not its length gives as many missing ones."""
    found = lengths_of(lists)
    if (found == lengths).all():
        return lists.flatten()
    shifts = (np.cumsum(found) - found) - (np.cumsum(lengths) - lengths)
    places = np.arange(lengths.sum()) + shifts.repeat(lengths)
    return lists.flatten().take(pa.array(places, mask=(found != lengths).repeat(lengths)))


def require_parallel(lists: pa.Array, lengths: Array, other: str) -> None:
    """`other` names the column whose lists have these lengths."""
    found = lengths_of(lists)
    if (is_wrong := (found != lengths) & (found > 0)).any():
        row = int(np.argmax(is_wrong))
        raise CellError(row, f"this list has {found[row]} item(s), and that of {other!r} has {lengths[row]}")


def lengths_of(lists: pa.Array) -> Array:
    return pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64)


def _are_printed(text: pa.StringArray) -> pa.Array:
    return pc.match_substring_regex(text, PRINTED_LIST).fill_null(False)


def _holds(text: pa.StringArray, mark: str) -> bool:
    return bool(pc.match_substring(text, mark).true_count)


def _lists_of(items: pa.Array, rows: Array, n_rows: int) -> pa.ListArray:
    return pa.ListArray.from_arrays(np.searchsorted(rows, np.arange(n_rows + 1)).astype(np.int32), items)
