"""Finds the separator, the header and the first row of delimited text, from its first lines."""

import math
import re
from collections import Counter
from dataclasses import dataclass

from autoctr.io.readers.csv_syntax import syntax_of
from autoctr.schema import Schema, name_key
from autoctr.tasks.binary import NEGATIVE_WORDS, POSITIVE_WORDS
from autoctr.values.keys import MISSING_WORDS

_TOP_ROWS = 200
_SEPARATORS = ("\x01", "\t", ";", ",", "::", "|", " ")
"""Where two fit the text equally well, the earlier one is taken. The first is Hive's."""
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?")
_LABELS = {*POSITIVE_WORDS, *NEGATIVE_WORDS, "0.0", "1.0", "-1.0"}
_MANY_ROWS = 10


@dataclass(frozen=True)
class Layout:
    """How a file of delimited text is laid out."""

    separator: str
    header: list[str] | None
    width: int
    start: int
    """Where in the text the first row of data starts."""


@dataclass(frozen=True)
class _Row:
    cells: list[str]
    start: int
    end: int

    @property
    def n_filled(self) -> int:
        return sum(cell != "" for cell in self.cells)


def find_layout(text: bytes, schema: Schema | None) -> Layout:
    """Finds the header by a model's column names or, without them, by how it differs from the rows."""
    tops = {separator: _top_rows(text, separator) for separator in _candidates(text)}
    wanted = {name_key(column.name) for column in schema.features} if schema else set()
    headers = {separator: row for separator, rows in tops.items() if (row := _named_header(rows, wanted))}
    if headers:
        separator = max(headers, key=lambda separator: _fit_to_header(tops[separator], headers[separator]))
    else:
        separator = max(tops, key=lambda separator: _fit(tops[separator], separator))
    rows = tops[separator]
    width = _usual_width(rows)
    header = headers.get(separator) or _guessed_header(rows, width, wanted)
    if header is None:
        # A row to score may be all but empty, so nothing is passed over as a title.
        return Layout(separator, None, width, 0 if schema else _first_full_row(_filled(rows), width).start)
    names = _with_unnamed_column(header, [row for row in _filled(rows) if row.start > header.start])
    return Layout(separator, names, len(names), header.end)


def _candidates(text: bytes) -> list[str]:
    """The separators to try. A space counts only between quoted names, as R writes them."""
    found = [mark for mark in _SEPARATORS if mark == "," or mark.encode() in text]
    return [mark for mark in found if mark != " " or re.match(rb'"[^"\r\n]*" "', text)]


def _top_rows(text: bytes, separator: str) -> list[_Row]:
    rows: list[_Row] = []
    start = 0
    n_filled = 0
    while start < len(text) and n_filled < _TOP_ROWS:
        record = syntax_of(separator).first_reading(text, start)
        cells = [cell.decode(errors="replace").strip() for cell in record.cells]
        rows.append(_Row(cells, start, record.end))
        start = record.end
        if any(cells):
            n_filled += 1
    return rows


def _filled(rows: list[_Row]) -> list[_Row]:
    return [row for row in rows if any(row.cells)] or rows


def _usual_width(rows: list[_Row]) -> int:
    return Counter(len(row.cells) for row in reversed(_filled(rows))).most_common(1)[0][0]


def _fit_to_header(rows: list[_Row], header: _Row) -> tuple[int, int]:
    """The number of columns that a separator gives, and of the rows that have as many cells."""
    width = len(header.cells)
    return width, sum(len(row.cells) == width for row in rows)


def _fit(rows: list[_Row], separator: str) -> tuple[float, float]:
    """The share of rows that a separator cuts to one width, and a rank that settles a tie."""
    width = _usual_width(rows)
    if width == 1:
        return 0, 1 if separator == "," else 0
    filled = _filled(rows)
    share = sum(len(row.cells) == width for row in filled) / len(filled)
    # Values seldom hold tabs, and bars mostly join lists. Between commas and semicolons, more cells win.
    return share, {"\x01": math.inf, "\t": math.inf, "|": 0}.get(separator, width)


def _named_header(rows: list[_Row], wanted: set[str]) -> _Row | None:
    """The row that names most of a model's columns, if nothing but a title is above it."""
    filled = _filled(rows)
    width = _usual_width(rows)
    for row in filled if wanted else []:
        found = wanted & {name_key(cell) for cell in row.cells}
        may_be_data = row is not filled[0] and all(map(_is_value, found))
        if 2 * len(found) > min(len(wanted), len(row.cells)) and not may_be_data:
            return row
        if row.n_filled == width > 1:
            break
    return None


def _guessed_header(rows: list[_Row], width: int, wanted: set[str]) -> _Row | None:
    filled = _filled(rows)
    first = _first_full_row(filled, width)
    place = filled.index(first)
    if place > 0:
        above = filled[place - 1]
        if len(_with_unnamed_column(above, filled[place:])) > len(above.cells) == above.n_filled:
            return above
    if any(name_key(cell) in wanted and not _is_value(cell) for cell in first.cells):
        return first
    body = [row.cells for row in filled[place + 1 :]]
    had_no_header = bool(wanted) and all(re.fullmatch(r"column\d+", name) for name in wanted)
    return first if _is_header(first.cells, body, is_unlikely=had_no_header) else None


def _first_full_row(rows: list[_Row], width: int) -> _Row:
    """The row below any title, which is narrower than the table or fills few of its cells."""
    wide = [row for row in rows if len(row.cells) >= width]
    typical = sorted(row.n_filled for row in wide)[len(wide) // 2]
    for row in wide:
        # pandas leaves the heading of its index empty.
        if row.n_filled > typical / 2 or all(row.cells[1:]) or _holds_label(row):
            return row
    return wide[0]


def _holds_label(row: _Row) -> bool:
    return any(cell.lower() in _LABELS for cell in row.cells) or _is_value(row.cells[0])


def _with_unnamed_column(header: _Row, body: list[_Row]) -> list[str]:
    """The header, with an empty name for R's row names, or for a separator that ends each row below."""
    if body and all(len(row.cells) == len(header.cells) + 1 for row in body):
        row_names = {row.cells[0] for row in body}
        if not any(row.cells[-1] for row in body):
            return [*header.cells, ""]
        if len(row_names) == len(body) and all(name.isdecimal() for name in row_names):
            return ["", *header.cells]
    return header.cells


def _is_value(cell: str) -> bool:
    word = cell.lower()
    return bool(_NUMBER.fullmatch(word)) or (len(word) > 1 and word in _LABELS)


def _is_header(first: list[str], body: list[list[str]], *, is_unlikely: bool) -> bool:
    """Whether the cells are names: words that do not recur below, or that are unlike their columns."""
    n_recurring = 0
    has_odd_word = False
    for name, *cells in zip(first, *(row for row in body if len(row) == len(first)), strict=True):
        below = {cell.lower() for cell in cells} - {*MISSING_WORDS, ""}
        word = name.lower()
        if word in below:
            n_recurring += 1
        elif below and word and word not in (*MISSING_WORDS, *_LABELS) and not _is_value(word):
            if below <= _LABELS and len(cells) >= _MANY_ROWS:
                return True
            is_two_valued = len(below) <= 2 and len(cells) >= _MANY_ROWS
            has_odd_word = has_odd_word or is_two_valued or all(map(_is_value, below))
    if any(map(_is_value, first)):
        return has_odd_word and n_recurring == 0
    if is_unlikely:
        return has_odd_word or (n_recurring == 0 and len(body) >= _MANY_ROWS)
    return has_odd_word or 2 * n_recurring < len(first)
