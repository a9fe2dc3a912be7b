"""The values of one field that training rows held, most frequent first."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from autoctr.data.arrays import Array


@dataclass(frozen=True)
class Vocabulary:
    keys: Array
    """The key of id 1, id 2 and so on. Id 0 stands for every other key."""
    counts: Array

    @classmethod
    def fit(cls, keys: Array, counts: Array | None = None) -> Self:
        """Each key occurs once, or as often as `counts` says."""
        codes, distinct = pd.factorize(keys)
        totals = np.bincount(codes, counts, len(distinct)).astype(np.int64)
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
        return (self._index.get_indexer(keys) + 1).astype(np.int32)

    def keys_of(self, ids: Array) -> Array:
        """All unseen values have one key."""
        return self._keys_by_id.take(ids)

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.keys)

    @cached_property
    def _keys_by_id(self) -> Array:
        return np.concatenate([np.ones(1, np.uint64) * np.iinfo(np.uint64).max, self.keys])
