"""Target encoding: the counts and click rates of values, as inputs that never hold a row's own label."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from autoctr.features.feature import Arrays, Feature, loop
from autoctr.rows import COUNT, SIGNALS, UNKNOWN_ID, Dataset, Rows, folds_of, rate_signals
from autoctr.tasks.task import Array

if TYPE_CHECKING:
    from autoctr.features.timeline import TimedParts
    from autoctr.packed import Coded, Spliced

_N_RATE_FOLDS = 10
_N_PERIODS = 10_000
_PRIOR_ROWS = 5.0
"""A value's rate is pulled towards the overall rate as if by this many more rows."""

N_FOLDS = 4
"""For cross-validation. A fold's labels are in no click rate that its model sees."""


def count_signal(counts: Array) -> Array:
    return np.log1p(np.maximum(counts, 0)) / 4


def count_of_signal(signals: Array) -> Array:
    return np.expm1(4 * signals)


def periods_of(times: Array) -> Array:
    """Numbers short spans of time in their order. Equal times share one, and missing times come first."""
    times = np.nan_to_num(times, nan=-np.inf)
    starts = np.unique(times[:: max(1, len(times) // _N_PERIODS)])
    return np.searchsorted(starts, times, side="right").astype(np.uint16)


@dataclass(frozen=True)
class Outcomes:
    """The training rows' labels. A rate signal is a value's smoothed log-odds, less the overall log-odds."""

    rows: Rows
    seed: int
    periods: Array | None = None
    """Set where the split is by time. A row's rate is then from earlier periods, not from other folds."""
    is_weighed: bool = False
    """Whether the weights are part of the target: they hide missing labels, or carry an amount's size."""
    timed: "TimedParts | None" = None
    """For counters: all rows' outcomes, held-out ones too, and when each row may know them."""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def targets(self) -> "list[Outcomes]":
        """The outcomes of each target encoding. A binary label has one; amounts and classes have more."""
        return [self] if self.rows.outputs.is_click else self._targets

    @cached_property
    def _targets(self) -> "list[Outcomes]":
        views = self.rows.by_label
        targets = []
        for rows, before in zip(views, self.rows.outputs.steps_before, strict=True):
            for labels, factors in rows.task.encoding_targets(rows.labels):
                # A step of a funnel counts the rows that reached the step before.
                parts = [rows.weights, factors, None if before is None else views[before].labels]
                given = [part for part in parts if part is not None]
                weights = np.prod(given, axis=0, dtype=np.float32) if given else None
                targets.append(
                    replace(self, rows=Rows((), labels, weights, units=rows.units), is_weighed=True)
                )
        return targets

    def rates(self, ids: Array, tallies: Array) -> tuple[Array, Array]:
        """The signal of each id from all rows, and of each row from other units alone.

        `ids` begin with the training rows'. `tallies` has each id's non-clicks and clicks from before
        these rows, which are added to it.

        If a value's clicks are fixed by design, as with one sampled negative for each positive, the other
        rows hold fewer clicks exactly when this row has one. New rows have no such tie to training rows,
        so where rates run backward both signals are zero.
        """
        by_id, by_row = self.unchecked_rates(ids[: len(self)], tallies)
        weights = self.rows.weights if self.is_weighed else self.rows.impressions
        if _comovement(by_row, self.rows.labels, np.ones(0) if weights is None else weights) <= 0:
            by_id[:] = 0
            by_row[:] = 0
        return by_id, by_row

    def unchecked_rates(self, ids: Array, tallies: Array) -> tuple[Array, Array]:
        """As `rates`, from the training rows' ids alone, and whichever way the rates run."""
        labels = self.rows.labels
        if self.periods is None:
            # A huge table gets single precision, which counts to 16 million rows of a value in a fold.
            precision = np.float64 if len(tallies) < 1 << 20 else np.float32
            by_fold = np.zeros((len(tallies), _N_RATE_FOLDS, 2), precision)
            by_row = _from_other_folds(ids, tallies, by_fold, labels, self._weights, self._folds)
        else:
            by_row = _from_earlier_periods(ids, tallies, labels, self._weights, *self._by_time)
        return _signals(tallies), by_row

    @cached_property
    def unit_impressions(self) -> Array | None:
        """For weighted parts of counted rows: the impressions of the whole row that each is a part of."""
        if self.rows.impressions is None or self.rows.units is None:
            return None
        return np.bincount(self.rows.units, self.rows.impressions)[self.rows.units]

    @cached_property
    def _weights(self) -> Array:
        """Empty where each row counts once. The prior is worth five impressions, however rows are stored."""
        if self.rows.weights is None:
            return np.ones(0, np.float32)
        if self.rows.impressions is None:
            return self.rows.weights
        return self.rows.weights * np.float32(self.rows.impressions.mean())

    @cached_property
    def _folds(self) -> Array:
        random = np.random.default_rng([self.seed, _N_RATE_FOLDS])
        units = self.rows.units
        if units is None:
            return random.integers(_N_RATE_FOLDS, size=len(self), dtype=np.int8)
        return random.integers(_N_RATE_FOLDS, size=units.max() + 1, dtype=np.int8)[units]

    @cached_property
    def _by_time(self) -> tuple[Array, Array]:
        """The rows from the earliest period on, and where each period ends among them."""
        assert self.periods is not None
        return np.argsort(self.periods, kind="stable").astype(np.uint32), np.bincount(self.periods).cumsum()


@dataclass(frozen=True)
class TargetEncoding(Feature, kind="target_encoding"):
    """Gives each of a field's ids its count, and a click rate for each target."""

    tallies: Array
    """For each id: its rows, and their weighted non-clicks and clicks of each target."""
    rates: Array
    """The rate signal of each id, from all training rows; zeros where it would mislead.

    With more targets than one, it has a column for each.
    """

    is_derivable: ClassVar[bool] = False

    @classmethod
    def blank(cls, n_values: int, n_targets: int) -> Self:
        shape = (n_values + 1,) if n_targets == 1 else (n_values + 1, n_targets)
        return cls(np.zeros((n_values + 1, 1 + 2 * n_targets), np.float32), np.zeros(shape, np.float16))

    def renumbered(self, new_ids: Array, n_values: int) -> Self:
        """The same for a vocabulary of this size, in which its values have these ids."""
        moved = self.blank(n_values, self.tallies.shape[1] // 2)
        moved.tallies[new_ids], moved.rates[new_ids] = self.tallies[1:], self.rates[1:]
        return moved

    def apply(self, ids: Array) -> Array:
        return self.signals_by_id.take(ids, axis=0)

    def fit(self, outcomes: Outcomes, ids: Array) -> "tuple[Self, Spliced[Coded]]":
        """The training rows are added to the tallies that it has. They are the first part of the signals."""
        from autoctr.packed import Coded, Spliced  # A model only applies it.

        train, held_out = np.split(ids, [len(outcomes)])
        targets = outcomes.targets
        tallies = self.tallies.astype(np.float64)
        tallies[:, 0] += np.bincount(train, outcomes.rows.impressions, len(tallies))
        tallies[UNKNOWN_ID, 0] = 0
        found = [target.rates(ids, tallies[:, 1 + 2 * n : 3 + 2 * n]) for n, target in enumerate(targets)]
        for earlier, (by_id, by_row) in zip(self.rates.reshape(len(tallies), -1).T, found, strict=True):
            # An earlier model has not learned to read rates that it never had.
            if self.tallies.any() and not earlier.any():
                by_id[:] = by_row[:] = 0
        rates = np.column_stack([by_id for by_id, _ in found]).reshape(self.rates.shape)
        fitted = replace(self, tallies=tallies.astype(np.float32), rates=rates.astype(np.float16))
        in_training = fitted.signals_by_id.copy()
        signals = zip(rate_signals(in_training.shape[1]), found, strict=True)
        own = {signal: by_row.astype(np.float16) for signal, (_, by_row) in signals}
        # A training row does not count itself, so that a lone value looks as an unseen one will.
        if outcomes.unit_impressions is None:
            in_training[:, COUNT] = count_signal(tallies[:, 0] - 1)
        else:
            own[COUNT] = count_signal(tallies[train, 0] - outcomes.unit_impressions).astype(np.float16)
        return fitted, Spliced((Coded(train, in_training, own), Coded(held_out, fitted.signals_by_id)))

    @cached_property
    def signals_by_id(self) -> Array:
        rates = self.rates.reshape(len(self.rates), -1)
        signals = np.zeros((len(rates), len(SIGNALS) - 1 + rates.shape[1]), np.float16)
        signals[:, rate_signals(signals.shape[1])] = rates
        signals[:, COUNT] = count_signal(self.tallies[:, 0])
        return signals

    @property
    def arrays(self) -> Arrays:
        return {"tallies": self.tallies, "rates": self.rates}

    def with_arrays(self, arrays: Arrays) -> Self:
        return replace(self, tallies=arrays["tallies"], rates=arrays["rates"])


@loop()
def _comovement(signals: Array, labels: Array, weights: Array) -> float:
    """The weighted sum of label times centred signal, which has the sign of their covariance."""
    total = 0.0
    mean = 0.0
    covariance = 0.0
    for row, signal in enumerate(signals):
        weight = weights[row] if len(weights) else 1.0
        total += weight
        mean += weight * signal
    mean /= max(total, 1e-12)
    for row, signal in enumerate(signals):
        weight = weights[row] if len(weights) else 1.0
        covariance += weight * (signal - mean) * labels[row]
    return covariance


@loop()
def _signal(others: float, clicks: float, overall: Array) -> float:
    prior = (overall[1] + 0.5) / (overall[0] + overall[1] + 1)
    return np.log((1 + clicks / (_PRIOR_ROWS * prior)) / (1 + others / (_PRIOR_ROWS * (1 - prior))))


@loop()
def _signals(tallies: Array) -> Array:
    overall = tallies.sum(axis=0)
    signals = np.zeros(len(tallies), np.float32)
    for value in range(UNKNOWN_ID + 1, len(tallies)):
        signals[value] = _signal(tallies[value, 0], tallies[value, 1], overall)
    return signals


@loop()
def _from_other_folds(
    ids: Array, tallies: Array, by_fold: Array, labels: Array, weights: Array, folds: Array
) -> Array:
    fold_totals = np.zeros((_N_RATE_FOLDS, 2))
    for row, value in enumerate(ids):
        weight = weights[row] if len(weights) else 1.0
        clicks = weight * labels[row]
        by_fold[value, folds[row], 0] += weight - clicks
        by_fold[value, folds[row], 1] += clicks
        fold_totals[folds[row], 0] += weight - clicks
        fold_totals[folds[row], 1] += clicks
    rest = tallies.sum(axis=0) + fold_totals.sum(axis=0) - fold_totals

    # Each fold's tally of non-clicks is then replaced by its signal, so that there is only one such table.
    for value in range(len(tallies)):
        folded = by_fold[value]
        tallies[value, 0] += folded[:, 0].sum()
        tallies[value, 1] += folded[:, 1].sum()
        for fold in range(_N_RATE_FOLDS):
            signal = 0.0
            if value != UNKNOWN_ID and (len(weights) or folded[fold, 0] + folded[fold, 1] > 0):
                signal = _signal(
                    tallies[value, 0] - folded[fold, 0], tallies[value, 1] - folded[fold, 1], rest[fold]
                )
            folded[fold, 0] = signal
    by_row = np.empty(len(ids), np.float32)
    for row, value in enumerate(ids):
        by_row[row] = by_fold[value, folds[row], 0]
    return by_row


@loop()
def _from_earlier_periods(
    ids: Array, tallies: Array, labels: Array, weights: Array, by_time: Array, ends: Array
) -> Array:
    by_row = np.zeros(len(ids), np.float32)
    by_id = np.zeros(len(tallies), np.float32)
    overall = tallies.sum(axis=0)
    start = 0
    for end in ends:
        if len(tallies) < end - start:  # A logarithm for each value is then less work than one for each row.
            for value in range(UNKNOWN_ID + 1, len(tallies)):
                by_id[value] = _signal(tallies[value, 0], tallies[value, 1], overall)
            for row in by_time[start:end]:
                by_row[row] = by_id[ids[row]]
        else:
            for row in by_time[start:end]:
                if ids[row] != UNKNOWN_ID:
                    by_row[row] = _signal(tallies[ids[row], 0], tallies[ids[row], 1], overall)
        for row in by_time[start:end]:
            weight = weights[row] if len(weights) else 1.0
            clicks = weight * labels[row]
            tallies[ids[row], 0] += weight - clicks
            tallies[ids[row], 1] += clicks
            overall[0] += weight - clicks
            overall[1] += clicks
        start = end
    return by_row


def row_folds(rows: Rows) -> Array:
    return folds_of(rows, N_FOLDS)


def split_off_fold(data: Dataset, fold: int) -> tuple[Rows, Rows]:
    """The other folds' rows, and this fold's. Ids and counts stay those of all rows, as when serving."""
    is_held_out = row_folds(data.train) == fold
    rows = data.train[np.argsort(is_held_out, kind="stable")]
    n_train = np.count_nonzero(~is_held_out)
    outcomes = Outcomes(rows[:n_train], seed=fold)
    for field, counts in zip(rows.fields, data.counts, strict=True):
        for signal, target in zip(rate_signals(data.n_signals), outcomes.targets, strict=True):
            if field.signals[:, signal].any():
                by_id, by_row = target.unchecked_rates(
                    field.ids[:n_train], np.zeros((len(counts.ids) + 1, 2))
                )
                field.signals[:, signal] = np.concatenate([by_row, by_id[field.ids[n_train:]]])
    return rows[:n_train], rows[n_train:]
