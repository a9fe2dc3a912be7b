"""A table whose rows hold parallel lists, seen with a row for each of their items."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr.errors import InputError
from autoctr.values.cells import is_list
from autoctr.values.table import Table, TableView


class UnnestedTable(TableView):
    """A row's other cells are repeated for each item."""

    def __init__(self, table: Table, lists: list[str]) -> None:
        super().__init__(table)
        self._lists = lists

    @property
    def names(self) -> list[str]:
        return self._table.names

    @property
    def stored_types(self) -> Mapping[str, pa.DataType]:
        return {name: kind for name, kind in self._table.stored_types.items() if name not in self._lists}

    def batches(self) -> Iterator[pa.RecordBatch]:
        n_rows_before = 0
        for batch in self._table.batches():
            lengths, *others = (
                pc.list_value_length(batch[name]).fill_null(0).to_numpy() for name in self._lists
            )
            for name, other in zip(self._lists[1:], others, strict=True):
                if (other != lengths).any():
                    row = int(np.argmax(other != lengths))
                    raise InputError(
                        f"{self._table.place_of(name, n_rows_before + row + 1)}: this list has {other[row]} "
                        f"items, and that of {self._lists[0]!r} has {lengths[row]}"
                    )
            rows = np.repeat(np.arange(len(batch)), lengths)
            columns = [
                batch[name].flatten() if name in self._lists else batch[name].take(rows)
                for name in self.names
            ]
            yield pa.record_batch(columns, names=self.names)
            n_rows_before += len(batch)


def unnested(table: Table) -> Table:
    head = table.head(1)
    lists = [name for name in table.names if is_list(head[name])]
    return UnnestedTable(table, lists) if lists else table
