"""A joined table whose lists are its rows: a user's items beside their times, or a coupon's products."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from autoctr.errors import InputError
from autoctr.schema import Role, name_key
from autoctr.tasks.task import Array
from autoctr.values.cells import is_list, matches, plain_cells, to_text, to_words
from autoctr.values.lists import (
    ANY_MARK,
    MARKS,
    aligned_items,
    are_bracketed,
    as_ids,
    as_lists,
    lengths_of,
    parallel_lists,
    require_parallel,
    separator_of,
    share_parallel,
)
from autoctr.values.parsing import locating_errors
from autoctr.values.table import Table, TableView
from autoctr.values.times import DATE_PATTERN, is_time
from autoctr.values.unnested import UnnestedTable, first_rows_of

_SAMPLE_ROWS = 500
_N_TRIED = 1000
_MOST = 0.5
_NEARLY_ALL = 0.9
_SMALLEST_DATE = 1990_01_01
"""Unix times are larger still. Durations, which are named like times too, are not."""
_TIME_NAME = re.compile(r"time|stamp|date|(^|[^a-z])(ts|at|days?)($|[^a-z])")
_COUNTER_NAME = re.compile(r"(\w+_)?(timestamp|ts|day|week|step)s?|times?")
_IDS_NAME = re.compile(r"(ids?|items|products|articles|skus|upcs)($|[^a-z])")


class _ListedRows(UnnestedTable):
    def __init__(
        self, table: Table, lead: str, separator: str, parallel: Sequence[str], left_out: Sequence[str]
    ) -> None:
        """The lists of `lead`, which `separator` parts, give the rows."""
        super().__init__(table)
        self._lead = lead
        self._separator = separator
        self.lists = [lead, *parallel]
        self.left_out = list(left_out)
        self.roles: dict[str, Role] = {}

    @property
    def names(self) -> list[str]:
        return [name for name in self._table.names if name not in self.left_out]

    @property
    def declared_roles(self) -> Mapping[str, Role]:
        declared = self._table.declared_roles
        return {name: role for name, role in declared.items() if name not in self.lists} | self.roles

    def _lengths(self, batch: pa.RecordBatch) -> Array:
        return lengths_of(as_ids(batch[self._lead], self._separator))

    def _items(self, batch: pa.RecordBatch, n_rows_before: int) -> tuple[Array, dict[str, pa.Array]]:
        with locating_errors(self._table, self._lead, n_rows_before):
            lead = as_ids(batch[self._lead], self._separator)
        lengths, items = lengths_of(lead), {self._lead: lead.flatten()}
        for name in self.lists[1:]:
            with locating_errors(self._table, name, n_rows_before):
                lists = parallel_lists(batch[name], lengths)
                # Where the lead is missing there is no event, whatever the other lists hold.
                require_parallel(lists, np.where(lengths > 0, lengths, lengths_of(lists)), self._lead)
            items[name] = aligned_items(lists, lengths)
        return lengths, items


class _Without(TableView):
    def __init__(self, table: Table, left_out: Sequence[str]) -> None:
        super().__init__(table)
        self._names = [name for name in table.names if name not in left_out]

    @property
    def names(self) -> list[str]:
        return self._names

    def batches(self) -> Iterator[pa.RecordBatch]:
        return (batch.select(self._names) for batch in self._table.batches())


def unnested(table: Table) -> Table:
    """A table of many rows a key, with a row for each event or member that its lists hold.

    Other lists, such as a user's tags, are left out.
    """
    table = table.requests or table
    sample = first_rows_of(table, _SAMPLE_ROWS)
    if events := _events_of(table, sample):
        return events
    lists = [name for name in table.names if _holds_lists(sample[name])]
    # Where a row is an event by itself, a row for each of its tags would count it again and again.
    is_bare = len(table.names) - len(lists) <= 2
    leads = [name for name in lists if _IDS_NAME.search(name_key(name))] or (lists if is_bare else [])
    if not leads:
        return _Without(table, lists) if lists else table
    with locating_errors(table, leads[0]):
        return _listed_rows(table, sample, leads[0], separator_of(sample[leads[0]]))


def without_events(table: Table) -> Table | None:
    """A side table less its lists of times and those beside them, or None if it has no such lists."""
    events = _events_of(table, first_rows_of(table, _SAMPLE_ROWS))
    return events and _Without(table, events.lists)


def _events_of(table: Table, sample: pa.RecordBatch) -> _ListedRows | None:
    separators = {}
    for name in table.names:
        with locating_errors(table, name):
            if separator := _separator_of_times(name, sample[name]):
                separators[name] = separator
    is_dated = {name: _are_dates(name, as_ids(sample[name], mark)) for name, mark in separators.items()}
    dated = [name for name in separators if is_dated[name]]
    for name in dated or separators:
        events = _listed_rows(table, sample, name, separators[name])
        if other := next((other for other in dated if other not in events.lists), None):
            raise InputError(
                f"{table.title} has lists of times in {name!r} and in {other!r}, of different lengths; "
                "give each kind of event a table of its own"
            )
        # Events whose time went unnoticed would pass for a set, which every row sees.
        if dated or name_key(name).endswith("s"):
            events.roles = dict.fromkeys(dated or [name], "time")
        if dated or len(events.lists) > 1:
            # A user's own date, such as that of signing up, must not pass for the events' time.
            plain = (other for other in events.names if other not in events.lists)
            events.left_out += [other for other in plain if _are_dates(other, as_lists(sample[other], None))]
            return events
    return None


def _listed_rows(table: Table, sample: pa.RecordBatch, lead: str, separator: str) -> _ListedRows:
    lengths = lengths_of(as_ids(sample[lead], separator))
    parallel, left_out = [], []
    for name in table.names:
        cells = sample[name]
        if name == lead or not (is_list(cells) or pa.types.is_string(cells.type)):
            continue
        with locating_errors(table, name):
            is_listed = _holds_lists(cells)
            # A name has a few words, and so may a user have events.
            least = _MOST if is_listed else _NEARLY_ALL
            is_parallel = share_parallel(parallel_lists(cells, lengths), lengths) > least
            if is_listed and not is_parallel and lengths_of(as_lists(cells, None)).any():
                left_out.append(name)
            elif is_listed or (is_parallel and lengths.max() > 1):
                parallel.append(name)
    return _ListedRows(table, lead, separator, parallel, left_out)


def _holds_lists(cells: pa.Array) -> bool:
    is_text = pa.types.is_string(cells.type)
    return are_bracketed(cells) or (is_text and bool(len(cells)) and matches(cells, r"\w\|\w").mean() > 0.1)


def _separator_of_times(name: str, cells: pa.Array) -> str | None:
    """None unless the cells are lists of dates, or of numbers whose name says that they count time."""
    is_counter = _COUNTER_NAME.fullmatch(name_key(name)) is not None
    if is_list(cells):
        marks = [ANY_MARK]
    elif pa.types.is_string(cells.type) and matches(cells, r"\d{4}" if not is_counter else r"\d").any():
        marks = [mark for mark in MARKS + ANY_MARK if matches(cells, re.escape(mark)).any()]
        marks = [MARKS[0], *marks] if are_bracketed(cells) else marks
    else:
        return None
    for mark in marks:
        lists = as_ids(cells, mark)
        are_lists = are_bracketed(cells) or lengths_of(lists).max() > 1
        if are_lists and (_are_dates(name, lists) or (is_counter and _numbers_in(lists) is not None)):
            return mark
    return None


def _are_dates(name: str, lists: pa.Array) -> bool:
    items = plain_cells(lists.flatten())[:_N_TRIED]
    if is_time(items) or pa.types.is_nested(items.type):
        return is_time(items)
    words = to_words(items, ("nat",)).drop_null()
    # A cell that is cut at the wrong mark leaves several dates in one item.
    is_date = matches(words, DATE_PATTERN) & ~matches(words, r"[|;^]|\d{4}[/-]\d.*\d{4}[/-]\d")
    if len(words) and is_date.mean() > _NEARLY_ALL:
        return True
    numbers = _numbers_in(lists) if _TIME_NAME.search(name_key(name)) else None
    return numbers is not None and bool(np.median(numbers) >= _SMALLEST_DATE)


def _numbers_in(lists: pa.Array) -> Array | None:
    items = lists.flatten()[:_N_TRIED]
    if pa.types.is_nested(items.type):
        return None
    numbers = pd.to_numeric(to_text(items).drop_null().to_pandas(), errors="coerce").to_numpy(float)
    is_number = ~np.isnan(numbers)
    return numbers[is_number] if len(numbers) and is_number.mean() > _NEARLY_ALL else None
