"""Typed columns on disk: appended to as batches are read, and then loaded one at a time."""

import shutil
from pathlib import Path

import numpy as np

from autoctr.rows import Ragged
from autoctr.schema import Column
from autoctr.tasks.task import Array
from autoctr.values.keys import scramble
from autoctr.values.parsing import Values


class Spool:
    def __init__(self, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        self.folder = folder
        self.n_rows = 0
        self.order: Array | None = None
        """The order in which rows are loaded, if not that in which they were read."""
        self._files: dict[tuple[str, str], tuple[Path, np.dtype[np.generic]]] = {}

    def append(self, batch: dict[str, Values]) -> None:
        for name, values in batch.items():
            if isinstance(values, Ragged):
                self._append(name, "values", values.values)
                values = values.lengths
            self._append(name, "rows", values)
        self.n_rows += len(values)

    def reorder(self, rows: Array) -> None:
        """From now on, load these of the present rows, in this order."""
        order = rows if self.order is None else self.order[rows]
        is_as_read = len(order) == self.n_rows and (np.diff(order) == 1).all()
        self.order = None if is_as_read else order.astype(np.min_scalar_type(self.n_rows))

    def load(self, column: Column) -> Values:
        if not column.holds_lists:
            return self.array(column)
        lists = Ragged.from_lengths(
            *(np.fromfile(*self._files[column.name, part]) for part in ("rows", "values"))
        )
        return lists if self.order is None else lists[self.order]

    def array(self, column: Column) -> Array:
        values = np.fromfile(*self._files[column.name, "rows"])
        return values if self.order is None else values[self.order]

    def sampled_rows(self, size: int) -> Array:
        """Up to this many rows, drawn at random, in their order."""
        n_rows = self.n_rows if self.order is None else len(self.order)
        return np.sort(np.random.default_rng(0).choice(n_rows, min(size, n_rows), replace=False))

    def take(self, column: Column, rows: Array) -> Array:
        """Some rows of a column, without loading the others. A list gives one key for all its values."""
        if column.holds_lists:
            lists = self.load(column)[rows]
            assert isinstance(lists, Ragged)
            return lists.sums(scramble(lists.values))
        values = np.memmap(*self._files[column.name, "rows"], mode="r")
        return np.asarray(values[rows if self.order is None else self.order[rows]])

    def _append(self, name: str, part: str, array: Array) -> None:
        path, _ = self._files.setdefault((name, part), (self.folder / str(len(self._files)), array.dtype))
        with path.open("ab") as file:
            file.write(np.ascontiguousarray(array).data)
