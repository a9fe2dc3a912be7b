"""Finds the categories that fix a column's value, as an item fixes its price, or a campaign its start."""

from functools import cached_property

import numpy as np
import pandas as pd

from autoctr.dataset.spool import Spool
from autoctr.schema import Column
from autoctr.tasks.task import Array
from autoctr.values.keys import MISSING_KEY

_KEY_ROLES = ("category", "group", "ignored")
_MAX_ROWS = 100_000
_MAX_CELLS = 4_000_000
_N_PAIRS = 300
_MIN_PAIRS = 20
_MIN_AGREEMENT = 0.98


class Determinants:
    """Judges by pairs of sampled rows that share a category's value."""

    def __init__(self, columns: list[Column], spool: Spool) -> None:
        self._columns = [column for column in columns if column.role in (*_KEY_ROLES, "number", "time")]
        self._spool = spool

    def of(self, column: Column) -> list[Column]:
        """The categories that fix the column, those with the fewest values first."""
        return self._by_name.get(column.name, [])

    @cached_property
    def _by_name(self) -> dict[str, list[Column]]:
        rows = self._spool.sampled_rows(min(_MAX_ROWS, _MAX_CELLS // len(self._columns)))
        cells = np.stack([self._spool.take(column, rows).view(np.uint64) for column in self._columns], axis=1)
        keys = {
            column: cells[:, place] for place, column in enumerate(self._columns) if column.role in _KEY_ROLES
        }
        found: dict[str, list[Column]] = {}
        for key in sorted(keys, key=lambda key: len(pd.unique(keys[key]))):
            firsts, seconds = (cells[own] for own in _pairs_sharing(keys[key]))
            if len(firsts) < _MIN_PAIRS:
                continue
            is_fixed = (firsts == seconds).mean(axis=0) >= _MIN_AGREEMENT
            varies = (firsts[1:] == firsts[:-1]).mean(axis=0) < _MIN_AGREEMENT
            for place in np.flatnonzero(is_fixed & varies):
                if self._columns[place] != key:
                    found.setdefault(self._columns[place].name, []).append(key)
        return found


def first_rows(keys: Array) -> Array:
    """For each row, the first row that has its key."""
    codes = pd.factorize(keys)[0]
    # Codes are given in the order in which values appear, so each new one is the highest so far.
    return np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))[codes]


def _pairs_sharing(keys: Array) -> tuple[Array, Array]:
    firsts = first_rows(keys)
    later = np.flatnonzero((firsts != np.arange(len(keys))) & (keys != MISSING_KEY))
    later = np.random.default_rng(0).permutation(later)[:_N_PAIRS]
    return firsts[later], later
