"""Turns Python objects into Arrow cells, so that no cell changes how another is read.

Arrow alone takes a column's type from its first cells: text beside a list becomes a list of letters,
and a time beside a date loses its hour.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from autoctr.values.text import to_text

_LIST_TYPES = (list, tuple, set, frozenset, np.ndarray)
_MISSING_TYPES = {type(None), type(pd.NA), type(pd.NaT)}
_NUMBER_TYPES = {int, float}
_CONVERSION_ERRORS = (pa.ArrowException, OverflowError, TypeError, ValueError)


def cells_of_series(column: pd.Series) -> pa.Array | pa.ChunkedArray:
    if isinstance(column.dtype, pd.CategoricalDtype):
        # Converted whole, the bins of `pd.cut` would lose their type.
        codes = column.cat.codes.to_numpy()
        return cells_of_series(pd.Series(column.cat.categories)).take(pa.array(codes, mask=codes < 0))
    if isinstance(column.dtype, pd.IntervalDtype | pd.PeriodDtype):
        return pa.array(column)
    if column.dtype != object:
        with suppress(*_CONVERSION_ERRORS):  # A sparse column, or complex numbers.
            return pa.array(column.values, from_pandas=True)
    return cells_of(column.tolist())


def cells_of(objects: Sequence[Any]) -> pa.Array:
    """Cells of one type keep it, and mixed cells become text. If any cell is a list, all become lists."""
    types = set(map(type, objects)) - _MISSING_TYPES
    if float in types and not types <= _NUMBER_TYPES:
        objects = [None if _is_nan(cell) else cell for cell in objects]
        types = set(map(type, objects)) - _MISSING_TYPES
    if any(issubclass(kind, _LIST_TYPES) for kind in types):
        return _as_lists(objects)
    if len(types) <= 1 or types == _NUMBER_TYPES:
        return _converted(objects)
    return _as_text(objects)


def _is_nan(cell: Any) -> bool:
    return isinstance(cell, float) and math.isnan(cell)


def _converted(objects: Sequence[Any]) -> pa.Array:
    try:
        return pa.array(objects, from_pandas=True)
    except _CONVERSION_ERRORS:  # Integers that no one type holds, or objects that Arrow does not know.
        if any(isinstance(cell, float) for cell in objects) and any(type(cell) is int for cell in objects):
            return _as_text(objects)
        return pa.array([_printed(cell) for cell in objects], pa.string())


def _printed(cell: Any) -> str | None:
    """Python's text may hold half of a surrogate pair, which Arrow's cannot."""
    return None if type(cell) in _MISSING_TYPES else str(cell).encode(errors="replace").decode()


def _as_text(objects: Sequence[Any]) -> pa.StringArray:
    """Each cell is spelled as it would be in a column of its own type."""
    rows_by_type = defaultdict(list)
    for row, cell in enumerate(objects):
        rows_by_type[type(cell)].append(row)
    texts = []
    for rows in rows_by_type.values():
        own = [objects[row] for row in rows]
        cells = _converted(own)
        text = pa.array(map(_printed, own), pa.string()) if pa.types.is_nested(cells.type) else to_text(cells)
        if pa.types.is_floating(cells.type):
            # A fourth decimal shows that the dot in 1.234 does not group thousands.
            text = pc.replace_substring_regex(text, r"^(-?[1-9]\d{0,2}\.\d{3})$", r"\10")
        texts.append(text)
    return pa.concat_arrays(texts).take(np.argsort(np.concatenate(list(rows_by_type.values()))))


def _as_lists(objects: Sequence[Any]) -> pa.ListArray:
    items: list[Any] = []
    offsets = [0]
    is_missing = [type(cell) in _MISSING_TYPES for cell in objects]
    for cell, missing in zip(objects, is_missing, strict=True):
        if not missing:
            items.extend(_items_of(cell))
        offsets.append(len(items))
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), cells_of(items), mask=pa.array(is_missing))


def _items_of(cell: Any) -> Sequence[Any]:
    if isinstance(cell, np.ndarray):
        # Python's own numbers convert sooner, but would lose a float's width and a time's unit.
        return np.atleast_1d(cell).tolist() if cell.dtype.kind in "iubUO" else list(np.atleast_1d(cell))
    if isinstance(cell, set | frozenset):
        return sorted(cell, key=str)
    return cell if isinstance(cell, list | tuple) else [cell]
