"""What every reader gives: named columns in Arrow batches. Text stays text; a column's role types it."""

import csv
import re
import zipfile
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from lzma import LZMAError
from pathlib import Path
from typing import BinaryIO, ClassVar, Literal, Self

import fsspec
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from autoctr.data.schema import Column, ParseOptions, Role, name_key
from autoctr.data.values.cells import to_joined_text
from autoctr.errors import InputError
from autoctr.storage import file_checksum

MAX_COLUMNS = 5000
MAX_CELL_BYTES = 1 << 20
MAX_RECORD_BYTES = 4 << 20
BATCH_ROWS = 1 << 16
PLAIN = ParseOptions()
READERS: list[type["FileTable"]] = []


class Table(ABC):
    """Rows with named columns, which can be read any number of times."""

    title: str
    parse_options = PLAIN
    has_header = True
    omits_empty_columns = False
    """Set for formats in which a column that no row has is a column of missing values."""
    likely_decimal: Literal[","] | None = None

    @property
    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def batches(self) -> Iterator[pa.RecordBatch]:
        """All rows in order, with the columns in the order of `names`."""

    @property
    def digest(self) -> str:
        """A checksum of the content. Only files, which a search can read again, have one."""
        raise NotImplementedError

    @property
    def declared_roles(self) -> Mapping[str, Role]:
        """What the format itself says of its columns."""
        return {}

    def with_parse_options(self, column: Column) -> Column:
        """The column, with what is known of how this table spells numbers and dates."""
        given = self.parse_options
        if column.role in ("number", "weight", "impressions") and given.decimal:
            return column.replace(decimal=given.decimal, thousands="." if given.decimal == "," else None)
        if column.role in ("number", "weight", "impressions"):
            return column.replace(decimal=column.decimal or self.likely_decimal)
        if column.role == "time" and given.date_order:
            return column.replace(day_first=given.date_order == "dmy")
        return column

    def head(self, n_rows: int) -> pa.RecordBatch:
        batches: list[pa.RecordBatch] = []
        for batch in filter(len, self.batches()):
            batches.append(batch)
            if sum(map(len, batches)) >= n_rows:
                break
        if not batches:
            raise InputError(f"{self.title} is empty: it has no rows")
        columns = [_joined(chunks) for chunks in zip(*(batch.columns for batch in batches), strict=True)]
        return pa.record_batch(columns, names=self.names).slice(0, n_rows)


class ArrowTable(Table):
    title = "the frame"

    def __init__(self, content: pa.Table) -> None:
        self.content = content

    @classmethod
    def of_frame(cls, frame: pd.DataFrame) -> Self:
        names = checked_names([str(name) for name in frame.columns], cls.title)
        return cls(pa.table([_frame_column(column) for _, column in frame.items()], names=names))

    @property
    def names(self) -> list[str]:
        return self.content.column_names

    def batches(self) -> Iterator[pa.RecordBatch]:
        return iter(self.content.to_batches(BATCH_ROWS))

    def as_json_frame(self) -> pd.DataFrame:
        """With cells that JSON can hold: times become text."""
        columns = [
            cells.cast(pa.string()) if pa.types.is_temporal(cells.type) else cells
            for cells in self.content.columns
        ]
        return pd.DataFrame(pa.table(columns, names=self.names).to_pydict(), dtype=object)


