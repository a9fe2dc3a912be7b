"""Adds the columns of side tables, such as users and items, to each batch of events as it passes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from autoctr.data.arrays import Array
from autoctr.data.readers.table import Table, checked_names
from autoctr.data.schema import Column, Join, Role, find_column, name_key
from autoctr.data.values.cells import is_list, to_keys, to_text
from autoctr.data.values.keys import MISSING_KEY
from autoctr.errors import InputError

MAX_BYTES = 2_000_000_000


@dataclass(frozen=True, eq=False)
class SideTable:
    """A table that is held in memory, in the order of its keys."""

    join: Join
    keys: Array
    cells: pa.RecordBatch
    """All columns but the key, under the names that they have once joined."""
    source: Table | None = None
    """The file that it was read from, which knows how it spells numbers. A model's own table has none."""

    @classmethod
    def read(cls, table: Table, join: Join, event_names: Sequence[str]) -> Self:
        """A column whose name is taken is named after its file, as `users.age`, or a frame's key."""
        join = _with_columns(join, table, event_names)
        keys, cells = _read_by_key(table, str(join.key))
        taken = set(map(name_key, event_names))
        stem = join.column if join.is_frame else join.title.partition(".")[0]
        names = [f"{stem}.{name}" if name_key(name) in taken else name for name in cells.column_names]
        checked_names([*event_names, *names], f"the data, joined with {join.title},")
        return cls(join, keys, cells.rename_columns(names), table)

    @property
    def names(self) -> list[str]:
        return self.cells.column_names

    def places_in(self, table: Table) -> list[int | None]:
        """Where a newer version of this table has each column."""
        found = {name_key(name): place for place, name in enumerate(table.names)}
        return [found.get(name_key(name), found.get(name_key(name.partition(".")[2]))) for name in self.names]

    def renewed(self, table: Table, file: str) -> Self:
        places = self.places_in(table)
        if None in places:
            lacking = self.names[places.index(None)]
            raise InputError(
                f"{table.title} has no column {lacking!r}, which the model had from {self.join.title}"
            )
        key = table.names[find_column(str(self.join.key), table.names, "key")]
        keys, cells = _read_by_key(table, key)
        cells = cells.select([table.names[place] for place in places if place is not None])
        return type(self)(self.join.replace(file=file), keys, cells.rename_columns(self.names), table)

    def only(self, names: Sequence[str]) -> Self:
        return replace(
            self, cells=self.cells.select([name for name in self.names if name in names]), source=None
        )

    def rows_for(self, cells: pa.Array) -> tuple[pa.RecordBatch, int]:
        """The row for each of these keys, with empty cells where there is none; and how many have none."""
        keys = to_keys(cells)
        places = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        is_unmatched = self.keys[places] != keys
        return self.cells.take(pa.array(places, mask=is_unmatched)), int(is_unmatched.sum())

    def save(self, path: Path) -> None:
        content = self.cells.add_column(0, "", pa.array(self.keys))
        with path.open("wb") as file, pa.ipc.new_file(file, content.schema) as writer:
            writer.write(content)

    @classmethod
    def load(cls, path: Path, join: Join) -> Self:
        with pa.memory_map(str(path)) as file:
            content = pa.ipc.open_file(file).get_batch(0)
        return cls(join, content.column(0).to_numpy(), content.remove_column(0))


class JoinedTable(Table):
    def __init__(self, table: Table, sides: Mapping[SideTable, int]) -> None:
        """`sides` has the place of each one's key among the columns so far."""
        self._table = table
        self._sides = sides
        self._side_of = {name: side for side in sides for name in side.names}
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
        return {name: role for table in self._sources for name, role in table.declared_roles.items()}

    @property
    def stored_types(self) -> Mapping[str, pa.DataType]:
        return {name: kind for table in self._sources for name, kind in table.stored_types.items()}

    def untyped_names(self) -> set[str]:
        return self._table.untyped_names()

    def with_parse_options(self, column: Column) -> Column:
        if column.name not in self._side_of:
            return self._table.with_parse_options(column)
        source = self._side_of[column.name].source
        return source.with_parse_options(column) if source else column

    def batches(self) -> Iterator[pa.RecordBatch]:
        n_rows = 0
        n_unmatched = dict.fromkeys(self._sides, 0)
        for batch in self._table.batches():
            columns = batch.columns
            for side, place in self._sides.items():
                if is_list(columns[place]):
                    raise InputError(
                        f"{self.title}: {side.join.column!r} holds lists, so it is no key to join on"
                    )
                added, n_lacking = side.rows_for(columns[place])
                columns += added.columns
                n_unmatched[side] += n_lacking
            n_rows += len(batch)
            yield pa.record_batch(columns, names=self.names)
        self.unmatched = {side: count / max(1, n_rows) for side, count in n_unmatched.items()}

    @property
    def _sources(self) -> list[Table]:
        """The events come last, so that a name which a side table has too stands for theirs."""
        return [*(side.source for side in self._sides if side.source), self._table]


