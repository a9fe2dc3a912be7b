"""CSV, TSV and their kin. Arrow parses well-formed text, and the rest is read a record at a time."""

from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping
from functools import reduce
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from autoctr.errors import InputError
from autoctr.io.readers.compression import open_text
from autoctr.io.readers.csv_dialect import STAND_IN, MalformedRecordError, find_layout, syntax_of
from autoctr.io.readers.files import MAX_RECORD_BYTES, NO_MODEL, FileTable, ModelUse
from autoctr.schema import PLAIN, ParseOptions, Role
from autoctr.values.table import checked_names

_RECBOLE_ROLES: dict[str, Role] = {
    "token": "category",
    "float": "number",
    "token_seq": "list",
    "float_seq": "ignored",
}
_BYTES_TO_PARSE = 8 * MAX_RECORD_BYTES


class _Block(NamedTuple):
    """Whole records. They are plain text, or else rows already, since only parsing told where they end."""

    line: int
    text: bytes = b""
    rows: pa.RecordBatch | None = None


class _PlainParser(NamedTuple):
    names: list[str]
    separator: str

    def parse(self, text: bytes) -> pa.RecordBatch | None:
        """The rows, or None if there are none or the text needs a closer look."""
        separator = self.separator
        if len(separator) > 1:  # Arrow takes one character.
            text = text.replace(separator.encode(), STAND_IN.encode())
            separator = STAND_IN
        try:
            rows = pyarrow.csv.read_csv(
                pa.BufferReader(text),
                pyarrow.csv.ReadOptions(column_names=self.names, block_size=len(text) + 1, use_threads=False),
                # In a table of one column, an empty line is a row whose value is missing.
                pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=len(self.names) > 1),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(self.names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowInvalid:
            return None
        return next(iter(rows.combine_chunks().to_batches()), None)


class DelimitedTable(FileTable):
    suffixes = (".csv", ".tsv", ".inter")

    def __init__(self, path: Path, parse_options: ParseOptions = PLAIN, use: ModelUse = NO_MODEL) -> None:
        super().__init__(path, parse_options, use)
        with open_text(path, parse_options.encoding) as file:
            head = file.read(MAX_RECORD_BYTES + 1).encode()
        text = head[: self._block_end(head, line=1)]
        if not text.strip():
            raise InputError(f"{self.title} is empty")

        layout = find_layout(text, use.schema)
        self._syntax = syntax_of(layout.separator)
        self._above_rows = text[: layout.start]
        self.has_header = layout.header is not None
        self.likely_decimal = "," if layout.separator == ";" else None
        header = layout.header or [""] * layout.width
        self._roles = _recbole_roles(header)
        if self._roles:
            header = [name.rpartition(":")[0] for name in header]
        self._names = checked_names(header, self.title)

    @property
    def names(self) -> list[str]:
        return self._names

    @property
    def declared_roles(self) -> Mapping[str, Role]:
        return self._roles

    def untyped_names(self) -> set[str]:
        return set(self.names)

    def _read_batches(self) -> Iterator[pa.RecordBatch]:
        parser = _PlainParser(self.names, self._syntax.separator)
        blocks = ((block, block.text) for block in self._blocks(parser))
        if self.mapper:
            parsed = self.mapper.map_tagged(_PlainParser.parse, parser, blocks, n_bytes=_BYTES_TO_PARSE)
        else:
            parsed = ((block, parser.parse(text)) for block, text in blocks)
        for block, batch in parsed:
            batch = batch if block.rows is None else block.rows
            if batch is None:
                batch, _ = self._parse_by_record(block.text, len(block.text), block.line)
            yield batch if self.use.keeps_every_row else _without_blank_rows(batch)

    def _blocks(self, parser: _PlainParser) -> Iterator[_Block]:
        with open_text(self.path, self.parse_options.encoding) as file:
            read = file.buffer.read  # Decoding all of it, only to encode it again, would take far longer.
            n_above = len(self._above_rows)
            text = read(len(BOM_UTF8) + n_above).removeprefix(BOM_UTF8)[n_above:]
            line = 1 + _count_lines(self._above_rows)
            while text := text + read(max(0, MAX_RECORD_BYTES + 1 - len(text))):
                end = self._block_end(text, line)
                lines = _require_utf8(text[:end])
                is_plain = self._syntax.is_plain(lines)
                # Only after an escaped quote can a record of plain lines go on in the next block.
                if is_plain and not (b"\\" in lines and b'\\"' in lines):
                    yield _Block(line, lines)
                else:
                    rows = parser.parse(lines) if is_plain else None
                    if rows is None:
                        # The last record may have line breaks in a cell.
                        text += read(max(0, 2 * MAX_RECORD_BYTES - len(text)))
                        rows, end = self._parse_by_record(text, end, line)
                    yield _Block(line, rows=rows)
                line += _count_lines(memoryview(text)[:end])
                text = text[end:]

    def _block_end(self, text: bytes, line: int) -> int:
        """Where the last whole line ends, within the limit of a record."""
        if len(text) <= MAX_RECORD_BYTES:
            return len(text)
        end = 1 + max(text.rfind(b"\n", 0, MAX_RECORD_BYTES), text.rfind(b"\r", 0, MAX_RECORD_BYTES))
        if end == 0:
            raise InputError(f"{self.title}, line {line}: the record is over the limit of 4 MB")
        return end + 1 if text[end - 1 : end + 1] == b"\r\n" else end

    def _parse_by_record(self, text: bytes, end: int, line: int) -> tuple[pa.RecordBatch, int]:
        """The rows that start before `end`, and where the last of them ends."""
        width = len(self.names)
        cells: list[bytes] = []
        start = 0
        while start < end:
            try:
                record = self._syntax.record(text, start, width)
            except MalformedRecordError as error:
                raise InputError(f"{self.title}, line {line + _count_lines(text[:start])}: {error}") from None
            cells += record.cells
            start = record.end
        _require_utf8(text[end:start])
        columns = [pa.array([c or None for c in cells[place::width]], pa.string()) for place in range(width)]
        return pa.record_batch(columns, names=self.names), start


def _count_lines(text: bytes | memoryview) -> int:
    characters = np.frombuffer(text, np.uint8)
    return int(np.count_nonzero(characters == ord("\n")) or np.count_nonzero(characters == ord("\r")))


def _require_utf8(text: bytes) -> bytes:
    if not text.isascii():
        text.decode()
    return text


def _recbole_roles(header: list[str]) -> dict[str, Role]:
    """RecBole's headers give each column's type, as in `user_id:token`."""
    typed = [name.rpartition(":") for name in header]
    if all(name and kind in _RECBOLE_ROLES for name, _, kind in typed):
        return {name: _RECBOLE_ROLES[kind] for name, _, kind in typed}
    return {}


def _without_blank_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    if not all(column.null_count for column in batch.columns):
        return batch
    return batch.filter(reduce(pc.or_, (column.is_valid() for column in batch.columns)))
