"""Finds the rows in which a report adds up its other rows.

A name alone proves little, since a brand may be called Total. The figures, or the cells left blank, do.
"""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr.schema import Column
from autoctr.tasks.task import Array
from autoctr.values.cells import CellError, matches
from autoctr.values.numbers import PLACEHOLDERS, to_model_numbers
from autoctr.values.parsing import with_proven_notation

_WORD = r"(?:(?:grand|sub)[ -]?)?(?:total(?:s|e|es)?|totaal|sum|summe|gesamt\w*|итого|合计|总计|合計|総計)"
_MENTIONS_TOTAL = rf"(?i)^\s*{_WORD}(?:\W|$)|\s{_WORD}\s*$"
_NAMES_TOTAL = rf"(?i)^\s*{_WORD}\s*(?:[:(].*|[-–—] .*)?$"  # noqa: RUF001
_SURELY_TOTAL = rf"(?i)^\s*(?:(?:grand|sub)[ -]?totals?\s*$|{_WORD}\s*:)"
_BLANKS = ("", *PLACEHOLDERS)
_FIGURE = re.compile(r"[^a-zA-Z]*\d[^a-zA-Z]*")

_REPORT_ROWS = 50_000
_REPORT_BYTES = 32 << 20
"""A longer table is searched only near its ends."""
_SMALL_CELLS = 200_000
_SMALL_COLUMNS = 100
"""A larger table is searched only if its first or last row stands out."""
_EDGE_ROWS = 20
_MAX_LEVELS = 4
"""Each level of subtotals adds up to the whole once more."""
_MIN_ADDENDS = 5
_LIKELY = 10
_SURE = 10_000
"""The odds against chance that the sums must have, for rows that do and do not stand out."""


def without_totals(batches: Iterator[pa.RecordBatch], *, is_alone: bool = True) -> Iterator[pa.RecordBatch]:
    """A small table that `is_alone`, and not one of many files, is worth a closer look."""
    held: list[pa.RecordBatch] = []
    for batch in filter(len, batches):
        held.append(batch)
        if sum(map(len, held)) > _REPORT_ROWS or sum(part.nbytes for part in held) > _REPORT_BYTES:
            break
    else:
        yield from _filtered(held, is_whole=True, is_alone=is_alone)
        return
    held = _filtered(held, is_whole=False)
    for batch in filter(len, batches):
        held.append(batch)
        while len(held) > 2:
            yield held.pop(0)
    yield from _filtered(held, is_whole=False)


def _filtered(
    batches: list[pa.RecordBatch], *, is_whole: bool, is_alone: bool = False
) -> list[pa.RecordBatch]:
    if sum(map(len, batches)) < 2:
        return batches
    rows = pa.Table.from_batches(batches)
    is_small = rows.num_columns <= _SMALL_COLUMNS and rows.num_columns * len(rows) <= _SMALL_CELLS
    if not ((is_small and is_alone) or _has_odd_edge(rows)):
        return batches
    is_total = _Report(rows).totals(is_whole=is_whole)
    return rows.filter(~is_total).to_batches() if is_total.any() else batches


def _has_odd_edge(rows: pa.Table) -> bool:
    """Whether the first or the last row mentions a total, or is blank where few others are."""
    for cells in rows.columns:
        for edge in (cells[0], cells[-1]):
            word = edge.as_py() if pa.types.is_string(cells.type) else None
            if word and re.search(_MENTIONS_TOTAL, word):
                return True
            is_blank = not edge.is_valid or (word is not None and word.strip() in _BLANKS)
            if is_blank and cells.null_count <= _EDGE_ROWS and _are_blank(cells).sum() <= _EDGE_ROWS:
                return True
    return False


