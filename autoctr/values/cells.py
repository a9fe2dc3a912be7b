"""Arrow cells: their plain layout, their text as a CSV file would hold it, and those of Python objects."""

import math
import struct
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from autoctr.tasks.task import Array

MISSING_WORDS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "\\n")
TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_UUID_BYTES = 16
_MIN_CELLS_TO_COMPARE = 64
_LIST_TYPES = (list, tuple, set, frozenset, np.ndarray)
_MISSING_TYPES = {type(None), type(pd.NA), type(pd.NaT)}
_NUMBER_TYPES = {int, float}
_CONVERSION_ERRORS = (pa.ArrowException, OverflowError, TypeError, ValueError)


@dataclass
class CellError(Exception):
    """A cell that does not fit its column. The reader adds the file and the column's name."""

    row: int
    problem: str


def is_list(cells: pa.Array) -> bool:
    return not isinstance(cells, pa.MapArray) and isinstance(
        cells,
        pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray | pa.ListViewArray | pa.LargeListViewArray,
    )


def plain(cells: pa.Array) -> pa.Array:
    """The cells without what only concerns their storage, such as a dictionary or 64-bit offsets."""
    kind = cells.type
    if isinstance(cells, pa.StringArray):
        return cells
    if isinstance(cells, pa.DictionaryArray):
        return plain(cells.dictionary).take(cells.indices)
    if isinstance(cells, pa.RunEndEncodedArray):
        return plain(pc.run_end_decode(cells))
    if isinstance(cells, pa.ExtensionArray):
        return _from_extension(cells)
    if isinstance(cells, pa.StructArray) and kind.names == ["left", "right"]:
        return _spell_intervals(cells, "right")
    if pa.types.is_large_string(kind) or pa.types.is_string_view(kind):
        return cells.cast(pa.string())
    if pa.types.is_float16(kind):
        # The shortest digits give back 0.7, where a cast gives 0.7002.
        numbers = cells.to_numpy(zero_copy_only=False).astype(str).astype(np.float64)
        return pa.array(numbers, from_pandas=True)
    return cells


def each_once(cells: pa.Array) -> pa.Array:
    """The cells without repeats, since spelling is slow. Arrow cannot compare nested ones, which all stay."""
    cells = plain(cells)
    return cells if pa.types.is_nested(cells.type) else cells.unique()


def distinct_cells(cells: pa.Array) -> tuple[pa.Array, Array | None]:
    """The cells without repeats, and each one's place among those. The places are None if few repeat.

    A side table's list comes again with each row of its key, and reading a long one is slow.
    """
    cells = plain(cells)
    if len(cells) < _MIN_CELLS_TO_COMPARE or (wholes := _comparable(cells)) is None:
        return cells, None
    places = wholes.dictionary_encode(null_encoding="encode").indices.to_numpy()
    _, firsts = np.unique(places, return_index=True)
    return (cells.take(firsts), places) if 2 * len(firsts) < len(cells) else (cells, None)


def _comparable(cells: pa.Array) -> pa.Array | None:
    """Text, or lists as the bytes of their items' codes, since Arrow cannot compare those."""
    if not is_list(cells):
        return cells if isinstance(cells, pa.StringArray) else None
    items = plain(cells.flatten())
    if not len(items) or pa.types.is_nested(items.type) or pa.types.is_null(items.type):
        return None
    is_own_code = pa.types.is_floating(items.type) or (
        (pa.types.is_integer(items.type) or pa.types.is_timestamp(items.type)) and not items.null_count
    )
    items = items if is_own_code else items.dictionary_encode(null_encoding="encode").indices
    codes = items.to_numpy(zero_copy_only=False)  # A null among floats becomes NaN, which is missing too.
    ends = np.cumsum(pc.list_value_length(cells).fill_null(0).to_numpy(), dtype=np.int64) * codes.itemsize
    buffers = [None, pa.py_buffer(np.append(0, ends)), pa.py_buffer(codes.view(np.uint8))]
    return pc.if_else(cells.is_null(), None, pa.Array.from_buffers(pa.large_binary(), len(cells), buffers))


def to_text(cells: pa.Array) -> pa.StringArray:
    """The cells as text. The values of a list are joined by `|`."""
    cells = plain(cells)
    kind = cells.type
    if isinstance(cells, pa.StringArray):
        return cells
    if is_list(cells):
        return _spell_lists(cells)
    if pa.types.is_floating(kind):
        return _spell_floats(cells)
    if pa.types.is_decimal(kind):
        return spell_each(cells.cast(pa.string()), plain_digits)
    if pa.types.is_duration(kind):
        return spell_each(cells.cast(pa.int64()), lambda ticks: _spell_duration(ticks, kind.unit))
    try:
        return cells.cast(pa.string())
    except pa.ArrowInvalid:  # Bytes that are not text.
        return spell_each(cells.cast(pa.binary()), _spell_bytes)
    except pa.ArrowNotImplementedError:
        raise CellError(0, f"values of type {kind} cannot be read; leave it out with --drop") from None


