"""A table whose rows hold parallel lists, seen with a row for each of their items."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr.tasks.task import Array
from autoctr.values.cells import is_list
from autoctr.values.lists import lengths_of
from autoctr.values.table import BATCH_ROWS, Table, TableView

_BATCH_BYTES = 1 << 26
_BYTES_OF_LIST_ITEM = 16


class UnnestedTable(TableView):
    """A row's other cells are repeated for each item. A row with no item gives none."""

    @abstractmethod
    def _lengths(self, batch: pa.RecordBatch) -> Array:
        """How many items each of the other table's rows has."""

    @abstractmethod
    def _items(self, batch: pa.RecordBatch, n_rows_before: int) -> tuple[Array, dict[str, pa.Array]]:
        """Those numbers, and the columns that have a cell for each item."""

    @property
    def is_one_batch(self) -> bool:
        return False

    @property
    def stored_types(self) -> Mapping[str, pa.DataType]:
        return {name: kind for name, kind in self._table.stored_types.items() if not pa.types.is_nested(kind)}

    def place_of(self, name: str, row: int) -> str:
        n_rows_before = 0
        for batch in self._source_batches():
            ends = np.cumsum(self._lengths(batch))
            if row <= ends[-1]:
                return self._table.place_of(name, n_rows_before + int(np.searchsorted(ends, row)) + 1)
            row -= ends[-1]
            n_rows_before += len(batch)
        return self.title

    def batches(self) -> Iterator[pa.RecordBatch]:
        n_rows_before = 0
        for batch in self._source_batches():
            lengths, items = self._items(batch, n_rows_before)
            repeated = {name: batch[name] for name in self.names if name not in items}
            ends = np.cumsum(lengths)
            # A long cell, such as a history, comes again with each item.
            step = int(np.clip(_BATCH_BYTES // (1 + sum(map(_most_bytes, repeated.values()))), 1, BATCH_ROWS))
            for start in range(0, ends[-1], step):
                rows = np.searchsorted(ends, np.arange(start, min(start + step, ends[-1])), "right")
                columns = [
                    items[name].slice(start, step) if name in items else repeated[name].take(rows)
                    for name in self.names
                ]
                yield pa.record_batch(columns, names=self.names)
            n_rows_before += len(batch)

    def _source_batches(self) -> Iterator[pa.RecordBatch]:
        return filter(len, self._table.batches())


def first_rows_of(table: Table, n_rows: int) -> pa.RecordBatch:
    """As `Table.head`, for a table that may have no rows."""
    if any(map(len, table.batches())):
        return table.head(n_rows)
    return pa.record_batch([pa.array([], pa.string())] * len(table.names), names=table.names)


def _most_bytes(cells: pa.Array) -> int:
    if is_list(cells):
        return _BYTES_OF_LIST_ITEM * int(lengths_of(cells).max())
    if pa.types.is_string(cells.type):
        return pc.max(pc.binary_length(cells)).as_py() or 0
    return int(cells.nbytes) // len(cells)
