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
    def fit(cls, keys: Array, max_size: int | None = None) -> Self:
        codes, distinct = pd.factorize(keys)
        counts = np.bincount(codes, minlength=len(distinct))
        # Ties keep their order of appearance, so ids do not depend on how values are spelled.
        order = np.argsort(-counts, kind="stable")[:max_size]
        return cls(distinct[order], counts[order])

    def __len__(self) -> int:
        return len(self.keys)

    def lookup(self, keys: Array) -> Array:
        return (self._index.get_indexer(keys) + 1).astype(np.int32)

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.keys)
