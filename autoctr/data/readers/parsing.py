"""Finds a schema's columns in a table and types their cells, batch by batch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

from autoctr.data.arrays import Array, Ragged
from autoctr.data.readers.sparse import FieldsTable
from autoctr.data.readers.table import Table
from autoctr.data.schema import Column, Schema, name_key
from autoctr.data.values.cells import CellError, to_keys, to_labels, to_lists, to_numbers, to_weights
from autoctr.data.values.counts import to_counts
from autoctr.data.values.times import to_times
from autoctr.errors import InputError, suggest

Values = Array | Ragged
"""A typed column: keys, numbers, seconds, labels, weights, or lists of keys."""

_PARSERS: dict[str, Callable[[pa.Array, Column], Values]] = {
    "label": to_labels,
    "number": to_numbers,
    "time": to_times,
    "list": to_lists,
    "history": to_lists,
    "weight": to_weights,
    "impressions": to_counts,
}


def parse_cells(cells: pa.Array, column: Column) -> Values:
    return (
        _PARSERS[column.role](cells, column)
        if column.role in _PARSERS
        else to_keys(cells, column.hash_buckets)
    )


def with_fields(table: Table, schema: Schema) -> Table:
    """The table with the columns that the schema makes of its sparse rows, if it makes any."""
    fields = [column for column in schema.columns if column.indices]
    return FieldsTable(table, fields) if fields and not isinstance(table, FieldsTable) else table


def column_positions(table: Table, schema: Schema) -> dict[str, int]:
    """Where each of the schema's columns is in the table: by name, or by place if there is no header."""
    names = [column.name for column in schema.columns]
    if table.has_header:
        found = {name_key(name): position for position, name in enumerate(with_fields(table, schema).names)}
        return {name: found[name_key(name)] for name in names if name_key(name) in found}
    names = [column.name for column in schema.columns if not column.is_built]
    if len(table.names) == len(names) - 1:
        names.remove(schema.label.name)
    if len(table.names) != len(names):
        raise InputError(
            f"{table.title} has no header and {len(table.names)} columns, "
            f"but the training data has {len(schema.columns)}; add a header row"
        )
    return {name: position for position, name in enumerate(names)}


def parse_table(table: Table, schema: Schema, columns: Sequence[Column]) -> Iterator[dict[str, Values]]:
    return (parsed for _, parsed in parse_batches(table, schema, columns))


def parse_batches(
    table: Table, schema: Schema, columns: Sequence[Column]
) -> Iterator[tuple[pa.RecordBatch, dict[str, Values]]]:
    table = with_fields(table, schema)
    positions = column_positions(table, schema)
    may_be_empty = table.omits_empty_columns and any(column.name in positions for column in schema.features)
    for column in columns:
        if column.name not in positions and not (may_be_empty and column in schema.features):
            spare = [name for position, name in enumerate(table.names) if position not in positions.values()]
            hint = suggest(column.name, spare)
            if column.is_built:
                raise InputError(
                    f"{table.title} has no column {column.name!r}. Training built it from the log; a row to "
                    f"score must hold it: the user's earlier values of {column.of!r}, oldest first, "
                    f"joined by {column.separator!r}"
                )
            raise InputError(
                f"{table.title} has no column {column.name!r}" + (f"; {hint}" if "?" in hint else "")
            )
    columns, n_rows_before = [table.with_parse_options(column) for column in columns], 0
    for batch in filter(len, table.batches()):
        parsed = {}
        for column in columns:
            cells = batch.column(positions[column.name]) if column.name in positions else pa.nulls(len(batch))
            with locating_errors(table, column.name, n_rows_before):
                parsed[column.name] = parse_cells(cells, column)
        yield batch, parsed
        n_rows_before += len(batch)


@contextmanager
def locating_errors(table: Table, name: str, n_rows_before: int = 0) -> Iterator[None]:
    try:
        yield
    except CellError as error:
        row = n_rows_before + error.row + 1
        raise InputError(f"{table.title}, data row {row}, column {name!r}: {error.problem}") from None
