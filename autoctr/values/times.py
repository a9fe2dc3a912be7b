"""Reads times, however they are stored or written, as seconds since 1970."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta, timezone, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from autoctr.schema import Column
from autoctr.tasks.task import Array
from autoctr.values.cells import TICKS_PER_SECOND, CellError, matches, plain, to_text, to_words
from autoctr.values.numbers import PLACEHOLDERS, refuse_contradiction

_DAY_AND_MONTH = r"(?:^|\s)(?P<first>\d{1,2})[/.-](?P<second>\d{1,2})[/.-](?P<year>\d{4}|\d{2})(?P<next>\D|$)"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE_PATTERN = (
    r"^([a-z]+,? )?\d{1,2}[/.-]\d{1,2}[/.-](\d{4}|\d{2})([^\d.]|\.?$)"
    r"|^\d{4}[/.-]\d{1,2}[/.-]\d{1,2}(\D|$)|^\d{8}t\d{4}"
    rf"|^([a-z]+,? )?(\d{{1,2}}[a-z.]*[ /-]{_MONTH}[ ,./-]+\d{{2}}|{_MONTH}\.? +\d{{1,2}}[a-z]*,? .*\d{{4}})"
)
MISSING_TIMES = (*PLACEHOLDERS, "0000-00-00", "0000-00-00 00:00:00")

_HAS_YEAR = rf"{DATE_PATTERN}|(^|[\s,/])\d{{4}}($|[\s,/-])|^\d{{8}}\D"
_NUMBER = r"[+-]?\d+([.,]\d*)?(E[+-]?\d+)?"
_AMBIGUOUS = " ambiguous "
_FIRST_YEAR_OF_LAST_CENTURY = 69
_NAMED_OFFSET = re.compile(r"(?<=[\d\s])\(?(?:GMT|UTC?) ?([+-])(\d{1,2}):?(\d\d)?\)?(?=\s|$)")
_ABBREVIATED_ZONE = r"(?i)\d:\d\d.* (cst|ist|bst|ast|gst)\b"
_ZONE_AFTER_OFFSET = r"([+-]\d\d:?\d\d|Z) ?(\(.*\)|\[.*\]| [A-Z]{3,5}| [+-]\d\d+)$"

UNIX_FORMAT = "%s"
"""The `time_format` of a column whose numbers are all Unix times, also those that look like dates."""
UNIX_SECONDS = (6.3e8, 2.9e9)
"""These ranges run from 1990 to 2060."""
SPREADSHEET_DAYS = (32_874, 58_441)
"""From 1990 to 2060, as a spreadsheet saves dates that have lost their format."""

# By their number of digits. Ten digits could also be Unix seconds, so their years are fewer.
_COMPACT_DATES = {
    8: ("%Y%m%d", 1900, 2100),
    10: ("%Y%m%d%H", 1990, 2060),
    12: ("%Y%m%d%H%M", 1900, 2100),
    14: ("%Y%m%d%H%M%S", 1900, 2100),
    17: ("%Y%m%d%H%M%S%f", 1900, 2100),
}
_MIN_UNIX_SECONDS = 1e8
_YEAR_2096 = 4e9
_SPREADSHEET_1970 = 25_569
_SECONDS_A_DAY = 86_400

_ZONED = r"^(?P<local>.*\d:\d\d.*?)[\s\[(]+(?P<zone>[a-z_]+(?:/[\w+-]+)+|[a-z]{3,4})[\])]?$"
_HOURS_AHEAD = {
    "hst": -10,
    "akst": -9,
    "akdt": -8,
    "pst": -8,
    "pdt": -7,
    "mst": -7,
    "mdt": -6,
    "cdt": -5,
    "est": -5,
    "edt": -4,
    "brt": -3,
    "wet": 0,
    "west": 1,
    "cet": 1,
    "cest": 2,
    "eet": 2,
    "eest": 3,
    "sast": 2,
    "msk": 3,
    "wib": 7,
    "hkt": 8,
    "sgt": 8,
    "awst": 8,
    "jst": 9,
    "kst": 9,
    "acst": 9.5,
    "acdt": 10.5,
    "aest": 10,
    "aedt": 11,
    "nzst": 12,
    "nzdt": 13,
}
"""`CST`, `IST` and `BST` are left out, since each is in wide use for several zones."""


def is_time(cells: pa.Array) -> bool:
    return pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type)


def to_times(cells: pa.Array, column: Column) -> Array:
    """The cells as float64, to the microsecond, with NaN for missing values. A time with no zone is UTC."""
    seconds = to_model_times(cells, column)
    is_unread = np.isnan(seconds) & matches(to_words(cells, MISSING_TIMES), ".")
    if is_unread.any():
        row = int(np.argmax(is_unread))
        raise CellError(row, f"{to_text(cells)[row].as_py()!r} is not a time; correct it")
    return seconds


def to_model_times(cells: pa.Array, column: Column) -> Array:
    """As `to_times`, but text is a missing value. Only a time with several readings is an error."""
    cells = plain(cells)
    if is_time(cells):
        return _stored_seconds(cells)
    text = to_text(cells)
    seconds = _read_quickly(text, column)
    if seconds is not None:
        return seconds
    words = to_words(text, MISSING_TIMES)
    seconds = read_written_times(words, column)
    if (is_unread := np.isnan(seconds) & matches(words, r"\d:\d\d")).any():
        local, zones = _split_zones(words.filter(is_unread))
        local_format = column.time_format and re.sub(r"\W*%Z\W*$", "", column.time_format)
        local_seconds = read_written_times(local, column.replace(time_format=local_format))
        seconds[is_unread] = _to_utc(local_seconds, zones)
    may_be_ambiguous = np.isnan(seconds) & matches(words, f"{_DAY_AND_MONTH}|{_ABBREVIATED_ZONE}")
    for row in np.flatnonzero(may_be_ambiguous).tolist():
        if problem := _describe_ambiguous(text[row].as_py(), column):
            raise CellError(row, problem)
    return seconds


def read_exact_times(text: pa.StringArray, time_format: str | None) -> Array | None:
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


def read_written_times(words: pa.StringArray, column: Column) -> Array:
    """The seconds of each cell, or NaN where it is missing or no time."""
    distinct = words.dictionary_encode()
    text = pc.utf8_upper(distinct.dictionary).to_pandas().str.replace(r"^(\d+)\.0+$", r"\1", regex=True)
    seconds = np.full(len(text), np.nan)
    if column.time_format not in (None, UNIX_FORMAT):
        seconds = _parse(text, str(column.time_format))
    is_number = text.str.fullmatch(_NUMBER).to_numpy(bool)
    numbers = is_number & np.isnan(seconds)
    if numbers.any():
        seconds[numbers] = _read_numbers(text[numbers], column)
    dates = ~is_number & np.isnan(seconds)
    if dates.any():
        seconds[dates] = _read_dates(text[dates], column)
    return np.append(seconds, np.nan)[distinct.indices.fill_null(len(seconds)).to_numpy()]


def _read_quickly(text: pa.StringArray, column: Column) -> Array | None:
    """Reads cells that are all plain Unix times or all in one format, as `read_written_times` would."""
    if column.time_format not in (None, UNIX_FORMAT):
        return read_exact_times(text, column.time_format)
    with suppress(pa.ArrowInvalid):
        numbers = text.cast(pa.float64()).to_numpy(zero_copy_only=False)
        is_plain = np.isnan(numbers) | _are_unix_times(numbers, column)
        return unix_seconds(numbers) if is_plain.all() else None
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            return _stored_seconds(text.cast(pa.timestamp("us", zone)))
    return None


def _read_numbers(text: pd.Series, column: Column) -> Array:
    numbers = text.str.replace(",", ".").astype(np.float64).to_numpy()
    is_unix = _are_unix_times(numbers, column)
    seconds = calendar_seconds(text, numbers)
    seconds[is_unix] = unix_seconds(numbers[is_unix])
    return seconds


def _read_dates(text: pd.Series, column: Column) -> Array:
    # In ISO order dates take the fast parser, and it needs no telling which part is the day.
    text = _replace(text, re.compile(_DAY_AND_MONTH), lambda date: _year_first(date, column.day_first))
    # pandas takes GMT+8 as eight hours west of Greenwich, where everyone who writes it means east.
    text = _replace(text, _NAMED_OFFSET, lambda zone: f" {zone[1]}{zone[2]:0>2}{zone[3] or '00'}")
    text = text.str.replace(_ZONE_AFTER_OFFSET, r"\1", regex=True)
    text = text.str.replace(r"(/\d{4}):", r"\1 ", regex=True)  # A web server's 01/Mar/2024:12:00:00.
    # One cell with nanoseconds would put the others' far dates out of range.
    text = text.str.replace(r"(:\d\d[.,]\d{6})\d+", r"\1", regex=True).str.strip()
    # Without a year, pandas would take the missing parts from today's date.
    has_year = matches(pa.array(text.str.lower()), _HAS_YEAR)
    seconds = np.full(len(text), np.nan)
    for time_format in ("ISO8601", "mixed"):
        unread = has_year & np.isnan(seconds)
        if unread.any():
            seconds[unread] = _parse(text[unread], time_format)
    return seconds


def _replace(text: pd.Series, pattern: re.Pattern[str], spell: Callable[[re.Match[str]], str]) -> pd.Series:
    return pd.Series([pattern.sub(spell, cell, count=1) for cell in text.tolist()], dtype="str")


def _year_first(date: re.Match[str], day_first: bool | None) -> str:
    """The date in ISO order, or text that no parser takes if its order is unknown."""
    first = int(date["first"])
    second = int(date["second"])
    if max(first, second) > 12:
        day_first = first > 12
    elif day_first is None and first != second:
        return _AMBIGUOUS
    year = int(date["year"])
    if len(date["year"]) == 2:
        year += 1900 if year >= _FIRST_YEAR_OF_LAST_CENTURY else 2000
    month_and_day = f"{second:02}-{first:02}" if day_first else f"{first:02}-{second:02}"
    return f" {year:04}-{month_and_day}{date['next']}"


def _parse(text: pd.Series, time_format: str) -> Array:
    try:
        times = pd.to_datetime(text, format=time_format, errors="coerce", utc=True)
    except ZoneInfoNotFoundError:  # `%Z` has met a zone's name, which pandas knows in one letter case only.
        return np.full(len(text), np.nan)
    except (ValueError, re.error) as error:
        raise CellError(0, f"the `time_format` {time_format!r} is not valid: {error}") from None
    return _stored_seconds(pa.array(times))


def _stored_seconds(cells: pa.Array) -> Array:
    if pa.types.is_date(cells.type):
        cells = cells.cast(pa.timestamp("ms"))
    unit = cells.type.unit
    ticks = cells.cast(pa.int64())
    if unit == "ns":
        ticks = pc.divide(ticks, 1000)
        unit = "us"
    return ticks.to_numpy(zero_copy_only=False) / TICKS_PER_SECOND[unit]


def _describe_ambiguous(cell: str, column: Column) -> str | None:
    date = re.search(_DAY_AND_MONTH, cell)
    if date and column.day_first is None and _year_first(date, None) == _AMBIGUOUS:
        return f"{cell!r} may have its day or its month first; pass --date-order dmy or mdy"
    if zone := re.search(_ABBREVIATED_ZONE, cell):
        return (
            f"{zone[1]} in {cell!r} stands for several zones; "
            "write an offset, such as -06:00, or a full name, such as America/Chicago"
        )
    return None


def with_proven_date_order(column: Column, text: pa.StringArray) -> Column:
    if column.time_format:
        return column
    proves_day_first, proves_month_first, is_open = date_orders(text)
    if not (proves_day_first.any() or proves_month_first.any()):
        return column
    day_first = column.day_first
    if day_first is None:
        day_first = bool(proves_day_first.sum() > proves_month_first.sum())
    advice = "write all dates one way, and pass --date-order dmy or mdy to say which"
    if day_first:
        refuse_contradiction(text, proves_month_first, is_open, "its month first", advice)
    else:
        refuse_contradiction(text, proves_day_first, is_open, "its day first", advice)
    return column.replace(day_first=day_first)


def date_orders(text: pa.StringArray) -> tuple[Array, Array, Array]:
    """Which cells must have the day first, which the month, and which may have either."""
    parts = pc.extract_regex(text, _DAY_AND_MONTH).flatten()
    first = parts[0].cast(pa.int8()).fill_null(0).to_numpy()
    second = parts[1].cast(pa.int8()).fill_null(0).to_numpy()
    return (
        (first > 12) & (second <= 12),
        (second > 12) & (first <= 12),
        (np.maximum(first, second) <= 12) & (first != second),
    )


def _are_unix_times(numbers: Array, column: Column) -> Array:
    """Which numbers are Unix times. A small one is more likely a date in an unknown format."""
    if column.time_format == UNIX_FORMAT:
        return np.isfinite(numbers)
    is_sized = (numbers <= 0) | (numbers >= _MIN_UNIX_SECONDS)
    return np.isfinite(numbers) & is_sized & ~look_like_dates(numbers)


def unix_seconds(numbers: Array) -> Array:
    """The size of a Unix time tells seconds from milli-, micro- and nanoseconds."""
    n_thousands = np.ceil(np.log10(np.maximum(np.abs(numbers), _YEAR_2096) / _YEAR_2096) / 3)
    return np.round(numbers / 1000**n_thousands * 1e6) / 1e6


def look_like_dates(numbers: Array) -> Array:
    """Which numbers have the size of a date, whether or not their month and day exist."""
    compact = [_are_compact(numbers, n_digits) for n_digits in _COMPACT_DATES]
    return np.logical_or.reduce([_are_days(numbers), *compact])


def calendar_seconds(text: pd.Series, numbers: Array) -> Array:
    """The seconds of the numbers that are dates, and NaN for the others. `text` has their digits."""
    is_day = _are_days(numbers)
    seconds = np.full(len(numbers), np.nan)
    seconds[is_day] = np.round((numbers[is_day] - _SPREADSHEET_1970) * _SECONDS_A_DAY)
    for n_digits, (time_format, _, _) in _COMPACT_DATES.items():
        is_compact = _are_compact(numbers, n_digits)
        if is_compact.any():
            times = pd.to_datetime(text[is_compact], format=time_format, errors="coerce")
            seconds[is_compact] = (times.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    return seconds


def _are_days(numbers: Array) -> Array:
    return (SPREADSHEET_DAYS[0] <= numbers) & (numbers <= SPREADSHEET_DAYS[1])


def _are_compact(numbers: Array, n_digits: int) -> Array:
    _, first_year, end_year = _COMPACT_DATES[n_digits]
    years = numbers / 10 ** (n_digits - 4)
    return (first_year <= years) & (years < end_year)


def _split_zones(words: pa.StringArray) -> tuple[pa.StringArray, pa.StringArray]:
    """Each lower-case cell's local time and its zone's name. Both are null where it names no known zone."""
    local, names = pc.extract_regex(words, _ZONED).flatten()
    is_known = pc.is_in(names, pa.array([*_HOURS_AHEAD, *_full_names()]))
    return pc.if_else(is_known, local, None), pc.if_else(is_known, names, None)


def _to_utc(local_seconds: Array, names: pa.StringArray) -> Array:
    """Of an hour that comes twice as the clocks go back, the first is taken."""
    seconds = local_seconds.copy()
    for name in names.drop_null().unique().to_pylist():
        rows = pc.equal(names, name).fill_null(False).to_numpy(zero_copy_only=False) & ~np.isnan(seconds)
        local = pd.DatetimeIndex(np.floor(seconds[rows]).astype("M8[s]"))
        zoned = local.tz_localize(_zone(name), np.ones(len(local), bool), "shift_forward")
        seconds[rows] += (zoned.tz_convert(None) - local).total_seconds().to_numpy()
    return seconds


def _zone(name: str) -> tzinfo:
    if name in _HOURS_AHEAD:
        return timezone(timedelta(hours=_HOURS_AHEAD[name]))
    return ZoneInfo(_full_names()[name])


@cache
def _full_names() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones() if "/" in name}