class FileTable(Table):
    """A subclass in this package that has `suffixes` is a reader."""

    suffixes: ClassVar[tuple[str, ...]] = ()
    first_line: ClassVar[str | None] = None
    """A pattern that tells the format where a file's name does not."""

    def __init_subclass__(cls) -> None:
        if cls.suffixes:
            READERS.append(cls)

    @classmethod
    def recognises(cls, head: bytes, line: str) -> bool:
        """By the file's first bytes, or the first words of its first line that is no comment."""
        return bool(cls.first_line and re.fullmatch(cls.first_line, line))

    def __init__(self, path: Path, parse_options: ParseOptions = PLAIN) -> None:
        self.path, self.title, self.parse_options = path, str(path), parse_options

    @cached_property
    def digest(self) -> str:
        return file_checksum(self.path)

    def batches(self) -> Iterator[pa.RecordBatch]:
        for batch in self._read_batches():
            for name, cells in zip(self.names, batch.columns, strict=True):
                is_big_text = cells.nbytes > MAX_CELL_BYTES and pa.types.is_string(cells.type)
                if is_big_text and (pc.max(pc.binary_length(cells)).as_py() or 0) > MAX_CELL_BYTES:
                    raise InputError(f"{self.title}, column {name!r}: a cell is over the limit of 1 MB")
            yield batch

    @abstractmethod
    def _read_batches(self) -> Iterator[pa.RecordBatch]: ...


@contextmanager
def open_bytes(path: Path, encoding: str | None = None) -> Iterator[BinaryIO]:
    """A file, decompressed as its name says and turned into UTF-8. Damage is reported as bad input."""
    try:
        with path.open("rb") as file:
            if path.suffix.lower() == ".zst":
                stream = pa.CompressedInputStream(file, "zstd")
            else:
                stream = fsspec.compression.compr[fsspec.utils.infer_compression(str(path))](file, mode="r")
            if encoding:
                stream = pa.transcoding_input_stream(pa.PythonFile(stream, "r"), encoding, "utf-8")
            yield stream
    except (
        UnicodeError,
        OSError,
        EOFError,
        LZMAError,
        csv.Error,
        zipfile.BadZipFile,
        pa.ArrowException,
    ) as error:
        raise InputError(f"cannot read {path}: {_cause(error, encoding)}") from None


def _cause(error: Exception, encoding: str | None) -> str:
    if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
        place = str(error).partition(": CSV conversion")[0] if isinstance(error, pa.ArrowException) else ""
        if isinstance(error, UnicodeDecodeError) and not encoding:
            place = f"line {len((error.object[: error.start] + b'.').splitlines())}"
        where = f" ({place})" if place else ""
        return f"it is not {encoding or 'UTF-8'} text{where}; pass its --encoding, such as cp1252 or utf-16"
    if "straddl" in str(error):
        return "a record is over the limit of 4 MB, or a quote is never closed"
    if "field larger" in str(error):
        return "a cell is over the limit of 1 MB, or a quote is never closed"
    return f"it is cut short ({error})" if isinstance(error, EOFError) else str(error)


def checked_names(header: list[str], title: str) -> list[str]:
    if len(header) > MAX_COLUMNS:
        raise InputError(f"{title} has {len(header):,} columns or more, and the limit is {MAX_COLUMNS:,}")
    names = [name.strip() or f"column{number}" for number, name in enumerate(header, start=1)]
    for key, times in Counter(map(name_key, names)).items():
        if times > 1:
            raise InputError(f"{title} has {times} columns named {key!r}; rename all but one")
    return names


def _joined(chunks: tuple[pa.Array, ...]) -> pa.Array:
    """The files of one table may store a column in different types; as text they agree."""
    if len({chunk.type for chunk in chunks}) == 1:
        return pa.concat_arrays(chunks)
    return pa.concat_arrays([to_joined_text(chunk) for chunk in chunks])


def plain_cells(cells: pa.Array) -> pa.Array:
    if isinstance(cells, pa.DictionaryArray):
        cells = cells.dictionary_decode()
    return cells.cast(pa.string()) if pa.types.is_large_string(cells.type) else cells


def _frame_column(column: pd.Series) -> pa.Array | pa.ChunkedArray:
    try:
        cells = pa.array(column.values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # Mixed types, or integers beyond 64 bits.
        cells = pa.array(column.astype("string"))
    if isinstance(cells, pa.Array):
        return plain_cells(cells)
    return pa.chunked_array([plain_cells(chunk) for chunk in cells.chunks or [cells.combine_chunks()]])
