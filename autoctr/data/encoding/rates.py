"""Counts and click rates of values, as model inputs that never hold a row's own label."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from autoctr.data.arrays import UNKNOWN_ID, Array
from autoctr.jit import kernel

N_FOLDS = 10
_N_PERIODS = 10_000
_SURE_ERRORS = 2
_PRIOR_ROWS = 5.0
"""A value's rate is pulled towards the overall rate as if by this many more rows."""


def count_signal(counts: Array) -> Array:
    return np.log1p(np.maximum(counts, 0)) / 4


def periods_of(times: Array) -> Array:
    """Numbers short spans of time in their order. Equal times share one."""
    starts = np.unique(np.sort(times[:: max(1, len(times) // _N_PERIODS)]))
    return np.searchsorted(starts, times, side="right").astype(np.uint16)


@dataclass(frozen=True)
class Outcomes:
    """The training rows' labels. A rate signal is a value's smoothed log-odds, less the overall log-odds."""

    labels: Array
    weights: Array | None
    seed: int
    periods: Array | None = None
    """Set where the split is by time. A row's rate is then from earlier periods, not from other folds."""
    valid_labels: Array | None = None

    def rates(self, ids: Array, tallies: Array) -> tuple[Array, Array]:
        """The signal of each id from all rows, and of each row from other rows alone.

        `ids` are the training rows', then the validation rows'. `tallies` has each id's non-clicks and
        clicks from before these rows, which are added to it.

        If a value's clicks are fixed by design, as with one sampled negative for each positive, the other
        rows hold fewer clicks exactly when this row has one. Unless validation rows behave so too, that
        is a leak in reverse, and both signals are zero.
        """
        ids, later_ids = np.split(ids, [len(self.labels)])
        weights = np.ones(0, np.float32) if self.weights is None else self.weights
        if self.periods is None:
            # A huge table gets single precision, which counts to 16 million rows of a value in a fold.
            by_fold = np.zeros(
                (len(tallies), N_FOLDS, 2), np.float64 if len(tallies) < 1 << 20 else np.float32
            )
            by_row = _from_other_folds(ids, tallies, by_fold, self.labels, weights, self._folds)
        else:
            by_row = _from_earlier_periods(ids, tallies, self.labels, weights, self.periods, self._by_time)
        by_id = _signals(tallies)
        slope = _slope(by_row, self.labels)[0]
        if slope <= 0 and not self._is_confirmed(by_id, later_ids, slope):
            by_id[:] = by_row[:] = 0
        return by_id, by_row

    def _is_confirmed(self, by_id: Array, later_ids: Array, train_slope: float) -> bool:
        if self.valid_labels is None:
            return False
        slope, error = _slope(by_id[later_ids[: len(self.valid_labels)]], self.valid_labels)
        return slope < min(train_slope / 2, -_SURE_ERRORS * error)

    @cached_property
    def _folds(self) -> Array:
        random = np.random.default_rng([self.seed, N_FOLDS])
        return random.integers(N_FOLDS, size=len(self.labels), dtype=np.int8)

    @cached_property
    def _by_time(self) -> Array:
        assert self.periods is not None
        return np.argsort(self.periods, kind="stable").astype(np.uint32)


def _slope(signals: Array, labels: Array) -> tuple[float, float]:
    """Of the labels on the signals, with its standard error."""
    every = -(-len(labels) // 2_000_000)
    signals, labels = signals[::every] - signals[::every].mean(dtype=np.float64), labels[::every]
    squares = signals @ signals + 1e-12
    return signals @ labels / squares, labels.std() / squares**0.5


@kernel(nogil=True)
def _signal(others: float, clicks: float, overall: Array) -> float:
    prior = (overall[1] + 0.5) / (overall[0] + overall[1] + 1)
    return np.log((1 + clicks / (_PRIOR_ROWS * prior)) / (1 + others / (_PRIOR_ROWS * (1 - prior))))


@kernel(nogil=True)
def _signals(tallies: Array) -> Array:
    overall, signals = tallies.sum(axis=0), np.zeros(len(tallies), np.float32)
    for value in range(UNKNOWN_ID + 1, len(tallies)):
        signals[value] = _signal(tallies[value, 0], tallies[value, 1], overall)
    return signals


@kernel(nogil=True)
def _from_other_folds(
    ids: Array, tallies: Array, by_fold: Array, labels: Array, weights: Array, folds: Array
) -> Array:
    fold_totals = np.zeros((N_FOLDS, 2))
    for row, value in enumerate(ids):
        weight = weights[row] if len(weights) else 1.0
        by_fold[value, folds[row], labels[row]] += weight
        fold_totals[folds[row], labels[row]] += weight
    rest = tallies.sum(axis=0) + fold_totals.sum(axis=0) - fold_totals

    # Each fold's tally of non-clicks is then replaced by its signal, so that there is only one such table.
    for value in range(len(tallies)):
        own = by_fold[value]
        tallies[value, 0] += own[:, 0].sum()
        tallies[value, 1] += own[:, 1].sum()
        for fold in range(N_FOLDS):
            signal = 0.0
            if value != UNKNOWN_ID and own[fold, 0] + own[fold, 1] > 0:
                signal = _signal(
                    tallies[value, 0] - own[fold, 0], tallies[value, 1] - own[fold, 1], rest[fold]
                )
            own[fold, 0] = signal
    by_row = np.empty(len(ids), np.float32)
    for row, value in enumerate(ids):
        by_row[row] = by_fold[value, folds[row], 0]
    return by_row


@kernel(nogil=True)
def _from_earlier_periods(
    ids: Array, tallies: Array, labels: Array, weights: Array, periods: Array, by_time: Array
) -> Array:
    by_row, overall, start = np.zeros(len(ids), np.float32), tallies.sum(axis=0), 0
    while start < len(ids):
        end = start
        while end < len(ids) and periods[by_time[end]] == periods[by_time[start]]:
            row, end = by_time[end], end + 1
            if ids[row] != UNKNOWN_ID:
                by_row[row] = _signal(tallies[ids[row], 0], tallies[ids[row], 1], overall)
        for row in by_time[start:end]:
            weight = weights[row] if len(weights) else 1.0
            tallies[ids[row], labels[row]] += weight
            overall[labels[row]] += weight
        start = end
    return by_row
