"""The values of one field that training rows held, most frequent first."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from autoctr.jit import kernel
from autoctr.rows import UNKNOWN_ID
from autoctr.tasks.task import Array


@dataclass(frozen=True)
class Vocabulary:
    keys: Array
    """The key of id 1, id 2 and so on. Id 0 stands for every other key."""
    counts: Array

    @classmethod
    def fit(cls, keys: Array, counts: Array | None = None) -> Self:
        """Each key occurs once, or as often as `counts` says."""
        codes, distinct = pd.factorize(keys)
        totals = np.bincount(codes, counts, len(distinct)).round().astype(np.int64)
        # Ties keep their order of appearance, so ids do not depend on how values are spelled.
        order = np.argsort(-totals, kind="stable")
        return cls(distinct[order], totals[order])

    def __len__(self) -> int:
        return len(self.keys)

    def __add__(self, other: Self) -> Self:
        return self.fit(np.concatenate([self.keys, other.keys]), np.concatenate([self.counts, other.counts]))

    def head(self, size: int) -> Self:
        return type(self)(self.keys[:size], self.counts[:size])

    def lookup(self, keys: Array) -> Array:
        return _find(self._slots, self._keys_by_id, np.require(keys, np.uint64, ["C", "W"]))

    def keys_of(self, ids: Array) -> Array:
        """All unseen values have one key."""
        return self._keys_by_id.take(ids)

    @cached_property
    def _slots(self) -> Array:
        """A hash table of ids. pandas has one too, but spends longer on each call than we do on 100 rows."""
        return slots_for(self._keys_by_id, len(self))

    @cached_property
    def _keys_by_id(self) -> Array:
        return np.concatenate([[~np.uint64(0)], self.keys.astype(np.uint64, copy=False)])


def slots_for(keys_by_id: Array, capacity: int) -> Array:
    """A hash table of these ids, with room for `capacity` in all."""
    return _fill(np.zeros(2 << capacity.bit_length(), np.int32), keys_by_id)


@kernel(nogil=True, inline="always")
def slot_of(slots: Array, keys_by_id: Array, key: np.uint64) -> np.uint64:
    """Where the key's id is, or the free slot where it would be."""
    mask = np.uint64(len(slots) - 1)
    slot = (key * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)) & mask
    while slots[slot] != UNKNOWN_ID and keys_by_id[slots[slot]] != key:
        slot = (slot + np.uint64(1)) & mask
    return slot


@kernel(nogil=True)
def _fill(slots: Array, keys_by_id: Array) -> Array:
    for value in range(UNKNOWN_ID + 1, len(keys_by_id)):
        slots[slot_of(slots, keys_by_id, keys_by_id[value])] = value
    return slots


@kernel(nogil=True)
def _find(slots: Array, keys_by_id: Array, keys: Array) -> Array:
    ids = np.empty(len(keys), np.int32)
    for row, key in enumerate(keys):
        ids[row] = slots[slot_of(slots, keys_by_id, key)]
    return ids
