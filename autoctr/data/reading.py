"""Streams a file or a frame as Arrow batches. Text cells stay text: their column's role types them."""

import csv
import hashlib
import io
import itertools
import re
import tempfile
import zipfile
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, reduce
from lzma import LZMAError
from pathlib import Path
from typing import BinaryIO

import duckdb
import fsspec
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from autoctr.data.cells import NEGATIVE_WORDS, POSITIVE_WORDS
from autoctr.data.schema import name_key
from autoctr.errors import InputError

_BATCH_ROWS = 1 << 16
_BLOCK_BYTES = 8 << 20
_HEAD_BYTES = 1 << 20
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?")


class Table(ABC):
    """Rows with named columns, which can be read any number of times."""

    title: str
    has_header: bool = True

    @property
    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def batches(self) -> Iterator[pa.RecordBatch]:
        """All rows in order, with the columns in the order of `names`."""

    def head(self, n_rows: int) -> pa.RecordBatch:
        batches: list[pa.RecordBatch] = []
        for batch in self.batches():
            batches.append(batch)
            if sum(map(len, batches)) >= n_rows:
                break
        if not sum(map(len, batches)):
            raise InputError(f"{self.title} is empty: it has no rows")
        return pa.concat_batches(batches).slice(0, n_rows)


class FrameTable(Table):
    title = "the frame"

    def __init__(self, frame: pd.DataFrame) -> None:
        names = _unique_names([str(name) for name in frame.columns], self.title)
        self.content = pa.table([_frame_column(column) for _, column in frame.items()], names=names)

    @property
    def names(self) -> list[str]:
        return self.content.column_names

    def batches(self) -> Iterator[pa.RecordBatch]:
        return iter(self.content.to_batches(_BATCH_ROWS))


class FileTable(Table):
    def __init__(self, path: Path) -> None:
        self.path = path
        self.title = str(path)

    @cached_property
    def digest(self) -> str:
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    @contextmanager
    def _open(self) -> Iterator[BinaryIO]:
        """The file's bytes, decompressed as its name says, with damage reported as bad input."""
        try:
            with self.path.open("rb") as file:
                if self.path.suffix.lower() == ".zst":
                    yield pa.CompressedInputStream(file, "zstd")
                else:
                    yield fsspec.compression.compr[fsspec.utils.infer_compression(self.title)](file, mode="r")
        except UnicodeDecodeError:
            raise InputError(f"{self.title} is not UTF-8 text; save it as UTF-8") from None
        except (OSError, EOFError, LZMAError, csv.Error, zipfile.BadZipFile, pa.ArrowException) as error:
            cause = "it is not UTF-8 text; save it as UTF-8" if "invalid UTF8" in str(error) else error
            raise InputError(f"cannot read {self.title}: {cause}") from None


class ParquetTable(FileTable):
    @cached_property
    def names(self) -> list[str]:
        with self._open() as file:
            return _unique_names(pyarrow.parquet.read_schema(file).names, self.title)

    def batches(self) -> Iterator[pa.RecordBatch]:
        with self._open() as file:
            for batch in pyarrow.parquet.ParquetFile(file).iter_batches(_BATCH_ROWS):
                yield pa.record_batch([_plain(column) for column in batch.columns], names=self.names)


class DelimitedTable(FileTable):
    """CSV, TSV and their kin. DuckDB finds the separator, and Arrow reads the rows."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with self._open() as file:
            head = file.read(_HEAD_BYTES)
            if len(head) == _HEAD_BYTES:
                head = head[: max(head.rfind(b"\n"), head.rfind(b"\r"))]
            text = head.decode("utf-8-sig")
            if not text.strip():
                raise InputError(f"{self.title} is empty")
            self._separator = _find_separator(head)
            rows = csv.reader(io.StringIO(text, newline=""), delimiter=self._separator)
            top = [(rows.line_num, row) for row in itertools.islice(rows, 200)]
        filled = [(line, row) for line, row in top if any(cell.strip() for cell in row)]
        if not filled:
            raise InputError(f"{self.title} is empty")
        start = _find_first_row([row for _, row in filled])
        line, first = filled[start]
        self.has_header = _is_header(first, [row for _, row in filled[start + 1 :]])
        self._has_rows = len(filled) > start + self.has_header
        self._skipped_lines = line if self.has_header else line - 1
        self._names = _unique_names(first if self.has_header else [""] * len(first), self.title)

    @property
    def names(self) -> list[str]:
        return self._names

    def batches(self) -> Iterator[pa.RecordBatch]:
        if not self._has_rows:
            return
        malformed: list[pyarrow.csv.InvalidRow] = []

        def on_malformed(row: pyarrow.csv.InvalidRow) -> str:
            if row.text.replace(self._separator, "").strip():
                malformed.append(row)
            return "skip"

        with self._open() as file:
            reader = pyarrow.csv.open_csv(
                file,
                pyarrow.csv.ReadOptions(
                    column_names=self.names,
                    skip_rows=self._skipped_lines,
                    block_size=_BLOCK_BYTES,
                    use_threads=False,  # Rows are numbered only on one thread.
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self._separator, newlines_in_values=True, invalid_row_handler=on_malformed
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
                yield _without_blank_rows(batch)
        if malformed:
            row = malformed[0]
            raise InputError(
                f"{self.title}, line {row.number}: found {row.actual_columns} cells where the other rows "
                f"have {row.expected_columns}, in {row.text[:60]!r}; the row is malformed or cut short"
            )


def open_table(path: Path) -> FileTable:
    if not path.is_file():
        raise InputError(f"{path} is a folder, not a file" if path.is_dir() else f"no such file: {path}")
    suffixes = {suffix.lower() for suffix in path.suffixes}
    if suffixes & {".xlsx", ".xls", ".ods"}:
        raise InputError(f"{path} is a spreadsheet; save it as CSV")
    return ParquetTable(path) if suffixes & {".parquet", ".pq"} else DelimitedTable(path)


def _find_separator(head: bytes) -> str:
    query = """
        SELECT Delimiter FROM sniff_csv(?, header = false, all_varchar = true, quote = '"', escape = '"',
            comment = '', ignore_errors = true, strict_mode = false, null_padding = true)"""
    with tempfile.NamedTemporaryFile() as sample, duckdb.connect() as connection:
        sample.write(head)
        sample.flush()
        try:
            return connection.execute(query, [sample.name]).fetchall()[0][0]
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


def _unique_names(header: list[str], title: str) -> list[str]:
    names = [name.strip() or f"column{number}" for number, name in enumerate(header, start=1)]
    for key, times in Counter(map(name_key, names)).items():
        if times > 1:
            raise InputError(f"{title} has {times} columns named {key!r}; rename all but one")
    return names


def _without_blank_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    if not all(column.null_count for column in batch.columns):
        return batch
    return batch.filter(reduce(pc.or_, (column.is_valid() for column in batch.columns)))


def _plain(cells: pa.Array) -> pa.Array:
    if isinstance(cells, pa.DictionaryArray):
        cells = cells.dictionary_decode()
    return cells.cast(pa.string()) if pa.types.is_large_string(cells.type) else cells


def _frame_column(column: pd.Series) -> pa.ChunkedArray:
    try:
        cells = pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # Mixed types, or integers beyond 64 bits.
        cells = pa.array(column.astype("string"))
    return pa.chunked_array([_plain(chunk) for chunk in getattr(cells, "chunks", None) or [cells]])
