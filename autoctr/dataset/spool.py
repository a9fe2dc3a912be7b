"""Typed columns on disk: appended to as batches are read, and then loaded one at a time."""

import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from autoctr.rows import Ragged, cross_keys, row_keys
from autoctr.schema import Column
from autoctr.tasks.task import Array
from autoctr.values.parsing import Values
from autoctr.values.texts import Texts

_CODE = np.dtype(np.uint16)
_BITS = np.dtype(np.uint64)


class _ArrayFile:
    """A growing array. While it has few distinct values, the file holds a short code for each."""

    def __init__(self, path: Path, dtype: np.dtype[np.generic]) -> None:
        self.path = path
        self._dtype = dtype
        self._distinct: Array | None = np.zeros(0, _BITS) if dtype.itemsize == _BITS.itemsize else None
        self._longest = 0
        self.size = 0

    def append(self, array: Array) -> None:
        array = np.ascontiguousarray(array)
        self.size += len(array)
        if self._distinct is not None:
            self._longest = max(self._longest, len(array))
            codes, distinct = pd.factorize(np.concatenate([self._distinct, array.view(_BITS)]))
            # Coding a batch takes as long as its rows and the distinct values together.
            if len(distinct) <= min(self._longest, np.iinfo(_CODE).max):
                array, self._distinct = codes[len(self._distinct) :].astype(_CODE), distinct
            else:
                if self.path.exists():
                    self.path.write_bytes(self.read(None).data)
                self._distinct = None
        with self.path.open("ab") as file:
            file.write(array.data)

    def read(self, rows: Array | None) -> Array:
        """These of its values, or all."""
        dtype = self._dtype if self._distinct is None else _CODE
        if rows is None or not len(rows):
            stored = np.fromfile(self.path, dtype, -1 if rows is None else 0)
        else:
            stored = np.asarray(np.memmap(self.path, dtype, "r")[rows])
        return stored if self._distinct is None else self._distinct.view(self._dtype)[stored]


class Spool:
    def __init__(self, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        self.folder = folder
        self.n_rows = 0
        self.order: Array | None = None
        """The order in which rows are loaded, if not that in which they were read."""
        self._files: dict[tuple[str, str], _ArrayFile] = {}
        self._distinct_texts: dict[str, dict[str, int]] = {}
        self._released: dict[str, Callable[[], Array]] = {}

    def __len__(self) -> int:
        return self.n_rows if self.order is None else len(self.order)

    def append(self, batch: dict[str, Values]) -> None:
        for name, values in batch.items():
            if isinstance(values, Texts):
                self._append(name, "codes", values.codes_in(self._distinct_texts.setdefault(name, {})))
            if isinstance(values, Ragged):
                self._append(name, "values", values.values)
                values = values.lengths
            self._append(name, "rows", values)
        self.n_rows += len(values)

    def reorder(self, rows: Array) -> None:
        """From now on, load these of the present rows, in this order."""
        assert not self._released
        order = rows if self.order is None else self.order[rows]
        is_as_read = len(order) == self.n_rows and (np.diff(order) == 1).all()
        self.order = None if is_as_read else order.astype(np.min_scalar_type(self.n_rows))

    def release(self, category: Column, keys: Callable[[], Array]) -> None:
        """Free the disk that a category takes, once something else gives its `keys` in the present order."""
        self._released[category.name] = keys
        self._files[category.name, "rows"].path.unlink()

    def n_values(self, column: Column) -> int:
        """Of a list, all values count."""
        return self._files[column.name, "values" if column.holds_lists else "rows"].size

    def load(self, column: Column) -> Values:
        if column.role == "text":
            return self._texts(column)
        if not column.holds_lists:
            return self.array(column)
        lists = Ragged.from_lengths(
            *(self._files[column.name, part].read(None) for part in ("rows", "values"))
        )
        return lists if self.order is None else lists[self.order]

    def array(self, column: Column, part: str = "rows") -> Array:
        if keys := self._released.get(column.name):
            return keys()
        return self._files[column.name, part].read(self.order)

    def keys(self, column: Column) -> Array:
        return row_keys(self.load(column))

    def joint_keys(self, columns: Iterable[Column]) -> Array:
        """One key for each row, which rows share if they agree in all of these columns."""
        keys = np.zeros(len(self), np.uint64)
        for column in columns:
            keys = cross_keys([keys, self.keys(column)])
        return keys

    def sampled_rows(self, size: int) -> Array:
        """Up to this many rows, drawn at random, in their order."""
        return np.sort(np.random.default_rng(0).choice(len(self), min(size, len(self)), replace=False))

    def take(self, column: Column, rows: Array) -> Array:
        """Some rows of a column, without loading the others. A list gives one key for all its values."""
        if column.holds_lists or column.name in self._released:
            return row_keys(self.load(column)[rows])
        return self._files[column.name, "rows"].read(rows if self.order is None else self.order[rows])

    def _texts(self, column: Column) -> Texts:
        return Texts.of(self.array(column), self.array(column, "codes"), [*self._distinct_texts[column.name]])

    def _append(self, name: str, part: str, array: Array) -> None:
        if (name, part) not in self._files:
            self._files[name, part] = _ArrayFile(self.folder / str(len(self._files)), array.dtype)
        self._files[name, part].append(array)
