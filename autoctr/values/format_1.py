"""How models of format 1 read cells, where that differs from today. These rules must never change.

Such a model has learned its values as they were read then, even where the reading was wrong.
"""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from autoctr.rows import Ragged
from autoctr.schema import Column
from autoctr.tasks.task import Array
from autoctr.values.cells import CellError, is_list, plain, to_text, to_words
from autoctr.values.keys import flattened, last_keys, to_keys
from autoctr.values.numbers import to_numbers
from autoctr.values.parsing import Parser, is_ambiguous, with_proven_notation
from autoctr.values.times import SPREADSHEET_DAYS, is_time, read_exact_times, to_times

_YEAR_LAST = r"^(\d\d?)[/.-](\d\d?)[/.-](\d{{{digits}}})(\D|$)"
_COMPACT_FORMATS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_YEAR_2096 = 4e9
_SPREADSHEET_1970 = 25_569


def _read_categories(cells: pa.Array, column: Column) -> Array:
    return to_keys(_as_text(cells), column.hash_buckets)


def _read_lists(cells: pa.Array, column: Column) -> Ragged:
    cells = plain(cells)
    if not is_list(cells):
        cells = pc.split_pattern(pc.utf8_trim(_as_text(cells), "[] "), column.separator)
    items, rows = flattened(cells, np.arange(len(cells)))
    keys = to_keys(pc.utf8_trim(_as_text(items), "'\" "), column.hash_buckets)
    return last_keys(keys, rows, len(cells), column)


def _read_numbers(cells: pa.Array, column: Column) -> Array:
    """Numbers keep their stored precision, and durations their stored unit. Each batch proves its mark."""
    if pa.types.is_floating(cells.type) or pa.types.is_decimal(cells.type):
        cells = cells.cast(pa.float64(), safe=False)
    elif pa.types.is_duration(cells.type):
        cells = cells.cast(pa.int64())
    proven = with_proven_notation(column.replace(decimal=None), cells)
    return to_numbers(cells, proven if proven.decimal else with_proven_notation(column, cells))


def _read_times(cells: pa.Array, column: Column) -> Array:
    """Ten digits are Unix seconds, and GMT+8 is west of Greenwich. Each batch proves its date order."""
    cells = plain(cells)
    if is_time(cells):
        return _seconds(pd.to_datetime(cells.to_pandas(), utc=True))
    exact = read_exact_times(_as_text(cells), column.time_format)
    if exact is not None:
        return exact
    distinct = to_words(_as_text(cells), ("nat", "-")).dictionary_encode()
    if not len(distinct.dictionary):
        return np.full(len(cells), np.nan)
    proven = with_proven_notation(column.replace(day_first=None), cells)
    column = column if proven.day_first is None else proven
    if is_ambiguous(column, cells):
        to_times(cells, column)  # Raises the error that names the cell.
    seconds = _parse_times(pd.Series(pc.utf8_upper(distinct.dictionary).to_pandas()), column)
    codes = distinct.indices.fill_null(len(seconds)).to_numpy()
    if np.isnan(seconds).any():
        row = int(np.argmax(codes == np.argmax(np.isnan(seconds))))
        raise CellError(row, f"{to_text(cells)[row].as_py()!r} is not a time; correct it")
    return np.append(seconds, np.nan)[codes]


PARSERS: dict[str, Parser] = {
    "category": _read_categories,
    "number": _read_numbers,
    "time": _read_times,
    "list": _read_lists,
    "history": _read_lists,
}


def _as_text(cells: pa.Array) -> pa.StringArray:
    """A float32 has all the digits of its float64, a decimal all its zeros, and a duration no unit."""
    if isinstance(cells, pa.DictionaryArray):
        cells = cells.dictionary_decode()
    if pa.types.is_floating(cells.type):
        return to_text(cells.cast(pa.float64()))
    if pa.types.is_decimal(cells.type) or pa.types.is_duration(cells.type):
        return cells.cast(pa.string())
    return to_text(cells)


def _parse_times(text: pd.Series, column: Column) -> Array:
    numbers = pd.to_numeric(text, errors="coerce")
    if numbers.notna().all():
        text = text.str.replace(r"\.0+$", "", regex=True)
    formats = [column.time_format] if column.time_format else []
    if re.fullmatch(r"(19|20)\d+", text[0]) and len(text[0]) in _COMPACT_FORMATS:
        formats.append(_COMPACT_FORMATS[len(text[0])])
    elif numbers.notna().all() and not formats:
        values = numbers.to_numpy(np.float64)
        if numbers.between(*SPREADSHEET_DAYS).all():
            return ((values - _SPREADSHEET_1970) * 86_400).round()
        return values / 1000 ** np.ceil(np.log10(np.maximum(values, _YEAR_2096) / _YEAR_2096) / 3)
    if not formats:
        order = r"\3-\2-\1\4" if column.day_first else r"\3-\1-\2\4"
        text = text.str.replace(_YEAR_LAST.format(digits=4), order, regex=True)
        text = text.str.replace(_YEAR_LAST.format(digits=2), f"20{order}", regex=True)
    seconds = np.full(len(text), np.nan)
    for time_format in [*formats, "ISO8601", "mixed"]:
        unread = np.isnan(seconds)
        if unread.any():
            times = pd.to_datetime(text[unread], format=time_format, errors="coerce", utc=True)
            seconds[unread] = _seconds(times)
    return seconds


def _seconds(times: pd.Series) -> Array:
    return (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
