"""Finds a schema's columns in a table and types their cells, batch by batch."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

from autoctr.data.arrays import Array, Ragged
from autoctr.data.cells import CellError, to_keys, to_labels, to_lists, to_numbers
from autoctr.data.reading import Table
from autoctr.data.schema import Column, Schema, name_key
from autoctr.data.times import to_times
from autoctr.errors import InputError, suggest

Values = Array | Ragged
"""A typed column: keys, numbers, seconds, labels, or lists of keys."""


def parse_cells(cells: pa.Array, column: Column) -> Values:
    match column.role:
        case "label":
            return to_labels(cells)
        case "number":
            return to_numbers(cells, column)
        case "time":
            return to_times(cells, column)
        case "list":
            return to_lists(cells, column)
        case _:
            return to_keys(cells)


def column_positions(table: Table, schema: Schema) -> dict[str, int]:
    """Where each of the schema's columns is in the table: by name, or by place if there is no header."""
    names = [column.name for column in schema.columns]
    if table.has_header:
        found = {name_key(name): position for position, name in enumerate(table.names)}
        return {name: found[name_key(name)] for name in names if name_key(name) in found}
    if len(table.names) == len(names) - 1:
        names.remove(schema.label.name)
    if len(table.names) != len(names):
        raise InputError(
            f"{table.title} has no header and {len(table.names)} columns, "
            f"but the training data has {len(schema.columns)}; add a header row"
        )
    return {name: position for position, name in enumerate(names)}


def parse_table(table: Table, schema: Schema, columns: Sequence[Column]) -> Iterator[dict[str, Values]]:
    positions = column_positions(table, schema)
    for column in columns:
        if column.name not in positions:
            spare = [name for position, name in enumerate(table.names) if position not in positions.values()]
            hint = f"; {suggest(column.name, spare)}" if spare else ""
            raise InputError(f"{table.title} has no column {column.name!r}{hint}")
    n_rows_before = 0
    for batch in filter(len, table.batches()):
        parsed = {}
        for column in columns:
            with locating_errors(table, column.name, n_rows_before):
                parsed[column.name] = parse_cells(batch.column(positions[column.name]), column)
        yield parsed
        n_rows_before += len(batch)


@contextmanager
def locating_errors(table: Table, name: str, n_rows_before: int = 0) -> Iterator[None]:
    try:
        yield
    except CellError as error:
        row = n_rows_before + error.row + 1
        raise InputError(f"{table.title}, data row {row}, column {name!r}: {error.problem}") from None