def joined(table: Table, sides: Sequence[SideTable]) -> Table:
    """The table with those columns of the side tables that it lacks, wherever it has their key."""
    if not sides or not table.has_header:
        return table
    names = list(map(name_key, table.names))
    places = {}
    for side in sides:
        lacking = [name for name in side.names if name_key(name) not in names]
        if lacking and name_key(str(side.join.column)) in names:
            own = side if lacking == side.names else side.only(lacking)
            places[own] = names.index(name_key(str(side.join.column)))
            names += map(name_key, lacking)
    return JoinedTable(table, places) if places else table


def unmatched_shares(table: Table) -> dict[SideTable, float]:
    return table.unmatched if isinstance(table, JoinedTable) else {}


def describe_unmatched(join: Join, share: float) -> str:
    if not share:
        return f"Every row has a match in {join.title}, by {join.column!r}."
    size = f"{share:.1%}" if share >= 0.001 else "Under 0.1%"
    return f"{size} of the rows have no match in {join.title}, by {join.column!r}, and so lack its columns."


def _with_columns(join: Join, table: Table, event_names: Sequence[str]) -> Join:
    """The join with its two columns, as the tables spell them."""
    if not table.has_header:
        raise InputError(f"{table.title} has no header, so it cannot be joined; add one")
    wanted = join.column
    if wanted is None:
        shared = [name for name in table.names if name_key(name) in map(name_key, event_names)]
        if len(shared) != 1:
            found = f"the columns {', '.join(map(repr, shared))}" if shared else "no column"
            form = shared[0] if shared else "COLUMN=ITS_COLUMN"
            option = f'join={{"{form}": frame}}' if join.is_frame else f"--join {join.title}:{form}"
            raise InputError(f"{join.title} shares {found} with the data; name the key: {option}")
        [wanted] = shared
    on = event_names[find_column(wanted, event_names, "column to join on")]
    key = table.names[find_column(join.key or on, table.names, f"in {join.title}, the key")]
    if len(table.names) == 1:
        raise InputError(f"{table.title} has no column but {key!r}, so there is nothing to join")
    return join.replace(column=on, key=key)


def _read_by_key(table: Table, key: str) -> tuple[Array, pa.RecordBatch]:
    n_rows = n_bytes = 0
    for batch in table.batches():
        n_rows += len(batch)
        n_bytes += batch.nbytes
        if n_bytes > MAX_BYTES:
            raise InputError(f"{table.title} is over the limit of 2 GB for a side table; join it beforehand")
    cells = table.head(n_rows)
    if is_list(cells[key]):
        raise InputError(f"{table.title}: {key!r} holds lists, so it is no key to join on")
    keys = to_keys(cells[key])
    order = np.argsort(keys, kind="stable")[np.count_nonzero(keys == MISSING_KEY) :]
    if not len(order):
        raise InputError(f"{table.title}: the key {key!r} is missing in every row")
    repeats = np.flatnonzero(np.diff(keys[order]) == 0)
    if len(repeats):
        first, second = order[repeats[order[repeats + 1].argmin()] :][:2]
        value = to_text(cells[key])[first].as_py()
        raise InputError(
            f"{table.title} has {value!r} as its {key!r} in data rows {first + 1} and {second + 1}; "
            "a side table needs one row for each key"
        )
    cells = cells.drop_columns([key]).take(order)
    pa.default_memory_pool().release_unused()  # Arrow would keep as much again for the rest of the search.
    return keys[order], cells
