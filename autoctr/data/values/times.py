"""Reads times, in the usual spellings, as seconds since 1970."""

import re
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from autoctr.data.arrays import Array
from autoctr.data.schema import Column
from autoctr.data.values.cells import AmbiguousCellError, CellError, to_text, to_words

_DAY_AND_MONTH = r"^(?P<first>\d{1,2})[/.-](?P<second>\d{1,2})[/.-](?:\d{4}|\d{2})(?:\D|$)"
_YEAR_LAST = r"^(\d\d?)[/.-](\d\d?)[/.-](\d{{{digits}}})(\D|$)"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE_PATTERN = (
    rf"{_DAY_AND_MONTH}|^\d{{4}}[/.-]\d{{1,2}}[/.-]\d{{1,2}}(\D|$)|^\d{{8}}t\d{{4}}"
    rf"|^([a-z]+,? )?(\d{{1,2}}[a-z.]*[ -]{_MONTH}[ ,.-]+\d{{2}}|{_MONTH}\.? \d{{1,2}}[a-z]*,? .*\d{{4}})"
)
_COMPACT_FORMATS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_YEAR_2096 = 4e9
_SPREADSHEET_1970 = 25_569
SPREADSHEET_DAYS = (32_874, 58_441)
"""1990 to 2060, as a spreadsheet saves dates that have lost their format."""


def to_times(cells: pa.Array, column: Column) -> Array:
    """float64, with NaN for missing values. A time with no zone is taken as UTC."""
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        return _seconds(pd.to_datetime(cells.to_pandas(), utc=True))
    if (plain := _read_plain(to_text(cells), column.time_format)) is not None:
        return plain
    words = to_words(cells, also_missing=("nat", "-"))
    distinct = words.dictionary_encode()
    if not len(distinct.dictionary):
        return np.full(len(cells), np.nan)
    text = pd.Series(pc.utf8_upper(distinct.dictionary).to_pandas())
    seconds = _parse(text, column, day_comes_first(words, column))
    codes = distinct.indices.fill_null(len(seconds)).to_numpy()
    if np.isnan(seconds).any():
        row = int(np.argmax(codes == np.argmax(np.isnan(seconds))))
        cell = to_text(cells)[row].as_py()
        raise CellError(row, f"{cell!r} is not a time; correct it, or set `time_format` with --schema")
    return np.append(seconds, np.nan)[codes]


def _read_plain(text: pa.StringArray, time_format: str | None) -> Array | None:
    """Arrow reads cells that are all exactly in their format, or in ISO's, far sooner than pandas."""
    distinct = text.dictionary_encode()
    try:
        if time_format:
            times = pc.strptime(distinct.dictionary, time_format, "s")
            # strptime lets 30 February pass.
            if not pc.strftime(times, time_format).equals(distinct.dictionary):
                return None
        else:
            times = distinct.dictionary.cast(pa.timestamp("s"))
    except pa.ArrowException:
        return None
    return times.cast(pa.int64()).take(distinct.indices).to_numpy(zero_copy_only=False).astype(np.float64)


def day_comes_first(words: pa.StringArray, column: Column) -> bool | None:
    """The order that dates such as 13/02/2024 prove; None where no date is spelled that way."""
    parts = pc.extract_regex(words, _DAY_AND_MONTH)
    if column.time_format or parts.null_count == len(parts):
        return None
    first, second = (part.cast(pa.int8()) for part in parts.flatten())
    if pc.max(first).as_py() > 12 or pc.max(second).as_py() > 12:
        return pc.max(first).as_py() > 12
    row = pc.index(pc.not_equal(first, second), True).as_py()
    if column.day_first is None and row >= 0:
        raise AmbiguousCellError(
            row, f"{words[row].as_py()!r} may have its day or its month first; pass --date-order dmy or mdy"
        )
    return column.day_first


def _parse(text: pd.Series, column: Column, day_first: bool | None) -> Array:
    numbers = pd.to_numeric(text, errors="coerce")
    if numbers.notna().all():
        text = text.str.replace(r"\.0+$", "", regex=True)
    formats = [column.time_format] if column.time_format else []
    if re.fullmatch(r"(19|20)\d+", text[0]) and len(text[0]) in _COMPACT_FORMATS:
        formats.append(_COMPACT_FORMATS[len(text[0])])
    elif numbers.notna().all() and not formats:
        if numbers.between(*SPREADSHEET_DAYS).all():
            return ((numbers.to_numpy(np.float64) - _SPREADSHEET_1970) * 86_400).round()
        # Seconds, or milli-, micro- or nanoseconds, by their size.
        values = numbers.to_numpy(np.float64)
        return values / 1000 ** np.ceil(np.log10(np.maximum(values, _YEAR_2096) / _YEAR_2096) / 3)
    if not formats:
        # In ISO order these dates take the fast parser, and it needs no telling which part is the day.
        order = r"\3-\2-\1\4" if day_first else r"\3-\1-\2\4"
        text = text.str.replace(_YEAR_LAST.format(digits=4), order, regex=True)
        text = text.str.replace(_YEAR_LAST.format(digits=2), f"20{order}", regex=True)
    seconds = np.full(len(text), np.nan)
    for time_format in [*formats, "ISO8601", "mixed"]:
        if (unread := np.isnan(seconds)).any():
            with warnings.catch_warnings(action="ignore"):
                seconds[unread] = _seconds(
                    pd.to_datetime(text[unread], format=time_format, errors="coerce", utc=True)
                )
    return seconds


def _seconds(times: pd.Series) -> Array:
    return (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
