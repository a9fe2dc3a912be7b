"""Finds a schema's columns in a table and types their cells, batch by batch."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from autoctr.errors import InputError, suggest
from autoctr.io.readers.sparse import FieldsTable
from autoctr.io.readers.table import Table
from autoctr.io.readers.vectors import with_nested_columns
from autoctr.schema import INPUT_ROLES, Column, Schema, name_key
from autoctr.tasks.task import Array
from autoctr.values.cells import Values, parse_cells
from autoctr.values.label_advice import explain_label, is_total_row
from autoctr.values.labels import LabelError
from autoctr.values.notation import with_proven_notation
from autoctr.values.numbers import NotANumberError
from autoctr.values.strays import describe_misfit, first_misfit
from autoctr.values.text import CellError

__all__ = [
    "MisfitError",
    "Values",
    "column_names",
    "column_positions",
    "locating_errors",
    "parse_batches",
    "parse_cells",
    "parse_table",
    "with_fields",
    "with_notation",
]


class MisfitError(InputError):
    """A column of numbers or times whose cells are mostly something else."""

    def __init__(self, message: str, column: str = "") -> None:
        super().__init__(message)
        self.column = column


def with_fields(table: Table, schema: Schema) -> Table:
    """The table with the columns that the schema makes of its vectors, structs and sparse rows."""
    table = with_nested_columns(table, schema)
    fields = [column for column in schema.columns if column.indices]
    return FieldsTable(table, fields) if fields and not isinstance(table, FieldsTable) else table


def column_positions(table: Table, schema: Schema) -> dict[str, int]:
    """Where each of the schema's columns is in the table: by name, or by place if there is no header."""
    names = [column.name for column in schema.columns]
    if table.has_header:
        found = {name_key(name): position for position, name in enumerate(with_fields(table, schema).names)}
        return {name: found[name_key(name)] for name in names if name_key(name) in found}
    if schema.joins:
        raise InputError(f"{table.title} has no header, so nothing can be joined to it")
    names = [column.name for column in schema.columns if not column.is_built]
    labels = [label.name for label in schema.labels]
    if len(table.names) == len(names) - len(labels):
        names = [name for name in names if name not in labels]
    if len(table.names) != len(names):
        raise InputError(
            f"{table.title} has no header and {len(table.names)} columns, "
            f"but the training data has {len(schema.columns)}; add a header row"
        )
    return {name: position for position, name in enumerate(names)}


def column_names(table: Table, schema: Schema) -> list[str]:
    """The names that a user knows the columns by: the header's, or else those of training."""
    return table.names if table.has_header else list(column_positions(table, schema))


def parse_table(table: Table, schema: Schema, columns: Sequence[Column]) -> Iterator[dict[str, Values]]:
    return (parsed for _, parsed in parse_batches(table, schema, columns))


def parse_batches(
    table: Table, schema: Schema, columns: Sequence[Column]
) -> Iterator[tuple[pa.RecordBatch, dict[str, Values]]]:
    """Each batch as it was read, and the values of `columns` in it."""
    # A file is written one way throughout, but the rows of a frame or a request have nothing in common.
    proves_notation = schema.format > 1 and not table.is_in_memory
    table = with_fields(table, schema)
    positions = column_positions(table, schema)
    _require_columns(table, schema, columns, positions)
    settled = [column if proves_notation else table.with_parse_options(column) for column in columns]
    n_rows_before = 0
    for batch in filter(len, table.batches()):
        cells_by_name = {name: batch.column(position) for name, position in positions.items()}
        parsed = {}
        for index, column in enumerate(settled):
            cells = cells_by_name[column.name] if column.name in positions else pa.nulls(len(batch))
            with locating_errors(table, column.name, n_rows_before, cells_by_name):
                if proves_notation:
                    settled[index] = with_notation(table, column, cells)
                parsed[column.name] = parse_cells(cells, settled[index], schema.format)
            if column.role in ("number", "time"):
                _refuse_misfit(table, column, cells, np.asarray(parsed[column.name]), n_rows_before)
        yield batch, parsed
        n_rows_before += len(batch)


def with_notation(table: Table, column: Column, cells: pa.Array) -> Column:
    """The column with its decimal mark or date order.

    An option decides first, then what the column has settled, then the cells, then the kind of file.
    """
    options = table.parse_options
    if options.date_order if column.role == "time" else options.decimal:
        column = table.with_parse_options(column)
    proven = with_proven_notation(column, cells)
    if proven.decimal or proven.role == "time":
        return proven
    likely = table.with_parse_options(proven)
    return with_proven_notation(likely, cells) if likely.decimal else likely


@contextmanager
def locating_errors(
    table: Table, name: str, n_rows_before: int = 0, columns: Mapping[str, pa.Array] | None = None
) -> Iterator[None]:
    """Gives a bad cell's error its place and, from the `columns` around it, its likely cause."""
    try:
        yield
    except CellError as error:
        row = n_rows_before + error.row + 1
        problem = error.problem
        if columns and isinstance(error, LabelError):
            problem += f"; {explain_label(name, error.row, columns, is_first_row=row == 1)}"
        elif columns and is_total_row(error.row, columns):
            problem += ". If this row holds totals, remove it"
        elif isinstance(error, NotANumberError) and row == 1 and not table.is_in_memory:
            problem += ". If this row holds units, remove it"
        raise InputError(f"{table.place_of(name, row)}: {problem}") from None


def _refuse_misfit(table: Table, column: Column, cells: pa.Array, values: Array, n_rows_before: int) -> None:
    """A request may be one row, so text alone is refused in it, unless training met text there too."""
    needs_a_value = table.is_passed_in_memory(column.name) and not n_rows_before and not column.has_text
    row = first_misfit(cells, values, needs_a_value=needs_a_value)
    if row is not None:
        place = table.place_of(column.name, n_rows_before + row + 1)
        raise MisfitError(f"{place}: {describe_misfit(cells, row, column)}", column.name)


def _require_columns(
    table: Table, schema: Schema, columns: Sequence[Column], positions: Mapping[str, int]
) -> None:
    may_be_empty = table.omits_empty_columns and any(column.name in positions for column in schema.features)
    for column in columns:
        if column.name in positions or (may_be_empty and column.role in INPUT_ROLES):
            continue
        if column.may_be_missing and column.name != schema.label.name:
            continue
        if column.is_built:
            raise InputError(
                f"{table.title} has no column {column.name!r}. Training built it from the log; a row to "
                f"score must hold it: the user's earlier values of {column.of!r}, oldest first, "
                f"joined by {column.separator!r}"
            )
        for join in schema.joins:
            for key in join.columns:
                if key not in positions:
                    raise InputError(f"{table.title} has no column {key!r}, by which {join.title} is joined")
        used = set(positions.values())
        hint = suggest(column.name, [name for place, name in enumerate(table.names) if place not in used])
        raise InputError(
            f"{table.title} has no column {column.name!r}" + (f"; {hint}" if "?" in hint else "")
        )
