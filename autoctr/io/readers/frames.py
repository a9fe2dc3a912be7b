"""Turns rows that a program holds in memory into a table."""

from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from typing import Any, Protocol, TypeAlias, TypeGuard, runtime_checkable

import numpy as np
import pandas as pd
import pyarrow as pa

from autoctr.errors import InputError
from autoctr.io.readers.arrow_types import plain_cells
from autoctr.io.readers.table import ArrowTable, checked_names
from autoctr.schema import name_key
from autoctr.values.objects import cells_of, cells_of_series

_COLUMN_TYPES = (list, tuple, range, np.ndarray, pd.Series, pd.Index, pd.api.extensions.ExtensionArray)
_ACCEPTED = "a pandas or Polars frame, an Arrow table, a dict of columns, a list of dicts, or a path"


@runtime_checkable
class ArrowStream(Protocol):
    """A table of any library that follows Arrow's C stream interface, as Polars and DuckDB do."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


Frame: TypeAlias = pd.DataFrame | ArrowStream | Mapping[Any, Any] | Sequence[Mapping[Any, Any]]
Cells: TypeAlias = pa.Array | pa.ChunkedArray


def is_path(data: object) -> TypeGuard[str | PathLike[str]]:
    return isinstance(data, str | PathLike)


def as_table(frame: Frame) -> ArrowTable:
    """Reads a frame, an Arrow table, a dict of columns, a dict that is one row, or a list of such rows."""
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
        if all(map(_is_column, frame.values())):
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


def _is_column(value: Any) -> bool:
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
    """As in JSON Lines, an absent key is a missing value, and `{"user": {"age": 3}}` gives `user.age`."""
    rows = [_flattened(record, "") for record in records]
    names = dict.fromkeys(name for row in rows for name in row)
    return [(name, cells_of([row.get(name) for row in rows])) for name in names]


def _flattened(record: Mapping[Any, Any], prefix: str) -> dict[str, Any]:
    row: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            row |= _flattened(value, f"{prefix}{key}.")
        else:
            row[f"{prefix}{key}"] = value
    return row


def _plain(cells: Cells) -> Cells:
    if isinstance(cells, pa.Array):
        return plain_cells(cells)
    return pa.chunked_array([plain_cells(chunk) for chunk in cells.chunks or [cells.combine_chunks()]])
