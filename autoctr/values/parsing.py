"""The one way from a table's cells to a schema's values, which files, frames and served requests all take."""

import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

import numpy as np
import pyarrow as pa

from autoctr.errors import InputError, likely_hint
from autoctr.rows import Ragged
from autoctr.schema import FORMAT, INPUT_ROLES, Column, Schema, name_key
from autoctr.tasks.task import Array
from autoctr.values.cells import CellError, matches, plain, to_text, to_words
from autoctr.values.keys import refuse_rounded_ids, to_categories, to_lists
from autoctr.values.numbers import (
    NotANumberError,
    fits_decimal_mark,
    number_words,
    to_counts,
    to_model_numbers,
    to_weights,
    with_proven_decimal_mark,
)
from autoctr.values.table import Table
from autoctr.values.times import MISSING_TIMES, date_orders, to_model_times, with_proven_date_order

Values = Array | Ragged
"""A typed column: keys, numbers, seconds, labels, weights, or lists of keys."""
Parser = Callable[[pa.Array, Column], Values]

_ROLES_OF_IDS = ("category", "group", "request", "list", "history")
_PARSERS: dict[str, Parser] = {
    "category": to_categories,
    "number": to_model_numbers,
    "time": to_model_times,
    "list": to_lists,
    "history": to_lists,
    "weight": to_weights,
    "impressions": to_counts,
}
_NO_VALUE = ("unknown", "undefined", "missing", "nil", "not set", "(not set)", "\\\\n")
_INFINITE = r"^[+-]?inf(inity)?$"
_MANY_WORDS = 10
_BYTES_TO_PARSE = 32 << 20


def parse_cells(cells: pa.Array, column: Column, schema_format: int = FORMAT) -> Values:
    """Reads the cells as the column's role says."""
    if schema_format < 3:
        column = column.replace(exact=True)
    elif column.role in _ROLES_OF_IDS:
        refuse_rounded_ids(cells, column.name)
    return _parser_of(column, schema_format)(cells, column)


def _parser_of(column: Column, schema_format: int) -> Parser:
    """A role with no parser holds categories. Labels, text and format 1 are seldom needed, and load late."""
    if column.role == "label":
        from autoctr.values.labels import to_labels

        return to_labels
    if column.role == "text":
        from autoctr.values.texts import to_texts

        return to_texts
    parsers = _PARSERS
    if schema_format == 1:
        from autoctr.values import format_1

        parsers = parsers | format_1.PARSERS
    return parsers.get(column.role, parsers["category"])


class MisfitError(InputError):
    """A column of numbers or times whose cells are mostly something else."""

    def __init__(self, message: str, column: str = "") -> None:
        super().__init__(message)
        self.column = column


def with_fields(table: Table, schema: Schema) -> Table:
    """The table with the columns that the schema makes of its vectors, structs and sparse rows."""
    if not any("." in column.name or column.indices for column in schema.columns):
        return table
    from autoctr.values.nested import FieldsTable, with_nested_columns  # Most models are loaded without it.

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


def joined_values(batches: Sequence[Values], column: Column) -> Values:
    """A column's values in all of these batches, of which there may be none."""
    parts = list(batches) or [parse_cells(pa.array([], pa.string()), column)]
    if column.role == "text":
        from autoctr.values.texts import Texts

        return Texts.joined([part for part in parts if not isinstance(part, Ragged)])
    lists = [part for part in parts if isinstance(part, Ragged)]
    if not lists:
        return np.concatenate([np.asarray(part) for part in parts])
    lengths, values = zip(*((part.lengths, part.values) for part in lists), strict=True)
    return Ragged.from_lengths(np.concatenate(lengths), np.concatenate(values))


def parse_batches(
    table: Table, schema: Schema, columns: Sequence[Column]
) -> Iterator[tuple[pa.RecordBatch, dict[str, Values]]]:
    """Each batch as it was read, and the values of `columns` in it."""
    yield from TableParser(table, schema, columns).batches(table)


