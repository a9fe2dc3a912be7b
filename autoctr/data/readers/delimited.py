"""CSV, TSV and their kin. DuckDB finds the separator and Arrow reads the rows; we find the header."""

import csv
import io
import itertools
import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import reduce
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from autoctr.data.readers.table import (
    MAX_CELL_BYTES,
    MAX_COLUMNS,
    MAX_RECORD_BYTES,
    PLAIN,
    FileTable,
    checked_names,
    open_bytes,
)
from autoctr.data.schema import ParseOptions, Role
from autoctr.data.values.cells import NEGATIVE_WORDS, POSITIVE_WORDS
from autoctr.errors import InputError

_TOP_ROWS = 200
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?")
_RECBOLE_ROLES: dict[str, Role] = {
    "token": "category",
    "float": "number",
    "token_seq": "list",
    "float_seq": "ignored",
}

csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_BYTES))


class DelimitedTable(FileTable):
    suffixes = (".csv", ".tsv", ".inter")

    def __init__(self, path: Path, parse_options: ParseOptions = PLAIN) -> None:
        super().__init__(path, parse_options)
        filled = [(line, row) for line, row in self._read_top() if any(cell.strip() for cell in row)]
        if not filled:
            raise InputError(f"{self.title} is empty")
        start = _find_first_row([row for _, row in filled])
        line, first = filled[start]
        self.has_header = _is_header(first, [row for _, row in filled[start + 1 :]])
        self.likely_decimal = "," if self._separator == ";" else None
        self._has_rows = len(filled) > start + self.has_header
        self._skipped_lines = line if self.has_header else line - 1
        header = first if self.has_header else [""] * len(first)
        # RecBole's headers give each column's type, as in `user_id:token`.
        typed = [name.strip().rpartition(":") for name in header]
        is_recbole = all(name and kind in _RECBOLE_ROLES for name, _, kind in typed)
        self._roles = {name: _RECBOLE_ROLES[kind] for name, _, kind in typed if is_recbole}
        self._names = checked_names([name for name, _, _ in typed] if is_recbole else header, self.title)

    @property
    def names(self) -> list[str]:
        return self._names

    @property
    def declared_roles(self) -> Mapping[str, Role]:
        return self._roles

    def _read_top(self) -> list[tuple[int, list[str]]]:
        """The first rows, each with the number of its last line."""
        with open_bytes(self.path, self.parse_options.encoding) as file:
            head = file.read(MAX_RECORD_BYTES)
            lines = head.splitlines(keepends=True)[: -1 if len(head) == MAX_RECORD_BYTES else None]
            if head and not lines:
                raise InputError(f"{self.title}, line 1: the record is over the limit of 4 MB")
            text = b"".join(lines).decode("utf-8-sig")
            if "\0" in text:
                raise UnicodeError
            self._separator = _find_separator(b"".join(lines[:_TOP_ROWS])) if text.strip() else ","
            rows = csv.reader(io.StringIO(text, newline=""), delimiter=self._separator)
            return [(rows.line_num, row) for row in itertools.islice(rows, _TOP_ROWS)]

    def _read_batches(self) -> Iterator[pa.RecordBatch]:
        if not self._has_rows:
            return
        malformed: list[pyarrow.csv.InvalidRow] = []

        def on_malformed(row: pyarrow.csv.InvalidRow) -> str:
            if row.text.replace(self._separator, "").strip() and not malformed:
                malformed.append(row)
            return "skip"

        with open_bytes(self.path, self.parse_options.encoding) as file:
            reader = pyarrow.csv.open_csv(
                file,
                pyarrow.csv.ReadOptions(
                    column_names=self.names,
                    skip_rows=self._skipped_lines,
                    block_size=MAX_RECORD_BYTES,
                    use_threads=False,  # Rows are numbered only on one thread.
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self._separator,
                    newlines_in_values=True,
                    ignore_empty_lines=False,  # So that they count in a line's number.
                    invalid_row_handler=on_malformed,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(self.names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
            for batch in reader:
                if malformed:
                    break
                self._refuse_open_quote(batch)
                yield _without_blank_rows(batch)
        if malformed:
            row = malformed[0]
            raise InputError(
                f"{self.title}, line {row.number}: found {row.actual_columns} cells where the other rows "
                f"have {row.expected_columns}, in {row.text[:60]!r}; the row is malformed or cut short"
            )

    def _refuse_open_quote(self, batch: pa.RecordBatch) -> None:
        """A stray quote in the last column takes the rows below it into its cell, and looks well formed."""
        cells = batch.column(batch.num_columns - 1)
        n_separators = batch.num_columns - 1
        for cell in cells.filter(pc.match_substring(cells, "\n")).to_pylist():
            below = [line for line in cell.splitlines()[1:] if line]
            if below and all(line.count(self._separator) == n_separators for line in below):
                raise InputError(
                    f"{self.title}, column {self.names[-1]!r}: the quote before {cell[:30]!r} is never closed"
                )


def _find_separator(sample: bytes) -> str:
    if (widest := max(map(sample.partition(b"\n")[0].count, b",;\t"))) >= MAX_COLUMNS:
        raise csv.Error(f"it has {widest + 1:,} columns, and the limit is {MAX_COLUMNS:,}")
    query = f"""
        SELECT Delimiter FROM sniff_csv(?, header = false, all_varchar = true, quote = '"', escape = '"',
            comment = '', ignore_errors = true, strict_mode = false, null_padding = true,
            max_line_size = {MAX_RECORD_BYTES})"""
    with tempfile.NamedTemporaryFile() as file, duckdb.connect() as connection:
        file.write(sample)
        file.flush()
        try:
            return connection.execute(query, [file.name]).fetchall()[0][0]
        except duckdb.Error:
            raise csv.Error("it is not a table with commas, semicolons, tabs or bars between cells") from None


def _find_first_row(rows: list[list[str]]) -> int:
    """The row where the table starts: a title is narrower than the table, or fills few of its cells."""
    width = Counter(len(row) for row in reversed(rows)).most_common(1)[0][0]
    n_filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    typical = sorted(n_filled)[len(rows) // 2]
    return next(
        index
        for index, row in enumerate(rows)
        if len(row) >= width and (n_filled[index] > typical / 2 or _is_value(row[0]))
    )


def _is_value(cell: str) -> bool:
    word = cell.strip().lower()
    return bool(_NUMBER.fullmatch(word)) or (len(word) > 1 and word in POSITIVE_WORDS + NEGATIVE_WORDS)


def _is_header(first: list[str], body: list[list[str]]) -> bool:
    """Names are words; where some are numbers, one must stand above a column of labels."""
    if not any(map(_is_value, first)):
        return True
    labels = {*POSITIVE_WORDS, *NEGATIVE_WORDS}
    return len(body) >= 10 and any(
        name.strip().isidentifier() and not _is_value(name) and len(set(cells)) == 2 and set(cells) <= labels
        for name, *cells in zip(first, *body, strict=False)
    )


def _without_blank_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    if not all(column.null_count for column in batch.columns):
        return batch
    return batch.filter(reduce(pc.or_, (column.is_valid() for column in batch.columns)))
