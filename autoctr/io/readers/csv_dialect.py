"""How delimited text is written: its separator, header and first row, and its writer's way with quotes."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from autoctr.schema import Schema, name_key
from autoctr.tasks.binary import NEGATIVE_WORDS, POSITIVE_WORDS
from autoctr.values.cells import MISSING_WORDS

STAND_IN = "\x01"
"""Takes the place of a separator of several characters, in plain text."""

_LINE = re.compile(rb"([^\r\n]*+)(?:\r\n?|\n|\Z)")
_DOUBLED = rb'"(?:[^"]++|"")*+"'
_BACKSLASHED = rb'"(?:[^"\\]++|\\.)*+"'
_WHOLLY_QUOTED = re.compile(_DOUBLED)

_TOP_ROWS = 200
_SEPARATORS = ("\x01", "\t", ";", ",", "::", "|", " ")
"""Where two fit the text equally well, the earlier one is taken. The first is Hive's."""
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?")
_LABELS = {*POSITIVE_WORDS, *NEGATIVE_WORDS, "0.0", "1.0", "-1.0"}
_MANY_ROWS = 10


@dataclass(slots=True)
class CsvRecord:
    cells: list[bytes]
    end: int
    """Where in the text the next record starts."""


class MalformedRecordError(Exception):
    """A record that does not fit its table. The reader adds the file and the line."""


class Syntax:
    """The rules for one separator.

    A quote inside a cell may be doubled, as the standard has it; follow a backslash, as Spark and R write
    it; or stand bare, as in most tab-separated files. A record is read in the way that fits the table.
    """

    def __init__(self, separator: str) -> None:
        self.separator = separator
        self._separator = separator.encode()
        self._allows_open_quotes = separator not in ",; "
        mark = b"".join(b"\\x%02x" % byte for byte in self._separator)
        if len(separator) == 1:
            bare = rb'[^"\r\n%b][^\r\n%b]*' % (mark, mark)
        else:
            bare = rb'(?!%b)[^"\r\n][^\r\n]*?(?=%b|[\r\n]|\Z)' % (mark, mark)
        padding = b"" if separator == " " else b" *"
        self._patterns = {}
        for quoted in (_DOUBLED, _BACKSLASHED):
            cell = b"(?:%b%b|(?>%b)|)" % (quoted, padding, bare)
            record = re.compile(rb"(%b(?:%b%b)*+)(?:\r\n?|\n|\Z)" % (cell, mark, cell), re.DOTALL)
            self._patterns[quoted] = (record, re.compile(b"(%b)%b" % (cell, mark), re.DOTALL))
        plain_cell = rb'"(?:[^"\r\n]|"")*"%b|%b' % (padding, bare)
        self._plain_text = (rb"\A(?:(?:%b)?(?:[\r\n%b]|\z))*\z" % (plain_cell, mark)).decode()

    def is_plain(self, text: bytes) -> bool:
        """Whether each line is one record with standard quotes, which Arrow's fast parser reads rightly."""
        if len(self.separator) > 1:
            return b'"' not in text and STAND_IN.encode() not in text
        return b'"' not in text or pc.match_substring_regex(pa.scalar(text), self._plain_text).as_py()

    def first_reading(self, text: bytes, start: int) -> CsvRecord:
        """The record at `start`, for a table whose width is not known yet."""
        readings = self._readings(text, start)
        shortest = min(readings, key=lambda reading: (reading.end, len(reading.cells)), default=None)
        return shortest or self._split_line(text, start)

    def record(self, text: bytes, start: int, width: int) -> CsvRecord:
        """The record at `start`. It has `width` cells, or none if it is a blank line."""
        line_end = _line_at(text, start).end()
        if text.find(b'"', start, line_end) < 0:
            return self._checked(self._split_line(text, start), width)
        readings = list(self._readings(text, start))
        fitting = [reading for reading in readings if len(reading.cells) == width]
        if fitting:
            record = min(fitting, key=lambda reading: reading.end)
            if record.end == line_end or not self._are_rows(text[start : record.end], width):
                return record
        line = self._split_line(text, start)
        if len(line.cells) != width and readings and readings[0].end == line_end:
            return self._checked(readings[0], width)
        has_open_quote = any(cell.startswith(b'"') and cell.count(b'"') % 2 for cell in line.cells)
        if has_open_quote and not (self._allows_open_quotes and len(line.cells) == width):
            raise MalformedRecordError("a quote is never closed, or the row is cut short")
        return self._checked(line, width)

    def _readings(self, text: bytes, start: int) -> Iterator[CsvRecord]:
        """The record at `start`, by each rule for quotes under which it is well formed."""
        for quoted, (record_pattern, cell_pattern) in self._patterns.items():
            if match := record_pattern.match(text, start):
                cells = cell_pattern.findall(match[1] + self._separator)
                yield CsvRecord([_unquoted(c, quoted) if c[:1] == b'"' else c for c in cells], match.end())
                if b'\\"' not in match[1]:
                    return

    def _split_line(self, text: bytes, start: int) -> CsvRecord:
        """The line at `start`, cut at every separator. Only quotes around a whole cell are taken off."""
        line = _line_at(text, start)
        cells = line[1].split(self._separator)
        if b'"' in line[1]:
            cells = [_unquoted(cell, _DOUBLED) if _WHOLLY_QUOTED.fullmatch(cell) else cell for cell in cells]
        return CsvRecord(cells, line.end())

    def _are_rows(self, lines: bytes, width: int) -> bool:
        """Two stray quotes take the rows between them into one cell, which looks well formed."""
        counts = [line.count(self._separator) for line in lines.splitlines() if line]
        return width > 1 and all(count == width - 1 for count in counts)

    def _checked(self, record: CsvRecord, width: int) -> CsvRecord:
        if len(record.cells) == width:
            return record
        if not any(cell.strip() for cell in record.cells):
            return CsvRecord([], record.end)
        text = self._separator.join(record.cells).decode()[:60]
        raise MalformedRecordError(
            f"found {len(record.cells)} cells where the other rows have {width}, in {text!r}; "
            "the row is malformed or cut short"
        )


@cache
def syntax_of(separator: str) -> Syntax:
    return Syntax(separator)


def _line_at(text: bytes, start: int) -> re.Match[bytes]:
    line = _LINE.match(text, start)
    assert line is not None
    return line


def _unquoted(cell: bytes, quoted: bytes) -> bytes:
    content, _, padding = cell[1:].rpartition(b'"')
    if quoted == _DOUBLED:
        return content.replace(b'""', b'"') + padding
    return b"\\".join(part.replace(b'\\"', b'"') for part in content.split(b"\\\\")) + padding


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
        cells = [cell.decode().strip() for cell in record.cells]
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