class TableParser:
    """Where some columns are in tables of one kind and header, and how each is read. Threads may share it."""

    def __init__(self, table: Table, schema: Schema, columns: Sequence[Column]) -> None:
        self._schema = schema
        # A file is written one way throughout, but the rows of a frame or a request have nothing in common.
        self._proves_notation = schema.format > 1 and not table.is_in_memory
        widened = with_fields(table, schema)
        self._adds_fields = widened is not table
        self.positions = column_positions(widened, schema)
        _require_columns(widened, schema, columns, self.positions)
        self._columns = columns if self._proves_notation else list(map(widened.with_parse_options, columns))

    def batches(self, table: Table) -> Iterator[tuple[pa.RecordBatch, dict[str, Values]]]:
        if self._adds_fields:
            table = with_fields(table, self._schema)
        settled = list(self._columns)
        n_rows_before = 0
        for batch, ahead in self._with_values_ahead(table, settled):
            cells_by_name = {name: batch.column(position) for name, position in self.positions.items()}
            parsed = {}
            for index, column in enumerate(settled):
                cells = cells_by_name[column.name] if column.name in self.positions else pa.nulls(len(batch))
                with locating_errors(table, column.name, n_rows_before, cells_by_name):
                    if self._proves_notation:
                        settled[index] = with_notation(table, column, cells)
                    read_as, values = ahead.get(column.name, (None, None))
                    if values is None or read_as != settled[index]:
                        values = parse_cells(cells, settled[index], self._schema.format)
                    parsed[column.name] = values
                if column.role in ("number", "time"):
                    _refuse_misfit(table, column, cells, np.asarray(parsed[column.name]), n_rows_before)
            yield batch, parsed
            n_rows_before += len(batch)

    def _with_values_ahead(
        self, table: Table, settled: Sequence[Column]
    ) -> Iterator[tuple[pa.RecordBatch, dict[str, tuple[Column, Values]]]]:
        """Each batch, and what the table's mapper made of it with the notations `settled` by then."""
        batches = filter(len, table.batches())
        if table.mapper is None:
            yield from ((batch, {}) for batch in batches)
            return

        def with_cells(batch: pa.RecordBatch) -> list[tuple[Column, pa.Array]]:
            present = (column for column in settled if column.name in self.positions)
            return [(column, batch.column(self.positions[column.name])) for column in present]

        tagged = ((batch, with_cells(batch)) for batch in batches)
        yield from table.mapper.map_tagged(
            _parse_columns, self._schema.format, tagged, n_bytes=_BYTES_TO_PARSE
        )


def _parse_columns(
    schema_format: int, columns: Sequence[tuple[Column, pa.Array]]
) -> dict[str, tuple[Column, Values]]:
    """One that fails is left to the table's parser, which knows its notation and where its bad cell is."""
    parsed = {}
    for column, cells in columns:
        with suppress(CellError, InputError):
            parsed[column.name] = (column, parse_cells(cells, column, schema_format))
    return parsed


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
        from autoctr.values.labels import LabelError, explain_label, is_total_row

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
        for join in schema.joins_of_rows:
            for key in join.columns:
                if key not in positions:
                    raise InputError(f"{table.title} has no column {key!r}, by which {join.title} is joined")
        used = set(positions.values())
        hint = likely_hint(column.name, [name for place, name in enumerate(table.names) if place not in used])
        raise InputError(f"{table.title} has no column {column.name!r}{hint}")


def with_proven_notation(column: Column, cells: pa.Array) -> Column:
    """The column with the decimal mark or the date order that these cells prove, if it had none.

    What is settled once stays so. A cell that proves the opposite is an error, and never changes another row.
    """
    if not column.holds_numbers and column.role != "time":
        return column
    text = plain(cells)
    if not isinstance(text, pa.StringArray):
        return column
    if column.role == "time":
        return with_proven_date_order(column, text)
    return with_proven_decimal_mark(column, text)


def is_ambiguous(column: Column, cells: pa.Array) -> bool:
    """Whether some cell has two readings, and the column does not say which is meant."""
    text = plain(cells)
    if not isinstance(text, pa.StringArray):
        return False
    if column.role == "time" and column.day_first is None and not column.time_format:
        return bool(date_orders(text)[2].any())
    if column.holds_numbers and column.decimal is None and matches(text, ",").any():
        fits = fits_decimal_mark(number_words(text))
        return bool((fits["."] & fits[","] & matches(text, ",")).any())
    return False


def stray_rows(cells: pa.Array, values: Array) -> Array:
    """The rows that gave no value, though their cells say something, such as `unknown`."""
    cells = plain(cells)
    is_missing = np.isnan(values)
    if np.count_nonzero(is_missing) == cells.null_count:
        return np.zeros(0, int)
    words = to_words(cells.filter(is_missing), (*MISSING_TIMES, *_NO_VALUE))
    return np.flatnonzero(is_missing)[matches(words, ".") & ~matches(words, _INFINITE)]


def first_misfit(cells: pa.Array, values: Array, *, needs_a_value: bool) -> int | None:
    """A stray's row, where strays are most of the cells, and so of another kind or notation.

    One word in many rows may still mean no value, unless the column `needs_a_value`.
    """
    rows = stray_rows(cells, values)
    n_values = np.count_nonzero(~np.isnan(values))
    if len(rows) <= n_values:
        return None
    words = to_text(cells.take(rows)).unique()
    are_figures = len(words) > 2 and matches(words, r"\d").all()
    are_many = len(words) >= max(_MANY_WORDS, len(np.unique(values)))
    is_misfit = are_many or (not n_values and (needs_a_value or are_figures))
    return int(rows[0]) if is_misfit else None


def describe_misfit(cells: pa.Array, row: int, column: Column) -> str:
    cell = to_text(cells[row : row + 1])[0].as_py()
    problem = (
        f"{cell!r} is not a {column.role}; correct it and the cells like it, "
        f"or search with --role {shlex.quote(f'{column.name}=category')}"
    )
    return f"{problem} or with its `time_format` in --schema" if column.role == "time" else problem
