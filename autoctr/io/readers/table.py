"""What every reader gives: named columns in Arrow batches. Text stays text; a column's role types it."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Literal
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from autoctr.errors import InputError
from autoctr.io.readers.arrow_types import lists_of
from autoctr.io.readers.totals import without_totals
from autoctr.schema import Column, ParseOptions, Role, Schema, name_key
from autoctr.storage import file_checksum
from autoctr.values.text import is_list, to_text

MAX_COLUMNS = 5000
MAX_CELL_BYTES = 1 << 20
MAX_RECORD_BYTES = 4 << 20
BATCH_ROWS = 1 << 16
PLAIN = ParseOptions()
READERS: list[type["FileTable"]] = []
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_STORED_FRAME = re.compile(r"/frame-[0-9a-f]{8}\.parquet$|/frames-[0-9a-f]{8}/(?P<split>\w+)\.parquet$")


@dataclass(frozen=True)
class ModelUse:
    """What a reader may rely on when it reads a file for a trained model."""

    schema: Schema | None = None
    """The model's columns, which tell a header from a row."""
    keeps_every_row: bool = False
    """Whether empty rows and totals are read too, as they are for a prediction."""


NO_MODEL = ModelUse()


class Table(ABC):
    """Rows with named columns, which can be read any number of times."""

    title: str
    parse_options = PLAIN
    has_header = True
    is_in_memory = False
    omits_empty_columns = False
    """Set for formats in which a column that no row has is a column of missing values."""
    likely_decimal: Literal[","] | None = None
    """Set for text with semicolons, whose numbers mostly have a decimal comma."""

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

    @property
    def stored_types(self) -> Mapping[str, pa.DataType]:
        """The types that the format stores, where it has any. Batches hold them in their plain forms."""
        return {}

    def untyped_names(self) -> set[str]:
        """The columns whose text may stand for numbers or flags, since the format does not tell."""
        return set()

    def with_parse_options(self, column: Column) -> Column:
        """The column, with what is known of how this table spells numbers and dates."""
        given = self.parse_options
        if column.holds_numbers and given.decimal:
            return column.replace(decimal=given.decimal, thousands="." if given.decimal == "," else None)
        if column.holds_numbers:
            return column.replace(decimal=column.decimal or self.likely_decimal)
        if column.role == "time" and given.date_order:
            return column.replace(day_first=given.date_order == "dmy")
        return column

    def is_passed_in_memory(self, name: str) -> bool:
        """Whether a program passed this column itself, as in a request."""
        return self.is_in_memory

    def place_of(self, name: str, row: int) -> str:
        """Where a user finds this column's cell. Rows count from 1."""
        return f"{self.title}, data row {row}, column {name!r}"

    def head(self, n_rows: int) -> pa.RecordBatch:
        batches: list[pa.RecordBatch] = []
        for batch in filter(len, self.batches()):
            batches.append(batch)
            if sum(map(len, batches)) >= n_rows:
                break
        if not batches:
            raise InputError(f"{self.title} is empty: it has no rows")
        columns = [concatenated(chunks) for chunks in zip(*(batch.columns for batch in batches), strict=True)]
        return pa.record_batch(columns, names=self.names).slice(0, n_rows)


class ArrowTable(Table):
    """Rows that are in memory."""

    title = "the frame"
    is_in_memory = True

    def __init__(self, content: pa.Table) -> None:
        self.content = content

    @staticmethod
    def of_frame(frame: pd.DataFrame) -> "ArrowTable":
        from autoctr.io.readers.frames import as_table

        return as_table(frame)

    @property
    def names(self) -> list[str]:
        return self.content.column_names

    def batches(self) -> Iterator[pa.RecordBatch]:
        return iter(self.content.to_batches(BATCH_ROWS))

    def as_json_frame(self) -> pd.DataFrame:
        """The rows with cells that JSON can hold. Times, decimals and bytes become text."""
        columns = {name: _json_cells(self.content[name].combine_chunks()) for name in self.names}
        return pd.DataFrame(pa.table(columns).to_pydict(), dtype=object)


