"""A table of users, items or the like, with one row for each key."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from autoctr.errors import InputError
from autoctr.io.readers.join_keys import (
    advice_on_repeats,
    is_index,
    join_keys,
    quoted,
    require_matches,
    with_key,
)
from autoctr.io.readers.parsing import locating_errors
from autoctr.io.readers.table import Table, checked_names
from autoctr.schema import Join, name_key
from autoctr.tasks.task import Array
from autoctr.values.categories import needs_exact_keys
from autoctr.values.keys import MISSING_KEY
from autoctr.values.rounded_ids import refuse_rounded_ids
from autoctr.values.text import CellError, is_list, to_text

MAX_BYTES = 2_000_000_000
_EXACT_KEYS, _FOLDED_KEYS = "", "folded keys"
"""The names that the first column of a saved table may have."""


class RepeatedKeyError(InputError):
    """Two rows of a side table have one key."""


@dataclass(frozen=True, eq=False)
class SideTable:
    """A table that is held in memory, in the order of its keys."""

    join: Join
    keys: Array
    cells: pa.RecordBatch
    """All columns but the key, under the names that they have once joined."""
    exact: bool
    """Whether letter case and leading zeros tell its keys apart."""
    source: Table | None = None
    """The file that it was read from, which knows how it spells numbers. A model's own table has none."""
    rows: Array | None = None
    """Where each row is in that file."""

    @classmethod
    def read(cls, table: Table, asked: Join, events: Table) -> Self:
        """A column whose name is taken is named after its file, as `users.age`, or a frame's key."""
        content = whole(table)
        join = with_key(asked, content, events)
        if len(table.names) == len(join.columns):
            raise InputError(
                f"{table.title} has no column but {quoted(join.side_columns)}, so there is nothing to join"
            )
        exact = any(needs_exact_keys(content[name]) for name in join.side_columns)
        try:
            side = cls.of(table, content, join, exact=exact)
        except RepeatedKeyError as error:
            raise InputError(f"{error}{advice_on_repeats(join, content, events)}") from None
        require_matches(asked, join, content, events)
        del content
        pa.default_memory_pool().release_unused()  # Arrow would keep as much again throughout the search.
        taken = set(map(name_key, events.names))
        stem = "_".join(join.columns) if join.is_frame else join.title.partition(".")[0]
        names = [f"{stem}.{name}" if name_key(name) in taken else name for name in side.names]
        checked_names([*events.names, *names], f"the data, joined with {join.title},")
        return replace(side, cells=side.cells.rename_columns(names))

    @classmethod
    def of(cls, table: Table, content: pa.RecordBatch, join: Join, *, exact: bool) -> Self:
        """The table's `content` in the order of its keys. A row with no key is left out."""
        names = join.side_columns
        keys = checked_keys(table, names, [content[name] for name in names], exact=exact)
        rows = np.argsort(keys, kind="stable")[np.count_nonzero(keys == MISSING_KEY) :]
        if not len(rows):
            raise InputError(f"{table.title}: the key {quoted(names)} is missing in every row")
        repeats = np.flatnonzero(np.diff(keys[rows]) == 0)
        if len(repeats):
            first, second = rows[repeats[rows[repeats + 1].argmin()] :][:2]
            values = [to_text(content[name])[first].as_py() for name in names]
            raise RepeatedKeyError(
                f"{table.title} has {quoted(values)} as its {quoted(names)} in data rows {first + 1} and "
                f"{second + 1}; a side table needs one row for each key"
            )
        return cls(join, keys[rows], content.drop_columns(list(names)).take(rows), exact, table, rows)

    @property
    def names(self) -> list[str]:
        return self.cells.column_names

    @property
    def row_numbers(self) -> list[str]:
        """The columns that only count its file's rows."""
        if self.source is None:
            return []
        indexes = [name for name in self.names if is_index(name_in(self.source, name) or name)]
        return [name for name in indexes if to_text(self.cells[name]) == to_text(pa.array(self.rows))]

    def only(self, names: Sequence[str]) -> Self:
        """With these columns, and without its file."""
        cells = self.cells.select([name for name in self.names if name in names])
        return replace(self, cells=cells, source=None, rows=None)

    def places_of(self, keys: Array) -> pa.Array:
        """The row that has each of these keys, or null."""
        places = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return pa.array(places, mask=self.keys[places] != keys)

    def key_cells(self) -> pa.Array:
        """Each row's key as the file has it, where that is one column."""
        assert self.source is not None
        return whole(self.source)[self.join.side_columns[0]].take(self.rows)

    def place_of(self, name: str, place: int) -> str:
        """Where a user finds this column's cell of the row at that place."""
        if self.source is None or self.rows is None:
            return f"{self.join.title}, as the model carries it, column {name!r}"
        return self.source.place_of(name_in(self.source, name) or name, int(self.rows[place]) + 1)

    @contextmanager
    def locating_errors(self, name: str) -> Iterator[None]:
        try:
            yield
        except CellError as error:
            raise InputError(f"{self.place_of(name, error.row)}: {error.problem}") from None

    def save(self, path: Path) -> None:
        content = self.cells.add_column(0, _EXACT_KEYS if self.exact else _FOLDED_KEYS, pa.array(self.keys))
        with path.open("wb") as file, pa.ipc.new_file(file, content.schema) as writer:
            writer.write(content)

    @classmethod
    def load(cls, path: Path, join: Join) -> Self:
        with pa.memory_map(str(path)) as file:
            content = pa.ipc.open_file(file).get_batch(0)
        exact = content.column_names[0] == _EXACT_KEYS
        return cls(join, content.column(0).to_numpy(), content.remove_column(0), exact)


def whole(table: Table) -> pa.RecordBatch:
    """All rows of a table that is to be joined."""
    if not table.has_header:
        raise InputError(f"{table.title} has no header, so it cannot be joined; add one")
    n_rows = n_bytes = 0
    for batch in table.batches():
        n_rows += len(batch)
        n_bytes += batch.nbytes
        if n_bytes > MAX_BYTES:
            raise InputError(f"{table.title} is over the limit of 2 GB for a side table; join it beforehand")
    return table.head(n_rows)


def name_in(table: Table, name: str) -> str | None:
    """What a side table's file calls a joined column, which may have been named after that file."""
    names = {name_key(spelled): spelled for spelled in table.names}
    return names.get(name_key(name), names.get(name_key(name.partition(".")[2])))


def checked_keys(
    table: Table, names: Sequence[str], columns: Sequence[pa.Array], *, exact: bool, n_rows_before: int = 0
) -> Array:
    """The keys in these columns of the table."""
    for name, cells in zip(names, columns, strict=True):
        if is_list(cells):
            raise InputError(f"{table.title}: {name!r} holds lists, so it is no key to join on")
        if not exact:  # The tables of stored models are exact, and may have been joined on such ids.
            with locating_errors(table, name, n_rows_before):
                refuse_rounded_ids(cells, name, is_key=True)
    return join_keys(columns, exact=exact)
