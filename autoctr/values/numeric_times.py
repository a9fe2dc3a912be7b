"""Times that are written as numbers: Unix times, digits such as 20240131, and a spreadsheet's days."""

import numpy as np
import pandas as pd

from autoctr.schema import Column
from autoctr.tasks.task import Array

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
_DAY = 86_400


def are_unix_times(numbers: Array, column: Column) -> Array:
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
    seconds[is_day] = np.round((numbers[is_day] - _SPREADSHEET_1970) * _DAY)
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