class FileTable(Table):
    """A subclass in this package that has `suffixes` is a reader."""

    suffixes: ClassVar[tuple[str, ...]] = ()
    first_line: ClassVar[str | None] = None
    """A pattern that tells the format where a file's name does not."""
    is_one_of_many = False

    def __init_subclass__(cls) -> None:
        if cls.suffixes:
            READERS.append(cls)

    @classmethod
    def recognises(cls, head: bytes, line: str) -> bool:
        """Whether a file is in this format, given its first bytes and the start of its first line."""
        return bool(cls.first_line and re.fullmatch(cls.first_line, line))

    def __init__(self, path: Path, parse_options: ParseOptions = PLAIN, use: ModelUse = NO_MODEL) -> None:
        self.path = path
        self.title = _title_of(path)
        self.parse_options = parse_options
        self.use = use

    @cached_property
    def digest(self) -> str:
        return file_checksum(self.path)

    def partition_values(self, root: Path) -> dict[str, str | None]:
        """The values that all its rows have: a folder named `day=3` below `root` gives that column."""
        pairs = (unquote(folder).partition("=") for folder in self.path.relative_to(root).parts[:-1])
        return {name: None if value == _NO_PARTITION else value for name, equals, value in pairs if equals}

    def batches(self) -> Iterator[pa.RecordBatch]:
        batches = self._read_batches()
        if not (self.use.keeps_every_row or self.omits_empty_columns):  # No report is sparse.
            batches = without_totals(batches, is_alone=not self.is_one_of_many)
        for batch in batches:
            for name, cells in zip(self.names, batch.columns, strict=True):
                is_big_text = cells.nbytes > MAX_CELL_BYTES and pa.types.is_string(cells.type)
                if is_big_text and (pc.max(pc.binary_length(cells)).as_py() or 0) > MAX_CELL_BYTES:
                    raise InputError(f"{self.title}, column {name!r}: a cell is over the limit of 1 MB")
            yield batch

    @abstractmethod
    def _read_batches(self) -> Iterator[pa.RecordBatch]: ...


def checked_names(header: list[str], title: str) -> list[str]:
    """The names without the spaces around them. A column that has none is named by its number."""
    if len(header) > MAX_COLUMNS:
        raise InputError(f"{title} has {len(header):,} columns or more, and the limit is {MAX_COLUMNS:,}")
    names = [name.strip() or f"column{number}" for number, name in enumerate(header, start=1)]
    for key, times in Counter(map(name_key, names)).items():
        if times > 1:
            raise InputError(f"{title} has {times} columns named {key!r}; rename all but one")
    return names


def _title_of(path: Path) -> str:
    """A frame is kept as a file, whose name its user has never seen."""
    stored = _STORED_FRAME.search(path.as_posix())
    if stored is None:
        return str(path)
    return ArrowTable.title if stored["split"] in (None, "train") else f"the {stored['split']} frame"


def _json_cells(cells: pa.Array) -> pa.Array:
    kind = cells.type
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    return cells if is_number or pa.types.is_boolean(kind) or pa.types.is_nested(kind) else to_text(cells)


def concatenated(chunks: Sequence[pa.Array]) -> pa.Array:
    """Joins a column's chunks. The files of one table may store it in different types; as text they agree."""
    if len({chunk.type for chunk in chunks}) == 1:
        return pa.concat_arrays(chunks)
    if any(map(is_list, chunks)):
        return pa.concat_arrays([_as_text_lists(chunk) for chunk in chunks])
    return pa.concat_arrays([_as_text(chunk) for chunk in chunks])


def _as_text(cells: pa.Array) -> pa.Array:
    if pa.types.is_nested(cells.type):
        return pa.array([None if cell is None else str(cell) for cell in cells.to_pylist()], pa.string())
    return to_text(cells)


def _as_text_lists(cells: pa.Array) -> pa.Array:
    """A cell that is no list becomes a list of one, which reads the same."""
    if is_list(cells):
        return lists_of(pc.list_value_length(cells), _as_text(cells.flatten()), cells.is_null())
    return lists_of(cells.is_valid(), _as_text(cells.drop_null()), cells.is_null())
