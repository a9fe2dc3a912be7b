"""Some of a table's rows."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from autoctr.tasks.task import Array
from autoctr.values.table import Table, TableView


class FilteredTable(TableView):
    """An error gives a row's place in the whole table."""

    def __init__(self, table: Table, is_kept: Array) -> None:
        super().__init__(table)
        self._is_kept = is_kept

    @property
    def names(self) -> list[str]:
        return self._table.names

    def batches(self) -> Iterator[pa.RecordBatch]:
        start = 0
        for batch in self._table.batches():
            yield batch.filter(self._is_kept[start : start + len(batch)])
            start += len(batch)

    def place_of(self, name: str, row: int) -> str:
        return self._table.place_of(name, int(np.flatnonzero(self._is_kept)[row - 1]) + 1)
