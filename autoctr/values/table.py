"""Rows with named columns, in Arrow batches, and those that a program holds in memory.

Text stays text; a column's role types it.
"""

import copy
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self, TypeAlias, runtime_checkable

import numpy as np
import pandas as pd
import pyarrow as pa

from autoctr.errors import InputError
from autoctr.schema import PLAIN, Column, Role, Schema, name_key
from autoctr.values.cells import cells_of, cells_of_series, concatenated, json_cells, plain_cells

if TYPE_CHECKING:
    from autoctr.mapper import Mapper

MAX_COLUMNS = 5000
BATCH_ROWS = 1 << 16

_COLUMN_TYPES = (list, tuple, range, np.ndarray, pd.Series, pd.Index, pd.api.extensions.ExtensionArray)
_ACCEPTED = "a pandas or Polars frame, an Arrow table, a dict of columns, a list of dicts, or a path"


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
    requests: "Table | None" = None
    """Where a row is a shown item: the table that has a row for each request."""
    mapper: "Mapper | None" = None
    """What its batches are parsed on, a few ahead. Without one, each is parsed when it is asked for."""

    @property
    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def batches(self) -> Iterator[pa.RecordBatch]:
        """All rows in order, with the columns in the order of `names`."""

    def with_mapper(self, mapper: "Mapper") -> Self:
        """The same table, for a pass over all of its rows."""
        twin = copy.copy(self)
        twin.mapper = mapper
        return twin

    @property
    def n_bytes(self) -> int:
        """The size of its files."""
        return 0

    @property
    def digest(self) -> str:
        """A checksum of the content. Only files, which a search can read again, have one."""
        raise NotImplementedError

    @property
    def is_one_batch(self) -> bool:
        """Whether it is known to come in no more than one."""
        return False

    @property
    def made_request(self) -> str | None:
        """The column of requests, if it only numbers the file's rows and is not the user's own."""
        return None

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


class TableView(Table):
    """Another table's rows under other columns. All that is known of that table holds for this one."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self.title = table.title
        self.parse_options = table.parse_options
        self.has_header = table.has_header
        self.is_in_memory = table.is_in_memory
        self.omits_empty_columns = table.omits_empty_columns
        self.likely_decimal = table.likely_decimal
        self.requests = table.requests
        self.mapper = table.mapper

    def with_mapper(self, mapper: "Mapper") -> Self:
        twin = super().with_mapper(mapper)
        twin._table = self._table.with_mapper(mapper)
        return twin

    @property
    def n_bytes(self) -> int:
        return self._table.n_bytes

    @property
    def made_request(self) -> str | None:
        return self._table.made_request

    @property
    def digest(self) -> str:
        return self._table.digest

    @property
    def is_one_batch(self) -> bool:
        return self._table.is_one_batch

    @property
    def declared_roles(self) -> Mapping[str, Role]:
        return self._table.declared_roles

    @property
    def stored_types(self) -> Mapping[str, pa.DataType]:
        return self._table.stored_types

    def untyped_names(self) -> set[str]:
        return self._table.untyped_names()

    def with_parse_options(self, column: Column) -> Column:
        return self._table.with_parse_options(column)

    def is_passed_in_memory(self, name: str) -> bool:
        return self._table.is_passed_in_memory(name)

    def place_of(self, name: str, row: int) -> str:
        return self._table.place_of(name, row)


class ArrowTable(Table):
    """Rows that are in memory."""

    title = "the frame"
    is_in_memory = True

    def __init__(self, content: pa.Table) -> None:
        self.content = content

    @property
    def names(self) -> list[str]:
        return self.content.column_names

    @property
    def is_one_batch(self) -> bool:
        return len(self.content.to_batches(BATCH_ROWS)) <= 1

    def batches(self) -> Iterator[pa.RecordBatch]:
        return iter(self.content.to_batches(BATCH_ROWS))

    def as_json_frame(self) -> pd.DataFrame:
        """The rows with cells that JSON can hold. Times, decimals and bytes become text."""
        columns = {name: json_cells(self.content[name].combine_chunks()) for name in self.names}
        return pd.DataFrame(pa.table(columns).to_pydict(), dtype=object)


def checked_names(header: list[str], title: str) -> list[str]:
    """The names without the spaces around them. A column that has none is named by its number."""
    if len(header) > MAX_COLUMNS:
        raise InputError(f"{title} has {len(header):,} columns or more, and the limit is {MAX_COLUMNS:,}")
    names = [name.strip() or f"column{number}" for number, name in enumerate(header, start=1)]
    for key, times in Counter(map(name_key, names)).items():
        if times > 1:
            raise InputError(f"{title} has {times} columns named {key!r}; rename all but one")
    return names


@runtime_checkable
class ArrowStream(Protocol):
    """A table of any library that follows Arrow's C stream interface, as Polars and DuckDB do."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


