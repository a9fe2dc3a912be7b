"""Adds the columns of side tables, such as users and items, to each batch of events as it passes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np
import pyarrow as pa

from autoctr.io.readers.join_keys import join_keys, quoted
from autoctr.io.readers.parsing import locating_errors, with_notation
from autoctr.io.readers.side_table import SideTable, checked_keys, name_in
from autoctr.io.readers.table import Table, concatenated
from autoctr.schema import Column, Join, Role, Schema, name_key
from autoctr.tasks.task import Array
from autoctr.values.categories import to_keys
from autoctr.values.cells import parse_cells
from autoctr.values.keys import MISSING_KEY

Trait = TypeVar("Trait")
NO_SCHEMA = Schema()


class JoinedTable(Table):
    """Where the events have a side table's column too, a row with no value of its own gets that table's."""

    def __init__(self, table: Table, sides: Sequence[SideTable], schema: Schema) -> None:
        """Those side tables are joined whose key the events have, or an earlier one brings."""
        self._table = table
        self._schema = schema
        self._places = {name_key(name): place for place, name in enumerate(table.names)}
        self._side_of: dict[str, SideTable] = {}
        """For each column that the events lack."""
        self.sides: list[SideTable] = []
        for side in sides:
            if side.names and all(name_key(name) in self._places for name in side.join.columns):
                self.sides.append(side)
                for name in side.names:
                    if name_key(name) not in self._places:
                        self._places[name_key(name)] = len(self._places)
                        self._side_of[name] = side
        self.title = table.title
        self.parse_options = table.parse_options
        self.omits_empty_columns = table.omits_empty_columns
        self.likely_decimal = table.likely_decimal
        self.is_in_memory = table.is_in_memory
        self.unmatched: dict[SideTable, float] = {}
        """Each side table's share of the rows that have no match in it, once all have been read."""

    @property
    def names(self) -> list[str]:
        return [*self._table.names, *self._side_of]

    @property
    def digest(self) -> str:
        return self._table.digest

    @property
    def declared_roles(self) -> Mapping[str, Role]:
        roles = self._of_side_files(lambda table: table.declared_roles)
        roles |= {name: "ignored" for side in self.sides for name in side.row_numbers}
        return {**roles, **self._table.declared_roles}

    @property
    def stored_types(self) -> Mapping[str, pa.DataType]:
        """A value from a side table need not fit the type of the gap that it fills."""
        filled = {name_key(name) for side in self.sides for name in side.names}
        kept = {name: kind for name, kind in self._table.stored_types.items() if name_key(name) not in filled}
        return {**self._of_side_files(lambda table: table.stored_types), **kept}

    def untyped_names(self) -> set[str]:
        return self._table.untyped_names()

    def with_parse_options(self, column: Column) -> Column:
        if column.name not in self._side_of:
            return self._table.with_parse_options(column)
        source = self._side_of[column.name].source
        return source.with_parse_options(column) if source else column

    def is_passed_in_memory(self, name: str) -> bool:
        return name not in self._side_of and self._table.is_passed_in_memory(name)

    def place_of(self, name: str, row: int) -> str:
        side = self._side_of.get(name)
        index = row - 1
        for batch in self.batches() if side else ():
            if side and index < len(batch):
                keys = join_keys(self._key_cells(side, batch.slice(index, 1).columns), exact=side.exact)
                return side.place_of(name, side.places_of(keys)[0].as_py() or 0)
            index -= len(batch)
        return self._table.place_of(name, row)

    def batches(self) -> Iterator[pa.RecordBatch]:
        n_rows = 0
        n_unmatched = dict.fromkeys(self.sides, 0)
        for batch in self._table.batches():
            columns = batch.columns
            for side in self.sides:
                key_cells = self._key_cells(side, columns)
                keys = checked_keys(
                    self, side.join.columns, key_cells, exact=side.exact, n_rows_before=n_rows
                )
                places = side.places_of(keys)
                n_unmatched[side] += places.null_count
                for name, cells in zip(side.names, side.cells.take(places).columns, strict=True):
                    if name in self._side_of:
                        columns.append(cells)
                    else:
                        place = self._places[name_key(name)]
                        columns[place] = self._filled(name, columns[place], cells, n_rows)
            n_rows += len(batch)
            yield pa.record_batch(columns, names=self.names)
        self.unmatched = {side: n_unmatched[side] / max(1, n_rows) for side in self._side_of.values()}

    def _key_cells(self, side: SideTable, columns: Sequence[pa.Array]) -> list[pa.Array]:
        return [columns[self._places[name_key(name)]] for name in side.join.columns]

    def _filled(self, name: str, given: pa.Array, carried: pa.Array, n_rows_before: int) -> pa.Array:
        is_gap = are_blank(given) & ~are_blank(carried)
        if not is_gap.any():
            return given
        for column in self._schema.columns:
            if column.name == name:
                carried = typed(carried, column, self._schema.format)
                with locating_errors(self._table, name, n_rows_before):
                    given = typed(given, with_notation(self._table, column, given), self._schema.format)
        return concatenated([given, carried]).take(np.arange(len(given)) + len(given) * is_gap)

    def _of_side_files(self, traits: Callable[[Table], Mapping[str, Trait]]) -> dict[str, Trait]:
        """What the side tables' files say of their columns, by the names that those have once joined."""
        found = {}
        for name, side in self._side_of.items():
            if side.source and (spelled := name_in(side.source, name)) in traits(side.source):
                found[name] = traits(side.source)[str(spelled)]
        return found


def joined(table: Table, sides: Sequence[SideTable], schema: Schema = NO_SCHEMA) -> Table:
    """The table with the side tables' columns. `schema` tells how those that it has too are read."""
    if not sides or not table.has_header:
        return table
    result = JoinedTable(table, sides, schema)
    is_joined = isinstance(table, JoinedTable) and table.sides == result.sides
    return result if result.sides and not is_joined else table


def are_blank(cells: pa.Array) -> Array:
    """An empty list is a value."""
    if pa.types.is_nested(cells.type):
        return cells.is_null().to_numpy(zero_copy_only=False)
    return to_keys(cells) == MISSING_KEY


def typed(cells: pa.Array, column: Column, schema_format: int) -> pa.Array:
    """Numbers and times as such, so that they can stand beside those of a file that writes them otherwise."""
    if column.role not in ("number", "time"):
        return cells
    values = np.asarray(parse_cells(cells, column, schema_format))
    if column.role == "number" and not column.duration_unit:
        return pa.array(values, from_pandas=True)
    microseconds = pa.array(np.round(values * 1e6), from_pandas=True).cast(pa.int64(), safe=False)
    return microseconds.cast(pa.timestamp("us") if column.role == "time" else pa.duration("us"))


def unmatched_shares(table: Table) -> dict[SideTable, float]:
    return table.unmatched if isinstance(table, JoinedTable) else {}


def describe_unmatched(join: Join, share: float) -> str:
    where = f"in {join.title}, by {quoted(join.columns)}"
    if not share:
        return f"Every row has a match {where}."
    size = f"{share:.1%}" if share >= 0.001 else "Under 0.1%"
    return f"{size} of the rows have no match {where}, and so lack its columns."
