"""Splits delimited text into records and cells, however its writer dealt with quotes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

STAND_IN = "\x01"
"""Takes the place of a separator of several characters, in plain text."""

_LINE = re.compile(rb"([^\r\n]*+)(?:\r\n?|\n|\Z)")
_DOUBLED = rb'"(?:[^"]++|"")*+"'
_BACKSLASHED = rb'"(?:[^"\\]++|\\.)*+"'
_WHOLLY_QUOTED = re.compile(_DOUBLED)


@dataclass(slots=True)
class Record:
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

    def first_reading(self, text: bytes, start: int) -> Record:
        """The record at `start`, for a table whose width is not known yet."""
        readings = self._readings(text, start)
        shortest = min(readings, key=lambda reading: (reading.end, len(reading.cells)), default=None)
        return shortest or self._split_line(text, start)

    def record(self, text: bytes, start: int, width: int) -> Record:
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

    def _readings(self, text: bytes, start: int) -> Iterator[Record]:
        """The record at `start`, by each rule for quotes under which it is well formed."""
        for quoted, (record_pattern, cell_pattern) in self._patterns.items():
            if match := record_pattern.match(text, start):
                cells = cell_pattern.findall(match[1] + self._separator)
                yield Record([_unquoted(c, quoted) if c[:1] == b'"' else c for c in cells], match.end())
                if b'\\"' not in match[1]:
                    return

    def _split_line(self, text: bytes, start: int) -> Record:
        """The line at `start`, cut at every separator. Only quotes around a whole cell are taken off."""
        line = _line_at(text, start)
        cells = line[1].split(self._separator)
        if b'"' in line[1]:
            cells = [_unquoted(cell, _DOUBLED) if _WHOLLY_QUOTED.fullmatch(cell) else cell for cell in cells]
        return Record(cells, line.end())

    def _are_rows(self, lines: bytes, width: int) -> bool:
        """Two stray quotes take the rows between them into one cell, which looks well formed."""
        counts = [line.count(self._separator) for line in lines.splitlines() if line]
        return width > 1 and all(count == width - 1 for count in counts)

    def _checked(self, record: Record, width: int) -> Record:
        if len(record.cells) == width:
            return record
        if not any(cell.strip() for cell in record.cells):
            return Record([], record.end)
        text = self._separator.join(record.cells)[:60].decode(errors="replace")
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
