"""Which outcomes each row may know: those from a feedback delay before it, or those of training alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from autoctr.config import Config
from autoctr.data.arrays import N_HALF_LIVES, Array, Rows
from autoctr.data.encoding.past import Events, Past
from autoctr.data.schema import Column

_SHORTEST_HALF_LIFE = 60
_MIN_HALF_LIFE_RATIO = 16
_N_PERIODS = (4, 30)


class Timeline(Config):
    column: Column
    """The time of each event."""
    half_lives: tuple[float, ...]
    delay: float | None = None
    """The seconds after which an outcome is known. Without a delay, the past is frozen."""
    period: float
    """A frozen past grows stale. So training rows see it frozen too, anew after each period."""
    n_crosses: int
    """This many of the first crosses have a past too."""

    @classmethod
    def fit(
        cls, column: Column, train_times: Array, valid_times: Array, delay: float | None, n_crosses: int
    ) -> Self:
        end = np.nanmax(train_times)
        span = end - np.nanmin(train_times)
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
        )

    def learn(self, past: Past, keys: Array, events: Events) -> Array:
        """Take training rows into the past, and return their signals."""
        times = events.times[events.order]
        if self.delay:
            return past.replay(keys, events, np.searchsorted(times, times - self.delay, side="right"))
        end = times.max(initial=0)
        starts = end - self.period * (1 + (end - times) // self.period)
        return past.replay(keys, events, np.searchsorted(times, np.minimum(starts, times)))

    def serve(self, past: Past, keys: Array, events: Events) -> Array:
        """The signals of later rows. With a delay, the past takes in those that are not older than it is."""
        if not self.delay:
            return past.read(keys)
        times = events.times[events.order]
        n_known = np.searchsorted(times, times - self.delay, side="right")
        return past.replay(keys, events, n_known, first=int(np.searchsorted(times, past.latest)))


@dataclass(frozen=True)
class TimedParts:
    """The events of the training rows, and of each held-out part after them."""

    timeline: Timeline
    parts: Sequence[Events]

    @classmethod
    def of(cls, timeline: Timeline, times: Array, rows: Rows, sizes: Sequence[int]) -> Self:
        shown = rows.impressions if rows.all_labels is None else ~np.isnan(rows.all_labels[:, 0])
        events = Events.of(times, rows.labels, shown)
        return cls(timeline, [events[start:end] for start, end in pairwise(np.cumsum([0, *sizes]))])

    def fit(self, keys: Array, earlier: Past | None = None) -> tuple[Past, Array]:
        """The past at the end of training, and every row's signals."""
        train, *held_out = self.parts
        train_keys, *held_out_keys = np.split(keys, np.cumsum([len(part) for part in self.parts[:-1]]))
        # An earlier past that reaches into these rows may hold their own outcomes.
        goes_on = earlier is not None and not (train.times < earlier.latest).any()
        past = earlier.copy() if earlier is not None and goes_on else Past(self.timeline.half_lives)
        signals = [self.timeline.learn(past, train_keys, train)]
        served = past.copy()
        for own_keys, events in zip(held_out_keys, held_out, strict=True):
            signals.append(self.timeline.serve(served, own_keys, events))
        return past, np.concatenate(signals)
