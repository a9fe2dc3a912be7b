"""The numbers that are read off links: counts, sums, means, ages, and how well two keys match."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

from autoctr.features.built import Built
from autoctr.features.links import Reading, Sum
from autoctr.features.many_table import COUNT, Amount
from autoctr.tasks.task import Array

PRIOR_EVENTS = 1.0
FADED = 1e-6
"""A sum below this is nothing, so that rows are not told apart by what has long since faded."""

# A common value is a bucket's edge, and in single precision its last bit would depend on the processor.
_arcsinh = partial(np.arcsinh, dtype=np.float64)
_log1p = partial(np.log1p, dtype=np.float64)


@dataclass(kw_only=True, eq=False)
class Statistic(Built):
    half_life: float
    amount: Amount = COUNT

    @property
    def sums_read(self) -> Iterable[Sum]:
        return [Sum(self.amount, self.half_life)]

    def _sum(self, reading: Reading) -> Array:
        sums = reading.sums[Sum(self.amount, self.half_life)]
        return np.where(np.abs(sums) < FADED, 0, sums)


class EventSum(Statistic, kind="event_sum"):
    """It is on a scale of logarithms, where distances between rows mean more."""

    def apply(self, reading: Reading) -> Array:
        return _arcsinh(self._sum(reading))


@dataclass(kw_only=True, eq=False)
class EventMean(Statistic, kind="event_mean"):
    among: Amount = COUNT
    """The events that it is over."""

    @property
    def sums_read(self) -> Iterable[Sum]:
        return [Sum(self.amount, self.half_life), Sum(self.among, self.half_life)]

    def apply(self, reading: Reading) -> Array:
        sums, counts = (reading.sums[read] for read in self.sums_read)
        return sums / np.where(counts < FADED, np.nan, counts)


@dataclass(kw_only=True, eq=False)
class EventTrend(Statistic, kind="event_trend"):
    """The recent rate of events over the lasting one."""

    lasting: float

    @property
    def sums_read(self) -> Iterable[Sum]:
        return [Sum(COUNT, self.half_life), Sum(COUNT, self.lasting)]

    def apply(self, reading: Reading) -> Array:
        lasting = reading.sums[Sum(COUNT, self.lasting)] + PRIOR_EVENTS
        return _arcsinh(self._sum(reading) / lasting * (self.lasting / self.half_life))


class EventAge(Statistic, kind="event_age"):
    """The time since the first event. With no cap, the age of a lasting key would be the date."""

    def apply(self, reading: Reading) -> Array:
        ages = _log1p(np.minimum(reading.since_first, self.half_life))
        return np.where(np.isinf(reading.since_first), -1, ages)


class EventRecency(Statistic, kind="event_recency"):
    """The time since the last event, which is at its cap if there has been none."""

    def apply(self, reading: Reading) -> Array:
        return _log1p(np.minimum(reading.since_last, 2 * self.half_life))


class EventVariety(Statistic, kind="event_variety"):
    """How many members of a set have had events."""

    def apply(self, reading: Reading) -> Array:
        return _arcsinh(np.where(reading.n_keys < FADED, 0, reading.n_keys))


class EventShare(Statistic, kind="event_share"):
    """The pair's share of its first key's events."""

    def apply(self, pair: Reading, first: Reading) -> Array:
        return self._sum(pair) / (np.abs(self._sum(first)) + PRIOR_EVENTS)


class EventLift(Statistic, kind="event_lift"):
    """The pair's events over those that its two keys would have together by chance."""

    def apply(self, pair: Reading, first: Reading, second: Reading) -> Array:
        sums = (self._sum(first), self._sum(second), second.totals[Sum(self.amount, self.half_life)])
        of_first, of_second, total = (np.abs(one) + PRIOR_EVENTS for one in sums)
        return _arcsinh(self._sum(pair) / (of_first * (of_second / total)))