class _Report:
    def __init__(self, rows: pa.Table) -> None:
        self._n_rows = len(rows)
        self._columns = [
            cells.combine_chunks() for cells in rows.columns if not pa.types.is_nested(cells.type)
        ]
        self._texts = [cells for cells in self._columns if pa.types.is_string(cells.type)]

    def totals(self, *, is_whole: bool) -> Array:
        found = self._named_totals()
        for marked, odds in self._suspects():
            marked = marked & ~found
            if self._odds_of_sums(marked, ~marked & ~found) >= odds:
                found |= marked
        for row in () if is_whole else (0, self._n_rows - 1):
            marked = self._only(row)
            if self._are_blank_alone(marked) and self._are_outsized(marked):
                found |= marked
        return found

    def _named_totals(self) -> Array:
        """These need not add up: `Total: Account` also counts the campaigns that a filter hides."""
        found = np.zeros(self._n_rows, bool)
        is_named = self._any_match(_NAMES_TOTAL)
        is_sure = self._any_match(_SURELY_TOTAL)
        if is_named.all() or not is_named.any():
            return found
        is_at_edge = np.logical_and.accumulate(is_named) | np.logical_and.accumulate(is_named[::-1])[::-1]
        if is_sure.any() and self._stand_out(is_sure | is_at_edge):
            found |= is_sure
        # A word that other rows have too is a value.
        recurs = (is_named & ~is_at_edge & ~found).any()
        may_close = 0 < is_at_edge.sum() <= _EDGE_ROWS and not recurs
        if may_close and (is_sure[is_at_edge].any() or self._stand_out(is_at_edge)):
            found |= is_at_edge
        return found

    def _suspects(self) -> Iterator[tuple[Array, float]]:
        """Groups of rows that may be totals, each with the odds that would prove it."""
        for cells in self._mentioning:
            yield matches(cells, _NAMES_TOTAL), _LIKELY
            yield matches(cells, _MENTIONS_TOTAL), _LIKELY
        for is_blank in self._blanks:
            yield is_blank, _LIKELY if is_blank.sum() == 1 else _SURE
        for row in set(self._figures.argmax(axis=0).tolist()):
            if self._adds_up(self._only(row), ~self._only(row)).sum() > 1:
                yield self._only(row), _SURE

    def _odds_of_sums(self, marked: Array, others: Array) -> float:
        adds_up = self._adds_up(marked, others)
        return math.prod((self._figures[others][:, adds_up].sum(axis=0) / self._rounding[adds_up]).tolist())

    def _adds_up(self, marked: Array, others: Array) -> Array:
        """In which columns the marked rows add up to the others' sum, or to a multiple of it."""
        if not 0 < 2 * marked.sum() <= others.sum():
            return np.zeros(self._figures.shape[1], bool)
        totals = self._figures[marked]
        addends = self._figures[others]
        sums = addends.sum(axis=0)
        gaps = np.abs(totals.sum(axis=0) - np.arange(1, _MAX_LEVELS + 1)[:, None] * sums).min(axis=0)
        are_enough = np.count_nonzero(addends, axis=0) >= _MIN_ADDENDS
        return are_enough & (gaps < self._rounding) & (totals.max(axis=0) > addends.max(axis=0))

    def _stand_out(self, marked: Array) -> bool:
        """A total has figures and lacks a name. A row that lacks a figure is only incomplete."""
        names = (_are_blank(cells) for cells in self._texts if not _holds_figures(cells))
        lacks_name = any(is_blank[marked].any() and not is_blank[~marked].any() for is_blank in names)
        return lacks_name or self._are_outsized(marked)

    def _are_blank_alone(self, marked: Array) -> bool:
        return any(not is_blank[~marked].any() for is_blank in self._blanks)

    def _are_outsized(self, marked: Array) -> bool:
        largest = self._figures[marked].max(axis=0)
        others = self._figures[~marked]
        return bool(((largest > others.max(axis=0)) & (largest >= 0.99 * others.sum(axis=0))).any())

    def _only(self, row: int) -> Array:
        return np.arange(self._n_rows) == row

    def _any_match(self, pattern: str) -> Array:
        return np.any(
            [np.zeros(self._n_rows, bool), *(matches(cells, pattern) for cells in self._mentioning)], axis=0
        )

    @cached_property
    def _mentioning(self) -> list[pa.Array]:
        if not self._texts or not matches(pa.concat_arrays(self._texts), _MENTIONS_TOTAL).any():
            return []  # Arrow compiles the pattern anew for each column.
        return [cells for cells in self._texts if matches(cells, _MENTIONS_TOTAL).any()]

    @cached_property
    def _blanks(self) -> list[Array]:
        """The blank cells of each column that has some."""
        return [is_blank for is_blank in map(_are_blank, self._columns) if is_blank.any()]

    @cached_property
    def _figures(self) -> Array:
        """The columns that hold numbers, none of them negative. A missing one is 0."""
        columns = [np.zeros(self._n_rows)]
        for cells in filter(_holds_figures, self._columns):
            with suppress(CellError):
                column = with_proven_notation(Column(name="", role="number", decimal="."), cells)
                columns.append(np.nan_to_num(to_model_numbers(cells, column)))
        return np.column_stack([figures for figures in columns if figures.min() >= 0])

    @cached_property
    def _rounding(self) -> Array:
        """How far each column's sum may be off, if its fractions were rounded to cents."""
        has_fractions = (self._figures % 1 > 0).any(axis=0)
        return np.where(has_fractions, 0.01 * math.sqrt(self._n_rows) + 1e-6 * self._figures.max(axis=0), 1)


def _are_blank(cells: pa.Array | pa.ChunkedArray) -> Array:
    is_blank = cells.is_null(nan_is_null=True)
    if pa.types.is_string(cells.type):
        is_blank = pc.or_(is_blank, pc.is_in(pc.utf8_trim_whitespace(cells), pa.array(_BLANKS)))
    return is_blank.to_numpy(zero_copy_only=False)


def _holds_figures(cells: pa.Array) -> bool:
    kind = cells.type
    if pa.types.is_string(kind):
        first = cells.drop_null()[:_EDGE_ROWS].to_pylist()
        return 2 * sum(bool(_FIGURE.fullmatch(cell)) for cell in first) > len(first)
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))
