"""Spells a cell of any stored type as text, as a CSV file would hold it."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from autoctr.tasks.task import Array
from autoctr.values.keys import MISSING_WORDS

TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_UUID_BYTES = 16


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
    lengths = pc.list_value_length(cells).fill_null(0).to_numpy()
    offsets = pa.array(np.append(0, np.cumsum(lengths)), pa.int32())
    values = to_text(cells.flatten()).fill_null("")
    return pc.binary_join(pa.ListArray.from_arrays(offsets, values, mask=cells.is_null()), "|")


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
    try:
        return value.decode()
    except UnicodeDecodeError:
        return str(UUID(bytes=value)) if len(value) == _UUID_BYTES else value.hex()
