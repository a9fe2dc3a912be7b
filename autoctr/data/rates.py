"""Counts and click rates of values, as model inputs that never hold a row's own label."""

import numpy as np

from autoctr.data.arrays import Array

N_FOLDS = 10
_PRIOR_ROWS = 10.0
"""A value's rate is pulled towards the overall rate as if by this many more rows."""


def assign_folds(n_rows: int, seed: int) -> Array:
    return np.random.default_rng([seed, N_FOLDS]).integers(N_FOLDS, size=n_rows, dtype=np.int8)


def rate_signal(clicks: Array, counts: Array) -> Array:
    """Each value's smoothed log-odds of a click, less the overall log-odds; 0 for an unseen value."""
    prior = (clicks.sum() + 0.5) / (counts.sum() + 1)
    return np.log1p(clicks / (_PRIOR_ROWS * prior)) - np.log1p(
        (counts - clicks) / (_PRIOR_ROWS * (1 - prior))
    )


def count_signal(counts: Array) -> Array:
    return np.log1p(np.maximum(counts, 0)) / 4


def out_of_fold_rates(ids: Array, labels: Array, folds: Array) -> Array:
    """Each training row's `rate_signal`, from the rows of the other folds alone."""
    counts, clicks = np.bincount(ids), np.bincount(ids, labels)
    rates = np.zeros(len(ids), np.float32)
    for fold in range(N_FOLDS):
        rows = np.flatnonzero(folds == fold)
        own_counts = np.bincount(ids[rows], minlength=len(counts))
        own_clicks = np.bincount(ids[rows], labels[rows], minlength=len(counts))
        rates[rows] = rate_signal(clicks - own_clicks, counts - own_counts)[ids[rows]]
    return rates


def is_usable(rates: Array, labels: Array) -> bool:
    """Whether clicked rows have the higher out-of-fold rates.

    Where a value's clicks are fixed by design, as with one sampled negative for each positive, the
    other folds hold fewer clicks exactly when this row has one. That leak is found on no new row.
    """
    return bool(rates[labels == 1].mean(dtype=np.float64) > rates[labels == 0].mean(dtype=np.float64))
