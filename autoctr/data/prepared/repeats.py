"""Warns of held-out rows that repeat training rows."""

import numpy as np
import pandas as pd

from autoctr.data.arrays import Array, Ragged
from autoctr.data.readers.parsing import Values
from autoctr.data.values.keys import scramble

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class RepeatedRows:
    """Counts held-out rows that equal a training row, beyond those that would by chance."""

    def __init__(self, labels: Array) -> None:
        self._hashes = labels.astype(np.uint64)
        self._by_chance = self._hashes.copy()
        self._n_columns = 0

    def add_column(self, values: Values) -> None:
        if isinstance(values, Ragged):
            values = values.sums(scramble(values.values))
        keys = values.view(np.uint64) if values.dtype == np.uint64 else scramble(values.view(np.uint64))
        self._n_columns += 1
        # Each column is turned by its own distance, so that the rows of `_by_chance` never happened.
        turned = np.roll(keys, int(len(keys) * (self._n_columns * 0.618034 % 1)))
        for hashes, column in ((self._hashes, keys), (self._by_chance, turned)):
            hashes *= _MULTIPLIER
            hashes += column

    def warning(self, n_train: int) -> str | None:
        n_repeated, n_by_chance = (
            _count_repeated(hashes, n_train) for hashes in (self._hashes, self._by_chance)
        )
        n_held_out = len(self._hashes) - n_train
        if n_repeated <= 2 * n_by_chance + max(2, 0.002 * n_held_out):
            return None
        return (
            f"{n_repeated:,} of the {n_held_out:,} validation and test rows are repeated from the "
            "training rows. If such duplicates are the same events, the scores are too good."
        )


def _count_repeated(hashes: Array, n_train: int) -> int:
    codes, held_out = pd.factorize(hashes[n_train:])
    is_repeated = np.zeros(len(held_out) + 1, bool)
    is_repeated[pd.Index(held_out).get_indexer(hashes[:n_train])] = True
    return int(is_repeated[codes].sum())