def json_cells(cells: pa.Array) -> pa.Array:
    """What JSON has no type for, such as a time, a decimal or bytes, becomes text."""
    kind = cells.type
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    return cells if is_number or pa.types.is_boolean(kind) or pa.types.is_nested(kind) else to_text(cells)


def to_words(cells: pa.Array, also_missing: tuple[str, ...] = ()) -> pa.StringArray:
    """Trimmed, lower-case text, with null for every spelling of a missing value."""
    words = pc.utf8_lower(pc.utf8_trim_whitespace(to_text(cells)))
    return pc.if_else(pc.is_in(words, pa.array(MISSING_WORDS + also_missing)), None, words)


def matches(text: pa.StringArray, pattern: str) -> Array:
    """Which cells hold the regular expression. Missing cells do not."""
    return pc.match_substring_regex(text, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def spell_each(cells: pa.Array, spell: Callable[[Any], str | None]) -> pa.StringArray:
    """Calls `spell` once for each distinct value."""
    distinct = cells.dictionary_encode()
    spelled = pa.array([spell(value) for value in distinct.dictionary.to_pylist()], pa.string())
    return spelled.take(distinct.indices)


def plain_digits(number: str) -> str:
    """A number with no exponent and no trailing zeros: `1.50E+1` is `15`, and `0E-18` is `0`."""
    digits = format(Decimal(number), "f")
    if "." in digits:
        digits = digits.rstrip("0").removesuffix(".")
    return "0" if digits == "-0" else digits


def _from_extension(cells: pa.ExtensionArray) -> pa.Array:
    match cells.type.extension_name:
        case "arrow.uuid":
            return spell_each(cells.storage, lambda value: str(UUID(bytes=value)))
        case "arrow.bool8":
            return cells.storage.cast(pa.bool_())
        case "pandas.interval":
            return _spell_intervals(cells.storage, cells.type.closed)
        case "pandas.period":
            return pa.array(pd.Series(cells.to_pandas()).dt.to_timestamp())
        case _:
            return plain(cells.storage)


def _spell_intervals(cells: pa.StructArray, closed: str) -> pa.StringArray:
    """The bins of `pd.cut`, as pandas writes them: `(0, 10]`."""
    opening = "[" if closed in ("left", "both") else "("
    closing = "]" if closed in ("right", "both") else ")"
    spelled = [
        f"{opening}{ends['left']}, {ends['right']}{closing}" if ends and ends["left"] is not None else None
        for ends in cells.to_pylist()
    ]
    return pa.array(spelled, pa.string())


def _spell_lists(cells: pa.Array) -> pa.StringArray:
    return pc.binary_join(with_items(cells, to_text(cells.flatten()).fill_null("")), "|")


def _spell_floats(cells: pa.Array) -> pa.StringArray:
    # Large whole floats would otherwise get an exponent, and differ from the same id as an integer.
    wide = cells.cast(pa.float64())
    is_whole = pc.and_(pc.equal(pc.floor(wide), wide), pc.less(pc.abs(wide), 2.0**63))
    whole = pc.if_else(is_whole, wide, 0.0).cast(pa.int64(), safe=False)
    return pc.if_else(is_whole, whole.cast(pa.string()), cells.cast(pa.string()))


def _spell_duration(ticks: int, unit: str) -> str:
    """ISO 8601's form, which keeps the unit: `PT90.5S`."""
    sign = "-" if ticks < 0 else ""
    return f"{sign}PT{plain_digits(str(Decimal(abs(ticks)) / TICKS_PER_SECOND[unit]))}S"


def _spell_bytes(value: bytes) -> str:
    """Databases store ids as bytes. Saved models hold the keys of these spellings."""
    try:
        return value.decode()
    except UnicodeDecodeError:
        return str(UUID(bytes=value)) if len(value) == _UUID_BYTES else value.hex()


def utf8_bytes(text: pa.StringArray) -> bytes:
    """All cells end to end. A search in these is far quicker than one in each cell."""
    _, offsets, content = text.buffers()
    if not (len(text) and content):
        return b""
    [start] = struct.unpack_from("i", offsets, 4 * text.offset)
    [end] = struct.unpack_from("i", offsets, 4 * (text.offset + len(text)))
    return memoryview(content)[start:end].tobytes()


def is_ascii(text: pa.StringArray) -> bool:
    return utf8_bytes(text).isascii()


def plain_cells(cells: pa.Array) -> pa.Array:
    """The same values in their plain layout, inside lists too. UUIDs keep their type."""
    if isinstance(cells.type, pa.UuidType):
        return cells
    cells = plain(cells)
    if pa.types.is_binary_view(cells.type):
        return cells.cast(pa.binary())
    if not is_list(cells):
        return cells
    items = plain_cells(cells.flatten())
    if isinstance(cells, pa.ListArray | pa.FixedSizeListArray) and items.type == cells.type.value_type:
        return cells
    return with_items(cells, items)


def with_items(lists: pa.Array, items: pa.Array) -> pa.ListArray:
    """Lists of the same lengths, which hold these items."""
    return _lists_of(pc.list_value_length(lists), items, lists.is_null())


def _lists_of(lengths: pa.Array, items: pa.Array, is_missing: pa.Array) -> pa.ListArray:
    ends = pc.cumulative_sum(lengths.cast(pa.int32()).fill_null(0))
    offsets = pa.concat_arrays([pa.array([0], pa.int32()), ends])
    return pa.ListArray.from_arrays(offsets, items, mask=is_missing)


def concatenated(chunks: Sequence[pa.Array]) -> pa.Array:
    """Joins a column's chunks. The files of one table may store it in different types; as text they agree."""
    chunks = [chunk for chunk in chunks if len(chunk)] or [pa.array([], pa.string())]
    if len({chunk.type for chunk in chunks}) == 1:
        return pa.concat_arrays(chunks)
    if any(map(is_list, chunks)):
        return pa.concat_arrays([_as_text_lists(chunk) for chunk in chunks])
    return pa.concat_arrays([_printed_if_nested(chunk) for chunk in chunks])


def _printed_if_nested(cells: pa.Array) -> pa.Array:
    if pa.types.is_nested(cells.type):
        return pa.array([None if cell is None else str(cell) for cell in cells.to_pylist()], pa.string())
    return to_text(cells)


def _as_text_lists(cells: pa.Array) -> pa.Array:
    """A cell that is no list becomes a list of one, which reads the same."""
    if is_list(cells):
        return with_items(cells, _printed_if_nested(cells.flatten()))
    return _lists_of(cells.is_valid(), _printed_if_nested(cells.drop_null()), cells.is_null())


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
    """Cells of one type keep it, and mixed cells become text. If any cell is a list, all become lists.

    Arrow alone takes a column's type from its first cells: text beside a list becomes a list of letters,
    and a time beside a date loses its hour.
    """
    types = set(map(type, objects)) - _MISSING_TYPES
    if float in types and not types <= _NUMBER_TYPES:
        objects = [None if _is_nan(cell) else cell for cell in objects]
        types = set(map(type, objects)) - _MISSING_TYPES
    if any(issubclass(kind, _LIST_TYPES) for kind in types):
        return _as_lists(objects)
    if len(types) <= 1 or types == _NUMBER_TYPES:
        return _converted(objects)
    return _mixed_as_text(objects)


def _is_nan(cell: Any) -> bool:
    return isinstance(cell, float) and math.isnan(cell)


def _converted(objects: Sequence[Any]) -> pa.Array:
    try:
        return pa.array(objects, from_pandas=True)
    except _CONVERSION_ERRORS:  # Integers that no one type holds, or objects that Arrow does not know.
        if any(isinstance(cell, float) for cell in objects) and any(type(cell) is int for cell in objects):
            return _mixed_as_text(objects)
        return pa.array([_printed(cell) for cell in objects], pa.string())


def _printed(cell: Any) -> str | None:
    """Python's text may hold half of a surrogate pair, which Arrow's cannot."""
    return None if type(cell) in _MISSING_TYPES else str(cell).encode(errors="replace").decode()


def _mixed_as_text(objects: Sequence[Any]) -> pa.StringArray:
    """Each cell is spelled as it would be in a column of its own type."""
    rows_by_type = defaultdict(list)
    for row, cell in enumerate(objects):
        rows_by_type[type(cell)].append(row)
    texts = []
    for rows in rows_by_type.values():
        cells = _converted([objects[row] for row in rows])
        if pa.types.is_nested(cells.type):
            cells = pa.array([_printed(objects[row]) for row in rows], pa.string())
        text = to_text(cells)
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
