"""Which outcomes each row may know: those from a feedback delay before it, or those of training alone."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from autoctr.config import Config
from autoctr.features.counters import Events, Schedule, newest_rows
from autoctr.rows import N_HALF_LIVES, Rows, scramble
from autoctr.schema import Column
from autoctr.tasks.task import Array

_MINUTE = 60
_HOUR = 3600
_STRAY_SHARE = 0.01
"""At most this share of a log's rows, at either end, can be out of step."""
_MAX_SHARE_OF_SPAN = 0.125
_MIN_SUPPORT = 10
_LEAP = 90 * 24 * _HOUR
_MIN_SUPPORT_OF_LEAP = 200
"""A wrong year is likelier than a pause so long, and a jump cannot be undone."""
_MIN_SHARE_OF_BATCH = 0.1

_SHORTEST_HALF_LIFE = 60
_MIN_HALF_LIFE_RATIO = 16
_N_PERIODS = (4, 30)
_STALE_SHARE = 0.2
_MAX_SHARE_MISSED = 0.8
"""A stale row misses at most this share of the time since the log began, as a stale model knows much."""
_SURE_SHARE_OF_STEP = 0.95
_BLOCK_ROWS = 1 << 16


def is_far_ahead(times: Array, latest: float) -> Array:
    """Whether each is over a week after both the present and a feed's latest time."""
    return times > max(time.time(), latest) + 7 * 24 * _HOUR


