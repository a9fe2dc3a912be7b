"""Counts and click rates of values, as model inputs that never hold a row's own label."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numba import njit

from autoctr.data.arrays import UNKNOWN_ID, Array

N_FOLDS = 10
_PRIOR_ROWS = 10.0
"""A value's rate is pulled towards the overall rate as if by this many more rows."""


def count_signal(counts: Array) -> Array:
    return np.log1p(np.maximum(counts, 0)) / 4


@dataclass(frozen=True)
class Outcomes:
    """The training rows' labels. A rate signal is a value's smoothed log-odds, less the overall log-odds."""

    labels: Array
    weights: Array | None
    seed: int

    def rates(self, ids: Array) -> tuple[Array, Array]:
        """The signal of each id from all rows, and of each row from the other folds alone.

        Both are zero where clicked rows have the lower out-of-fold rates. If a value's clicks are fixed by
        design, as with one sampled negative for each positive, the other folds hold fewer clicks exactly
        when this row has one. That is a leak in reverse, which no new row has.
        """
        weights = np.ones(0, np.float32) if self.weights is None else self.weights
        n_ids = ids.max() + 1
        # One more fold has no rows, so that its "other folds" are all of them. A huge table gets single
        # precision, which counts exactly to 16 million rows of one value in one fold.
        tallies = np.zeros((n_ids, N_FOLDS + 1, 2), np.float64 if n_ids < 1 << 20 else np.float32)
        by_id, by_row, separation = _rates(ids, tallies, self.labels, weights, self._folds)
        if separation <= 0:
            by_id[:] = by_row[:] = 0
        return by_id, by_row

    @cached_property
    def _folds(self) -> Array:
        return np.random.default_rng([self.seed, N_FOLDS]).integers(
            N_FOLDS, size=len(self.labels), dtype=np.int8
        )


@njit(cache=True, nogil=True)
def _signal(others: float, clicks: float, prior: float) -> float:
    return np.log((1 + clicks / (_PRIOR_ROWS * prior)) / (1 + others / (_PRIOR_ROWS * (1 - prior))))


@njit(cache=True, nogil=True)
def _rates(
    ids: Array, tallies: Array, labels: Array, weights: Array, folds: Array
) -> tuple[Array, Array, float]:
    """Also returns by how much clicked rows' signals exceed the others' on average."""
    overall = np.zeros((N_FOLDS + 1, 2))
    for row, value in enumerate(ids):
        weight = weights[row] if len(weights) else 1.0
        tallies[value, folds[row], labels[row]] += weight
        overall[folds[row], labels[row]] += weight
    rest = overall.sum(axis=0) - overall
    priors = (rest[:, 1] + 0.5) / (rest.sum(axis=1) + 1)

    # Each tally of non-clicks is then replaced by its signal, so that there is only one such table.
    sums = np.zeros(2)
    for value in range(len(tallies)):
        own = tallies[value]
        others, clicks = own[:, 0].sum(), own[:, 1].sum()
        for fold in range(N_FOLDS + 1):
            signal = 0.0
            if value != UNKNOWN_ID and (fold == N_FOLDS or own[fold, 0] + own[fold, 1] > 0):
                signal = _signal(others - own[fold, 0], clicks - own[fold, 1], priors[fold])
            sums[0] += signal * own[fold, 0]
            sums[1] += signal * own[fold, 1]
            own[fold, 0] = signal
    by_row = np.empty(len(ids), np.float32)
    for row, value in enumerate(ids):
        by_row[row] = tallies[value, folds[row], 0]
    return tallies[:, N_FOLDS, 0].copy(), by_row, sums[1] / rest[-1, 1] - sums[0] / rest[-1, 0]
