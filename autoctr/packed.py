"""Arrays that are kept in less room than they take, and are unpacked as their rows are read.

A slice or a column of one stays packed. Row numbers, a mask and `np.asarray` give a plain array.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, Self, TypeVar

import numpy as np

from autoctr.tasks.task import Array


class Packed(ABC):
    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _between(self, start: int, stop: int) -> "Stored": ...

    @abstractmethod
    def _unpacked(self, rows: Array | slice) -> Array:
        """These row numbers, or the slice of them all."""

    def _column(self, place: int) -> "Stored":
        raise IndexError("it has no columns")

    def __getitem__(self, rows: Array | slice | tuple[slice, int]) -> "Stored":
        if isinstance(rows, tuple):
            return self._column(rows[1])[rows[0]]
        if not isinstance(rows, slice):
            return self.take(rows)
        start, stop, step = rows.indices(len(self))
        return (
            self._between(start, max(start, stop)) if step == 1 else self.take(np.arange(start, stop, step))
        )

    def take(self, rows: Array, axis: int = 0) -> Array:
        assert axis == 0
        rows = np.asarray(rows)
        return self._unpacked(np.flatnonzero(rows) if rows.dtype == bool else rows)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self._unpacked(slice(None)), dtype)

    @property
    def nbytes(self) -> int:
        """Once it is unpacked."""
        return len(self) * np.asarray(self[:1]).nbytes


Stored = Array | Packed
Part_co = TypeVar("Part_co", bound=Stored, covariant=True)


@dataclass(frozen=True, eq=False)
class Narrowed(Packed):
    """Ids in the fewest bytes that hold them. They are read as int32."""

    ids: Array

    @classmethod
    def of(cls, ids: Array) -> Self:
        return cls(ids.astype(np.min_scalar_type(int(ids.max(initial=0)))))

    def __len__(self) -> int:
        return len(self.ids)

    def _between(self, start: int, stop: int) -> Stored:
        return Narrowed(self.ids[start:stop])

    def _unpacked(self, rows: Array | slice) -> Array:
        return self.ids[rows].astype(np.int32)


@dataclass(frozen=True, eq=False)
class Coded(Packed):
    """Each row is the line of a table that its code names."""

    codes: Stored
    table: Array
    own: Mapping[int, Stored] = field(default_factory=dict)
    """The columns that do not follow from the code."""

    def __len__(self) -> int:
        return len(self.codes)

    def _between(self, start: int, stop: int) -> Stored:
        own = {place: column[start:stop] for place, column in self.own.items()}
        return Coded(self.codes[start:stop], self.table, own)

    def _unpacked(self, rows: Array | slice) -> Array:
        lines = self.table.take(np.asarray(self.codes[rows]), axis=0)
        for place, column in self.own.items():
            lines[:, place] = column[rows]
        return lines

    def _column(self, place: int) -> Stored:
        return self.own[place] if place in self.own else Coded(self.codes, self.table[:, place].copy())


@dataclass(frozen=True, eq=False)
class Spliced(Packed, Generic[Part_co]):
    """The rows of several arrays, one after another."""

    parts: tuple[Part_co, ...]

    def __len__(self) -> int:
        return int(self._starts[-1])

    @cached_property
    def _starts(self) -> Array:
        return np.cumsum([0, *map(len, self.parts)])

    def _between(self, start: int, stop: int) -> Stored:
        cuts = zip(self.parts, self._starts.tolist(), strict=False)
        parts = [part[max(0, start - first) : max(0, stop - first)] for part, first in cuts]
        filled = [part for part in parts if len(part)] or parts[:1]
        return filled[0] if len(filled) == 1 else Spliced(tuple(filled))

    def _unpacked(self, rows: Array | slice) -> Array:
        if isinstance(rows, slice):
            return np.concatenate(list(map(np.asarray, self.parts)))
        rows = np.where(rows < 0, rows.astype(np.intp) + len(self), rows)
        owners = self._starts[1:-1].searchsorted(rows, side="right")
        none = np.asarray(self.parts[0][:0])
        lines = np.empty((len(rows), *none.shape[1:]), none.dtype)
        for owner, part in enumerate(self.parts):
            places = np.flatnonzero(owners == owner)
            lines[places] = part[rows[places] - self._starts[owner]]
        return lines

    def _column(self, place: int) -> Stored:
        return Spliced(tuple(part[:, place] for part in self.parts))