class Cadence(Config):
    """How closely a log's events follow one another, and so which times are out of step with the rest."""

    step: float = 0
    """The seconds to which times are rounded, if that is a minute or more."""
    lull: float = _HOUR
    """The longest silence that is no surprise."""

    @classmethod
    def of(cls, times: Array) -> Self:
        """The times are in order."""
        n_outer = math.ceil(_STRAY_SHARE * len(times))
        steps = np.diff(times[n_outer:-n_outer])
        steps = steps[steps > 0]
        if not len(steps):
            return cls(lull=float(max(_HOUR, np.ptp(times))))
        # Events that are evenly spaced, one at a time, may well have exact times.
        is_shared = len(steps) < len(times) / 2
        step = float(np.gcd.reduce(steps.round().astype(np.int64))) if is_shared else 0
        # Nights and weekends recur, but an outage does not.
        longest = np.clip(_MAX_SHARE_OF_SPAN * steps.sum(), np.median(steps), steps.max())
        return cls(step=step if step >= _MINUTE else 0, lull=max(_HOUR, 2 * longest))

    @property
    def blur(self) -> float:
        """How much later than its time an event may have been. A rounded time may hide most of a step."""
        return _SURE_SHARE_OF_STEP * self.step

    def in_step(self, times: Array) -> slice:
        """Of a log's times in order, all but the few that lie far outside the rest."""
        jumps = np.flatnonzero(np.diff(times) > self.lull) + 1
        n_outer = min(math.ceil(_STRAY_SHARE * len(times)), len(times) // 4)
        start = jumps[jumps <= n_outer].max(initial=0)
        return slice(start, jumps[jumps >= len(times) - n_outer].min(initial=len(times)))

    def advance(self, latest: float, times: Array, earlier_support: float) -> tuple[float, float]:
        """Move a feed's clock over a batch. Returns it, and the support that a further jump has found.

        The clock jumps a lull only once enough rows agree: ten times, or a hundred rows of one time. They
        may come in several batches, but rows from before the jump speak against them.
        """
        ahead, counts = np.unique(times[times > latest], return_counts=True)
        clocks = np.append(latest, ahead)
        n_rows = np.cumsum(counts[::-1])[::-1]
        supports = np.cumsum(np.sqrt(counts[::-1]))[::-1]
        supports[:1] += earlier_support
        needed = np.where(np.diff(clocks) > _LEAP, _MIN_SUPPORT_OF_LEAP, _MIN_SUPPORT)
        is_doubted = (supports < needed) | (n_rows < _MIN_SHARE_OF_BATCH * len(times))
        n_passed = int(np.append(is_doubted & (np.diff(clocks) > self.lull), True).argmax())
        support = np.sqrt(counts[n_passed:]).sum() + (0 if n_passed else earlier_support)
        return float(clocks[n_passed]), max(0.0, support - np.count_nonzero(times <= clocks[n_passed]))


class Timeline(Config):
    column: Column
    """The time of each event."""
    half_lives: tuple[float, ...]
    delay: float | None = None
    """The seconds after which an outcome is known. Without a delay, counters are frozen."""
    period: float
    """Frozen counters grow stale. So training rows see them frozen too, anew after each period."""
    n_crosses: int
    """This many of the first crosses have counters too."""
    cadence: Cadence = Cadence()
    max_gap: float = 0
    """The longest gap in the feed that the model has trained for. A longer one reads as this."""

    @classmethod
    def fit(
        cls, column: Column, train_times: Array, valid_times: Array, delay: float | None, n_crosses: int
    ) -> Self:
        times = np.sort(train_times[~np.isnan(train_times)])
        cadence = Cadence.of(times)
        start, end = times[cadence.in_step(times)][[0, -1]]
        span = end - start
        period = np.clip(
            np.nanmax(valid_times, initial=end) - end, span / _N_PERIODS[1], span / _N_PERIODS[0]
        )
        shortest = max(delay or period / 2, _SHORTEST_HALF_LIFE)
        half_lives = np.geomspace(shortest, max(span, _MIN_HALF_LIFE_RATIO * shortest), N_HALF_LIVES)
        return cls(
            column=column,
            half_lives=half_lives.round().tolist(),
            delay=delay,
            period=period,
            n_crosses=n_crosses,
            cadence=cadence,
        ).with_gaps()

    def with_gaps(self) -> Self:
        """The timeline on which a live model trains for gaps in its feed."""
        return self.replace(max_gap=self.half_lives[-1] / 2) if self.delay else self

    @property
    def wait(self) -> float:
        """How much earlier an outcome's time must be than a row's."""
        return (self.delay or 0) + self.cadence.blur

    def gaps(self, times: Array, latest: Array | float) -> Array:
        """How far the feed is behind at these times, given its latest outcome. With no time, it is not."""
        return np.fmin(np.fmax(times - self.wait - latest, 0), self.max_gap)

    def training(self, events: Events, units: Array | None = None) -> Schedule:
        """The schedule of training rows. Given each row's unit, some units find that the feed has stopped."""
        times = events.times
        taken = self.in_step(events)
        if not self.delay:
            end = times[taken].max(initial=0)

            def before_period(rows: slice) -> Array:
                starts = end - self.period * (1 + (end - times[rows]) // self.period)
                return np.nextafter(np.minimum(starts, times[rows]), -np.inf)

            return self._schedule(times, taken, before_period)

        def before_lag(rows: slice) -> Array:
            lags = 0 if units is None else self.lags(times[rows], units[rows], times[taken[0]])
            return times[rows] - self.wait - lags

        return self._schedule(times, taken, before_lag)

    def lags(self, times: Array, units: Array, start: float) -> Array:
        """How long before each training row the feed has stopped. For most units it has not."""
        lags = np.zeros(len(times))
        if self.max_gap:
            draws = scramble(units.astype(np.uint64) + np.uint64(1)) / (_STALE_SHARE * 2.0**64)
            stale = np.flatnonzero(draws < 1)
            # Minutes, hours and days are equally likely, and some gaps are beyond the longest that is read.
            drawn = self.half_lives[0] * (2 * self.max_gap / self.half_lives[0]) ** draws[stale]
            lags[stale] = np.minimum(drawn, _MAX_SHARE_MISSED * np.maximum(times[stale] - start, 0))
        return lags

    def serving(self, events: Events, latest: float) -> Schedule:
        """The schedule of later rows. With a delay, counters take in those from their `latest` outcome on."""
        taken = self.in_step(events)
        taken = taken[events.times[taken] >= latest] if self.delay else taken[:0]
        return self._schedule(events.times, taken, lambda rows: events.times[rows] - self.wait, latest)

    def in_step(self, events: Events) -> Array:
        """The rows from the earliest on. One mistyped year would make all other outcomes look ancient."""
        return events.order[self.cadence.in_step(events.times[events.order])]

    def _schedule(
        self, times: Array, taken: Array, known_until: Callable[[slice], Array], latest: float = -np.inf
    ) -> Schedule:
        """Some rows at a time, since a column of times may fill much of the memory."""
        outcome_times = np.append(latest, times[taken])
        index_type = np.min_scalar_type(len(times))
        n_known, gaps = np.empty(len(times), index_type), np.empty(len(times), np.float32)
        for start in range(0, len(times), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            found = np.searchsorted(outcome_times[1:], known_until(rows), side="right")
            n_known[rows] = np.where(np.isnan(times[rows]), 0, found)
            gaps[rows] = self.gaps(times[rows], outcome_times[n_known[rows]])
        del outcome_times
        asked = np.argsort(n_known, kind="stable").astype(index_type)
        return Schedule(taken, asked, n_known[asked], gaps[asked])


@dataclass(frozen=True)
class TimedParts:
    """The events of the training rows, and of each held-out part after them."""

    timeline: Timeline
    parts: Sequence[Events]
    schedules: Sequence[Schedule]

    @classmethod
    def of(cls, timeline: Timeline, times: Array, rows: Rows, sizes: Sequence[int]) -> Self:
        shown = rows.times_shown
        events = Events.of(times, rows.labels, shown)
        train, *held_out = (events[start:end] for start, end in pairwise(np.cumsum([0, *sizes])))
        units = np.arange(len(train), dtype=np.uint32) if rows.units is None else rows.units[: len(train)]
        schedules = [timeline.training(train, units)]
        latest = train.times[schedules[0].taken].max(initial=-np.inf)
        for part in held_out:
            schedules.append(timeline.serving(part, latest))
            latest = part.times[schedules[-1].taken].max(initial=latest)
        return cls(timeline, [train, *held_out], schedules)

    @property
    def span(self) -> tuple[float, float]:
        """The times of the first and the last outcome of training."""
        first, last = self.parts[0].times[self.schedules[0].taken[[0, -1]]]
        return first, last

    @cached_property
    def newest(self) -> Array:
        """The training rows that the ledger lists."""
        taken = self.schedules[0].taken
        return taken[newest_rows(self.parts[0].times[taken])]