Frame: TypeAlias = pd.DataFrame | ArrowStream | Mapping[Any, Any] | Sequence[Mapping[Any, Any]]
Cells: TypeAlias = pa.Array | pa.ChunkedArray


def as_table(frame: Frame, schema: Schema | None = None) -> ArrowTable:
    """Reads a frame, an Arrow table, a dict of columns, a dict that is one row, or a list of such rows.

    An empty list names no columns, and so has those of the `schema`.
    """
    if schema and isinstance(frame, list | tuple) and not frame:
        frame = {column.name: [] for column in schema.columns}
    columns = _columns(frame)
    names = checked_names([str(name) for name, _ in columns], ArrowTable.title)
    for name, cells in columns:
        first_name, first_cells = columns[0]
        if len(cells) != len(first_cells):
            raise InputError(
                f"the column {first_name!r} has {len(first_cells):,} values, and {name!r} has "
                f"{len(cells):,}; to pass one row, put its dict in a list"
            )
    return ArrowTable(pa.table([_plain(cells) for _, cells in columns], names=names))


def _columns(frame: Any) -> list[tuple[Any, Cells]]:
    if isinstance(frame, pd.DataFrame):
        return [(name, cells_of_series(column)) for name, column in (*frame.items(), *_index_levels(frame))]
    if isinstance(frame, Mapping):
        if all(map(is_column, frame.values())):
            return [(name, _cells(column)) for name, column in frame.items()]
        return _columns_of_records([frame])
    if isinstance(frame, list | tuple) and all(isinstance(record, Mapping) for record in frame):
        return _columns_of_records(frame)
    if isinstance(frame, ArrowStream) and not isinstance(frame, pd.Series):
        stream = _imported(frame)
        if pa.types.is_struct(stream.type):
            return list(zip(stream.type.names, stream.flatten(), strict=True))
    advice = "; call its collect() first" if hasattr(type(frame), "collect") else ""
    raise InputError(f"cannot read rows from a {type(frame).__name__}{advice}; pass {_ACCEPTED}")


def _index_levels(frame: pd.DataFrame) -> Iterator[tuple[Any, pd.Series]]:
    """An index is data if it has a name or holds times. Times are named as `reset_index` would."""
    index = frame.index
    for number, name in enumerate(index.names):
        level = index.get_level_values(number)
        if name is None and isinstance(level, pd.DatetimeIndex | pd.PeriodIndex):
            name = "index" if index.nlevels == 1 else f"level_{number}"
        if name is not None and name_key(str(name)) not in {name_key(str(taken)) for taken in frame.columns}:
            yield name, pd.Series(level)


def is_column(value: Any) -> bool:
    return isinstance(value, (*_COLUMN_TYPES, pa.Array, ArrowStream))


def _cells(column: Any) -> Cells:
    if isinstance(column, list | tuple | range) or (isinstance(column, np.ndarray) and column.ndim > 1):
        return cells_of(list(column))
    if isinstance(column, _COLUMN_TYPES):
        return cells_of_series(pd.Series(column))
    return _imported(column)


def _imported(stream: ArrowStream) -> pa.ChunkedArray:
    try:
        return pa.chunked_array(stream)
    except pa.ArrowException as error:
        raise InputError(
            f"the frame has a type that Arrow lacks ({error}); cast that column to text"
        ) from None


def _columns_of_records(records: Sequence[Mapping[Any, Any]]) -> list[tuple[Any, Cells]]:
    """As in JSON Lines, an absent key is a missing value."""
    rows = [flat_record(record) for record in records]
    names = dict.fromkeys(name for row in rows for name in row)
    return [(name, cells_of([row.get(name) for row in rows])) for name in names]


def flat_record(record: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """The record with those inside it opened up: `{"user": {"age": 3}}` has the column `user.age`."""
    row: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            row |= flat_record(value, f"{prefix}{key}.")
        else:
            row[f"{prefix}{key}"] = value
    return row


def _plain(cells: Cells) -> Cells:
    if isinstance(cells, pa.Array):
        return plain_cells(cells)
    return pa.chunked_array([plain_cells(chunk) for chunk in cells.chunks or [cells.combine_chunks()]])
