"""Finds what a column's role leaves open: a list's separator, the order of a date, the type of a category."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr.dataset.roles.names import is_named_like_a_time, is_named_like_a_version
from autoctr.schema import Column
from autoctr.values.cells import CellError, distinct_cells, each_once, is_list, matches, to_text, to_words
from autoctr.values.keys import FLAG_PAIRS, PRINTED_LIST, list_items, needs_exact_keys
from autoctr.values.numbers import (
    DURATION_PATTERN,
    NUMBER_PATTERN,
    PLACEHOLDERS,
    is_duration,
    respelled_numbers,
)
from autoctr.values.parsing import (
    describe_misfit,
    first_misfit,
    is_ambiguous,
    locating_errors,
    parse_cells,
    stray_rows,
    with_notation,
    with_proven_notation,
)
from autoctr.values.table import Table
from autoctr.values.times import (
    DATE_PATTERN,
    MISSING_TIMES,
    UNIX_FORMAT,
    UNIX_SECONDS,
    calendar_seconds,
    is_time,
    look_like_dates,
    read_exact_times,
    read_written_times,
)

LIST_SEPARATORS = "|^\x02;, "
MOSTLY = 0.9
"""A column this full of quantities or dates is one, and its other cells are missing values."""
FEW_WORDS = 3
"""This many different words may stand for no value, however many cells hold them."""
MANY_VALUES = 20

_MAX_DISTINCT_CHECKED = 5000
_N_TRIED_FIRST = 20
_MIN_SHORT_YEAR_DATES = 10
_SHORT_YEAR_FORMATS = {8: "%y%m%d%H", 10: "%y%m%d%H%M", 12: "%y%m%d%H%M%S"}


def with_details(column: Column, cells: pa.Array, table: Table) -> Column:
    """The column with all that is needed to read it. What it has already is kept."""
    if column.holds_numbers:
        column = column.replace(duration_unit=column.duration_unit or _duration_unit(cells))
        column = _with_settled_notation(column, cells, table)
        return _with_text_noted(column, cells) if column.role == "number" else column
    if column.role == "time":
        column = column.replace(
            time_format=column.time_format or short_year_format(cells) or _unix_format(cells)
        )
        return _with_text_noted(_with_settled_notation(column, cells, table), cells)
    if column.role in ("label", "ignored") or column.value_type:
        return column
    if column.holds_lists:
        cells, _ = list_items(distinct_cells(cells)[0], column.separator)
    column = column.replace(value_type=_value_type(column.name, cells))
    if column.value_type in (None, "number") and needs_exact_keys(cells):
        column = column.replace(exact=True)
    if column.value_type == "time":
        try:
            as_time = with_notation(table, column.replace(role="time"), cells)
        except CellError:  # Dates in both orders are still good as text.
            return column.replace(value_type=None)
        return column.replace(day_first=as_time.day_first)
    return column


def present_words(cells: pa.Array) -> pa.StringArray:
    """The cells that hold something, as trimmed and lower-case text."""
    return to_words(cells, PLACEHOLDERS).drop_null()


def distinct_words(cells: pa.Array) -> pa.StringArray:
    return present_words(each_once(cells)).unique()


def share_matching(words: pa.StringArray, pattern: str) -> float:
    return float(matches(words, pattern).mean()) if len(words) else 0.0


def mostly_match(words: pa.StringArray, pattern: str) -> bool:
    return _may_match(words, pattern) and share_matching(words, pattern) >= MOSTLY


def are_dates(name: str, words: pa.StringArray) -> bool:
    """Codes such as 45-67-89 have the form of dates, but no calendar has them."""
    words = to_words(words, MISSING_TIMES).drop_null()
    if is_named_like_a_version(name) or not len(words):
        return False
    distinct = words.unique()
    if not _may_match(distinct, DATE_PATTERN):
        return False
    is_date = matches(distinct, DATE_PATTERN)
    are_others_few = np.count_nonzero(~is_date) <= min(FEW_WORDS, np.count_nonzero(is_date) / FEW_WORDS)
    if not are_others_few and share_matching(words, DATE_PATTERN) < MOSTLY:
        return False
    dates = distinct.filter(is_date)[:_N_TRIED_FIRST]
    if is_named_like_a_time(name) or share_matching(dates, r"\d:\d\d") > 0:
        return True
    seconds = read_written_times(dates, Column(name=name, role="time", day_first=True))
    return bool(np.mean(~np.isnan(seconds)) >= MOSTLY)


def are_delimited(cells: pa.Array) -> bool:
    """Whether the cells are lists that need no separator: stored as such, or printed in brackets."""
    if is_list(cells):
        return True
    words = present_words(cells)
    if share_matching(words, PRINTED_LIST) < MOSTLY:
        return False
    # Ids in braces and bins such as [0, 10] are no lists. They have one length, of at most two.
    n_gaps = pc.count_substring_regex(words, r"[,\s]+").unique().to_pylist()
    return len(n_gaps) > 1 or n_gaps[0] > 1 or share_matching(words, r"""^\[\s*['"]""") > 0


def unused_separator(cells: pa.Array) -> str:
    """For lists that need no separator, one that splits none of their values.

    Text that stands beside stored lists, or alone in brackets, may still be joined by `|`.
    """
    items, rows = list_items(distinct_cells(cells)[0], None)
    in_long_lists = items.filter(np.bincount(rows)[rows] > 1)
    unused = (mark for mark in LIST_SEPARATORS if not pc.any(pc.match_substring(in_long_lists, mark)).as_py())
    return next(unused, "|")


def short_year_format(cells: pa.Array) -> str | None:
    """The format of digits such as 2403011200, if all of enough different cells are dates in it."""
    words = distinct_words(cells)
    if len(words) < _MIN_SHORT_YEAR_DATES or share_matching(words, r"^\d+(\.0+)?$") < 1:
        return None
    digits = pc.replace_substring_regex(words, r"\.0+$", "")
    time_format = _SHORT_YEAR_FORMATS.get(len(digits[0].as_py()))
    # 2012030112 and 13032023 are dates with a long year, though they also fit a short one.
    has_long_year = share_matching(digits, r"^(199|20[01])\d(0[1-9]|1[0-2])|^\d{4}(199|20[0-5])") == 1
    if time_format is None or has_long_year or read_exact_times(digits, time_format) is None:
        return None
    return time_format


def _may_match(words: pa.StringArray, pattern: str) -> bool:
    """A few cells rule out most columns, sooner than Arrow can compile the pattern."""
    few = words[:: max(1, len(words) // _N_TRIED_FIRST)].to_pylist()
    return any(re.search(pattern, word) for word in few)


def _with_text_noted(column: Column, cells: pa.Array) -> Column:
    """Text may stand among numbers or times, but not in their place."""
    distinct = each_once(cells)[: _MAX_DISTINCT_CHECKED if column.role == "time" else None]  # Dates are slow.
    try:
        values = np.asarray(parse_cells(distinct, column))
    except CellError:  # Reading the table reports it, if no later row settles it.
        return column
    misfit = first_misfit(distinct, values, needs_a_value=not column.has_text)
    if misfit is not None:
        row = pc.index(to_text(cells), to_text(distinct)[misfit]).as_py()
        raise CellError(row, describe_misfit(cells, row, column))
    return column.replace(has_text=True) if len(stray_rows(distinct, values)) else column


def _with_settled_notation(column: Column, cells: pa.Array, table: Table) -> Column:
    """Where the first rows fit two notations, later ones may prove one. Otherwise reading would fail."""
    column = with_notation(table, column, cells)
    if not is_ambiguous(column, cells) or column.name not in table.names:
        return column
    position = table.names.index(column.name)
    n_rows_before = 0
    for batch in table.batches():
        with locating_errors(table, column.name, n_rows_before):
            proven = with_proven_notation(column, batch.column(position))
        if proven != column:
            return proven
        n_rows_before += len(batch)
    return column


def _duration_unit(cells: pa.Array) -> str | None:
    if pa.types.is_duration(cells.type):
        return cells.type.unit
    is_written = pa.types.is_string(cells.type) and mostly_match(present_words(cells), DURATION_PATTERN)
    return "s" if is_duration(cells) or is_written else None


def _unix_format(cells: pa.Array) -> str | None:
    """Unix times need a format only where some of them would pass for dates, or for no time at all."""
    if is_time(cells):
        return None
    words = distinct_words(cells)
    text = words.filter(matches(words, r"^\d+(\.\d+)?$")).to_pandas().str.replace(r"\.0+$", "", regex=True)
    numbers = text.astype(np.float64).to_numpy()
    seconds = calendar_seconds(text, numbers)
    is_doubtful = look_like_dates(numbers) | ((numbers > 0) & (numbers < UNIX_SECONDS[0]))
    if is_doubtful.any() and np.mean(~np.isnan(seconds[numbers > 0])) < 0.5:
        return UNIX_FORMAT
    return None


def _value_type(name: str, cells: pa.Array) -> str | None:
    words = distinct_words(cells)
    numbers = respelled_numbers(words[:_MAX_DISTINCT_CHECKED])
    spelled = set(pc.coalesce(numbers, words[:_MAX_DISTINCT_CHECKED])[:100].to_pylist())
    if any(spelled == set(pair) for pair in FLAG_PAIRS) or spelled in ({"0"}, {"1"}):
        return "flag"
    if len(numbers) and numbers.null_count <= (1 - MOSTLY) * len(numbers):
        return None if _has_versions(words) else "number"
    if are_dates(name, words):
        return "time"
    return "duration" if mostly_match(words, DURATION_PATTERN) else None


def _has_versions(words: pa.StringArray) -> bool:
    """Where both 1.1 and 1.10 occur, they are not one number."""
    fractions = words.filter(matches(words, NUMBER_PATTERN) & matches(words, r"^\d+\.\d*[1-9]0*$"))
    return bool(pc.count_distinct(pc.utf8_rtrim(fractions, "0")).as_py() < len(fractions))
