"""Estimates the click rate of a model's top choice in each request, from a log of another's choices."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from autoctr.errors import InputError
from autoctr.tasks.intervals import wilson_intervals
from autoctr.tasks.task import Array, Measurement
from autoctr.tuning.record.comparison import ClickRate, Estimator, Interval, TopChoice

_MIN_REQUESTS = 100
_MIN_CLICKS = 10
"""With an effective sample below either of these, the intervals miss too often."""
_WEIGHT_SLACK = 0.02
"""What rounded propensities may do to the mean weight."""
_ERRORS_TO_BE_OFF = 4.5


@dataclass(frozen=True)
class RequestLog:
    """The candidates of some requests. Each array has a value for each row."""

    requests: Array
    """They are numbered from 0, with no gaps."""
    outcomes: Array
    """The click, or a counted row's click rate. It is NaN where the row was not shown."""
    predictions: Array
    """A model's probabilities, of which the doubly robust estimate corrects the mean."""
    propensities: Array | None = None
    weights: Array | None = None
    """The rows of a request have the same."""
    groups: Array | None = None

    def __getitem__(self, is_kept: Array) -> Self:
        arrays = {name: getattr(self, name) for name in self.__dataclass_fields__}
        kept = {name: array[is_kept] for name, array in arrays.items() if array is not None}
        return replace(self, **kept | {"requests": np.unique(kept["requests"], return_inverse=True)[1]})

    @cached_property
    def is_shown(self) -> Array:
        return ~np.isnan(self.outcomes)

    def sums(self, values: Array) -> Array:
        """The sum over each request's rows."""
        return np.bincount(self.requests, values)

    def choosing(self, scores: Array) -> "Policy":
        """Rows that tie for the top share the choice, so the file's order never helps."""
        tops = np.full(self.requests.max() + 1, -np.inf)
        np.maximum.at(tops, self.requests, scores)
        is_top = scores == tops[self.requests]
        return Policy(self, is_top / self.sums(is_top)[self.requests])

    @cached_property
    def logged(self) -> Measurement:
        """The click rate of one of the rows that a request showed."""
        n_shown = self.sums(self.is_shown)
        return self.mean(self.sums(np.nan_to_num(self.outcomes)) / np.maximum(n_shown, 1), n_shown > 0)

    def mean(self, values: Array, weights: Array | None = None) -> Measurement:
        """Of a value for each request."""
        weights = self.request_weights if weights is None else self.request_weights * weights
        return Measurement.of_mean(values, weights, self._clusterings)

    @cached_property
    def request_weights(self) -> Array:
        return np.ones(len(self._firsts)) if self.weights is None else self.weights[self._firsts]

    @cached_property
    def _clusterings(self) -> tuple[Array, ...]:
        return () if self.groups is None else (self.groups[self._firsts],)

    @cached_property
    def _firsts(self) -> Array:
        return np.unique(self.requests, return_index=True)[1]


@dataclass(frozen=True)
class Policy:
    """A way to choose one row of each request."""

    log: RequestLog
    shares: Array
    """Each row's chance to be chosen."""

    @cached_property
    def row_weights(self) -> Array:
        """How many choices each shown row stands for."""
        log = self.log
        chances = 1 if log.propensities is None else np.where(log.is_shown, log.propensities, 1)
        return self.shares * log.is_shown / chances

    @cached_property
    def weights(self) -> Array:
        return self.log.sums(self.row_weights)

    @cached_property
    def effective_size(self) -> float:
        """Kish's: how many requests of equal weight would tell as much."""
        weights = self.weights * self.log.request_weights
        return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0

    @cached_property
    def rates(self) -> dict[Estimator, Measurement]:
        log, weights = self.log, self.weights
        if not self.effective_size:
            return {}
        clicks = log.sums(self.row_weights * np.nan_to_num(log.outcomes))
        normalised = log.mean(clicks / np.where(weights > 0, weights, 1), weights)
        if log.propensities is None:
            return {"replay": normalised}
        robust = log.mean(clicks + log.sums((self.shares - self.row_weights) * log.predictions))
        return {"self_normalised": normalised, "doubly_robust": robust}

    def top_choice(self, title: str) -> TopChoice:
        log = self.log
        if log.propensities is not None:
            self._require_support(title)
        n_shown = log.sums(log.is_shown)
        as_logged = log.is_shown / np.maximum(n_shown, 1)[log.requests]
        return TopChoice(
            requests=len(self.weights),
            logged=_with_interval(log.logged, int(np.count_nonzero(n_shown)), is_weighted=False),
            rates={
                name: _with_interval(rate, self.effective_size, is_weighted=name != "replay")
                for name, rate in self.rates.items()
            },
            gains={name: self._gain(rate - log.logged, as_logged) for name, rate in self.rates.items()},
            effective_sample_size=self.effective_size,
        )

    def gains_over(self, other: Self) -> dict[Estimator, Interval]:
        """The paired differences."""
        if np.array_equal(self.shares, other.shares):
            return dict.fromkeys(self.rates, Interval(gain=0, low=0, high=0))
        return {
            name: self._gain(rate - other.rates[name], other.row_weights)
            for name, rate in self.rates.items()
            if name in other.rates
        }

    def _gain(self, gain: Measurement, other_row_weights: Array) -> Interval:
        """As if one more click had gone each way, since a few rows with none show no spread at all."""
        log = self.log
        apart = np.abs(self.row_weights - other_row_weights) * log.request_weights[log.requests]
        typical = apart @ apart / max(apart.sum(), np.finfo(float).tiny)
        step = max(typical / (self.weights @ log.request_weights), 1 / self.effective_size)
        error = np.sqrt(gain.standard_error**2 + 2 * step**2)
        return Interval.of(Measurement(gain.value, np.array([error])))

    def _require_support(self, title: str) -> None:
        log, n_requests = self.log, len(self.weights)
        rarer = min(log.logged.value, 1 - log.logged.value)
        needed = max(_MIN_REQUESTS, _MIN_CLICKS / max(rarer, 1 / n_requests))
        if self.effective_size < needed:
            raise InputError(
                f"too few rows support an estimate for {title}: its top choice was shown in "
                f"{np.count_nonzero(self.weights):,} of {n_requests:,} requests, which is an effective "
                f"sample of {self.effective_size:,.0f}, and at this click rate it takes {needed:,.0f}. "
                "Use more requests, or a log that explores more"
            )
        # True propensities give weights with a mean of 1, if every choice had a chance to be shown.
        mean = log.mean(self.weights)
        if abs(mean.value - 1) > max(_WEIGHT_SLACK, _ERRORS_TO_BE_OFF * mean.standard_error):
            cause = (
                "Either the file lacks candidates that were not shown, or the propensities are too small, "
                "or the scores tell which row was shown"
                if mean.value > 1
                else "Either it often had little or no chance to be shown, or the propensities are too large"
            )
            raise InputError(
                f"the log showed the top choice of {title} {mean.value:.2f} times as often as its "
                f"propensities say, so no estimate would hold. {cause}"
            )


def _with_interval(rate: Measurement, size: float, *, is_weighted: bool) -> ClickRate:
    """Heavy rows that happen to have no click hide their spread.

    So a weighted rate's variance is raised halfway to that of `size` plain draws, if it is less.
    """
    value, variance = min(max(rate.value, 0), 1), rate.standard_error**2
    if is_weighted:
        variance = max(variance, (variance + value * (1 - value) / size) / 2)
    [(low, high)] = wilson_intervals([(value, variance**0.5)], size, is_share=True)
    return ClickRate(rate=value, low=low, high=high)
