"""A row's standing among the others of its request. Each of these reads the request's key first."""

from dataclasses import dataclass

import numpy as np

from autoctr.features.built import Built
from autoctr.features.target_encoding import count_of_signal
from autoctr.rows import N_HALF_LIVES
from autoctr.tasks.task import Array
from autoctr.values.keys import units_of


class RequestSize(Built, kind="request_size"):
    reads_other_rows = True

    def apply(self, requests: Array) -> Array:
        units = units_of(requests)
        return np.bincount(units)[units].astype(np.float32)


class RequestRank(Built, kind="request_rank"):
    """The share of the request's numbers that are lower. Equal ones, its own among them, count half."""

    reads_other_rows = True

    def apply(self, requests: Array, numbers: Array) -> Array:
        units, is_present = units_of(requests), ~np.isnan(numbers)
        distinct, ranks = np.unique(numbers, return_inverse=True)
        starts = units.astype(np.int64) * len(distinct)
        ordered = np.sort((starts + ranks)[is_present])
        middles = sum(np.searchsorted(ordered, starts + ranks, side) for side in ("left", "right")) / 2
        shares = (middles - np.searchsorted(ordered, starts)) / np.bincount(units, is_present)[units]
        return np.where(is_present, shares, np.nan)


class RequestDistance(Built, kind="request_distance"):
    """The number less its mean in the request."""

    reads_other_rows = True

    def apply(self, requests: Array, numbers: Array) -> Array:
        units = units_of(requests)
        means = np.bincount(units, np.nan_to_num(numbers)) / np.bincount(units, ~np.isnan(numbers))
        return numbers - means[units]


@dataclass(kw_only=True, eq=False)
class CounterSignal(Built, kind="counter_signal"):
    """One of a field's counters, as a number that can be ranked."""

    signal: int

    def apply(self, signals: Array) -> Array:
        return signals[:, self.signal].astype(np.float32)


@dataclass(kw_only=True, eq=False)
class CounterClicks(Built, kind="counter_clicks"):
    """A field's recent clicks, on a scale of logarithms: its count times its odds against the overall."""

    half_life: int
    """Which of the counters' own."""

    def apply(self, signals: Array) -> Array:
        count, rate = (signals[:, start + self.half_life].astype(np.float64) for start in (0, N_HALF_LIVES))
        return np.log1p(count_of_signal(count) * np.exp(rate))
