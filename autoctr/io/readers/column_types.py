"""Finds the one type that holds a whole column with no loss, for columns that are copied to a typed file."""

import json
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from autoctr.io.readers.arrow_types import plain_cells
from autoctr.io.readers.table import Table
from autoctr.values.text import is_list, to_text

_INTEGER = r"^(0|-?[1-9]\d*)$"
_FRACTION = r"^(0|-?[1-9]\d{0,14}|-?(0|[1-9]\d{0,14})\.\d+([eE][+-]?\d+)?|-?[1-9][eE][+-]\d\d)$"
_FLAG = r"^(?i:true|false)$"
_TYPES_OF_TEXT = (
    (_INTEGER, pa.int64()),
    (_INTEGER, pa.uint64()),
    (_FRACTION, pa.float64()),
    (_FLAG, pa.bool_()),
)


def column_types(table: Table, positions: Sequence[int]) -> list[pa.DataType]:
    """The type of each column as it is stored. Untyped text is numbers or flags only if all of it is.

    So `007` and `1e5` stay text, and so does a column whose files disagree beyond a number's width.
    """
    names = [table.names[position] for position in positions]
    stored = table.stored_types
    candidates: dict[str, list[pa.DataType]] = {}
    if unknown := [name for name in names if name not in stored]:
        untyped = table.untyped_names()
        for batch in table.batches():
            for name in unknown:
                if batch[name].null_count < len(batch):
                    own = _types_of(batch[name], name in untyped)
                    candidates[name] = _shared(candidates[name], own) if name in candidates else own
    return [
        _restorable(stored[name]) if name in stored else next(iter(candidates.get(name, ())), pa.string())
        for name in names
    ]


def as_type(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    """The cells in a type that `column_types` chose for them, or as text."""
    if cells.type == kind:
        return cells
    if cells.null_count == len(cells):
        return pa.nulls(len(cells), kind)
    if pa.types.is_string(kind):
        return as_text(cells)
    if pa.types.is_dictionary(kind):
        return as_type(cells, kind.value_type).dictionary_encode().cast(kind)
    return cells.cast(kind)


def as_text(cells: pa.Array) -> pa.Array:
    """The cells as text. Structs, maps and lists of them are written as JSON."""
    if pa.types.is_nested((cells.flatten() if is_list(cells) else cells).type):
        texts = [None if cell is None else json.dumps(cell, default=str) for cell in cells.to_pylist()]
        return pa.array(texts, pa.string())
    return to_text(cells)


def _restorable(kind: pa.DataType) -> pa.DataType:
    """The type itself, unless it is one whose cells the reader changed for good."""
    if pa.types.is_dictionary(kind):
        # Each batch has a dictionary of its own, which cannot keep the order or the size of the stored one.
        return pa.dictionary(pa.int32(), _restorable(kind.value_type))
    plain_kind = plain_cells(pa.nulls(0, kind)).type
    try:
        pa.nulls(0, plain_kind).cast(kind)
    except (pa.ArrowNotImplementedError, pa.ArrowTypeError):
        return plain_kind
    is_pandas_own = isinstance(kind, pa.ExtensionType)
    return plain_kind if is_pandas_own else kind


def _types_of(cells: pa.Array, is_untyped: bool) -> list[pa.DataType]:
    """The types that could hold these cells, the best first."""
    if is_list(cells) and is_untyped:
        return [pa.list_(kind) for kind in _types_of(cells.flatten(), is_untyped)]
    if not (is_untyped and pa.types.is_string(cells.type)):
        return [cells.type]
    return [*(kind for pattern, kind in _TYPES_OF_TEXT if _fits(cells, pattern, kind)), pa.string()]


def _fits(text: pa.Array, pattern: str, kind: pa.DataType) -> bool:
    if not pc.all(pc.match_substring_regex(text, pattern), min_count=0).as_py():
        return False
    try:
        text.cast(kind)
    except pa.ArrowInvalid:
        return False
    return True


def _shared(first: list[pa.DataType], second: list[pa.DataType]) -> list[pa.DataType]:
    """The types that hold the cells of both, where a narrower number may widen."""
    if common := [kind for kind in first if kind in second]:
        return common
    kinds = [*first[:1], *second[:1]]
    for is_of_family in (pa.types.is_signed_integer, pa.types.is_unsigned_integer, pa.types.is_floating):
        if len(kinds) == 2 and all(map(is_of_family, kinds)):
            return [max(kinds, key=lambda kind: kind.bit_width)]
    return []
