"""Time-decayed counts and click rates of a field's values, whether or not training saw the value."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from autoctr.features.feature import LOCK, Arrays, Feature
from autoctr.features.tallies import FIRST, LAST, OVERALL, SUMS, Found, ReplayOrder, Sets, Stream, Tallies
from autoctr.features.target_encoding import Outcomes
from autoctr.rows import N_HALF_LIVES, N_PAST_SIGNALS, cross_keys
from autoctr.tasks.task import Array

if TYPE_CHECKING:
    from autoctr.packed import Stored

MAX_VALUES = 500_000
"""A field that has this many values forgets the half that was seen longest ago."""

_PRIOR_ROWS = 2.0
"""A rate is pulled towards the overall rate as if by this many expected clicks, and as many non-clicks."""
_CACHED_ROWS = 2048
"""So many rows' signals are worked out within the processor's cache."""
_SUMS = list(product(range(2), range(N_HALF_LIVES)))
_CLICKS = SUMS
_OTHERS = _CLICKS + N_HALF_LIVES

MAX_TRAINING_ROWS = 250_000
MAX_ROWS = 2_000_000

_DETAIL_BITS = 24
_LAYOUT_BITS = 4
_TRAINING_LAYOUT = 2**_LAYOUT_BITS - 1
_RUN_RATIO = 8
_SLACK = 1.25
_SAMPLE_ROWS = 2000


@dataclass(frozen=True)
class Events:
    """When each row happened, and its numbers of clicks and non-clicks."""

    times: Array
    clicks: Array
    others: Array

    @classmethod
    def of(cls, times: Array, labels: Array, impressions: Array | None = None) -> Self:
        """Each row has one label, and stands for this many impressions."""
        if impressions is None:
            return cls(times, labels, 1 - labels)
        shown = impressions.astype(np.float32)
        return cls(times, shown * labels, shown * (1 - labels))

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: Array | slice) -> "Events":
        return Events(self.times[rows], self.clicks[rows], self.others[rows])

    @cached_property
    def order(self) -> Array:
        """The rows from the earliest on, without those that have no time."""
        order = np.argsort(self.times, kind="stable")[: np.count_nonzero(~np.isnan(self.times))]
        return order.astype(np.min_scalar_type(len(self)))

    def keyed(self, keys: Array) -> Stream:
        return Stream(keys, self.times, (self.clicks, self.others))


@dataclass(frozen=True)
class Schedule(ReplayOrder):
    gaps: Array
    """For each of `asked`, the seconds by which the feed is behind."""

    @cached_property
    def turns(self) -> Array:
        """Where among `asked` each run of rows that know the same outcomes begins."""
        return np.flatnonzero(np.append(len(self.asked) > 0, self.n_known[1:] != self.n_known[:-1]))


class Counters(Feature, kind="counters"):
    """Each value's clicks and non-clicks, decayed at several half-lives, and when it was first and last seen.

    Counts and rates are as of its latest outcome, and so do not fade while none comes in. A gap in the feed
    shows in the age and the recency.
    """

    is_derivable = False

    def __init__(
        self, half_lives: Sequence[float], keys: Array | None = None, tallies: Array | None = None
    ) -> None:
        self._half_lives = np.array(half_lives, np.float64)
        self.tallies = Tallies(half_lives, _SUMS, MAX_VALUES, keys, tallies)

    def __len__(self) -> int:
        return len(self.tallies)

    @property
    def latest(self) -> float:
        """The time of the latest outcome, or minus infinity."""
        return self.tallies.latest

    @property
    def arrays(self) -> Arrays:
        return self.tallies.arrays

    def with_arrays(self, arrays: Arrays) -> "Counters":
        return Counters(self._half_lives.tolist(), **arrays)

    def recent(self) -> tuple[Array, Array, Array]:
        """Each value's key, its count at the shortest half-life, and the seconds since it was first seen."""
        with LOCK:
            keys, tallies = (array[1:].copy() for array in self.arrays.values())
            latest = self.latest
        decays = np.exp2((tallies[:, LAST] - latest) / self._half_lives[0])
        return keys, decays * (tallies[:, _CLICKS] + tallies[:, _OTHERS]), latest - tallies[:, FIRST]

    def copy(self) -> "Counters":
        with LOCK:
            return self.with_arrays(self.arrays)

    def apply(self, keys: Array, gaps: Array | float = 0) -> Array:
        """Each key's signals: its decayed counts, its decayed rates, its age and its recency."""
        keys, gaps = np.broadcast_arrays(keys, gaps)
        rows = np.arange(len(keys))
        return self.replay(keys, _NO_EVENTS, Schedule(rows[:0], rows, np.zeros_like(rows), gaps))

    def fit(self, outcomes: Outcomes, keys: Array) -> tuple["Counters", "Stored"]:
        """The counters at the end of training. Held-out rows know what a served model would."""
        from autoctr.features.past import Past  # A model only applies them.

        timed = outcomes.timed
        assert timed is not None
        # Counters that reach into these rows may hold their own outcomes.
        fitted = self.copy() if self.latest <= timed.span[0] else self.with_arrays({})
        past = Past(keys, timed.schedules)
        train, *held_out = zip(timed.parts, timed.schedules, strict=True)
        past.replay(fitted, *train)
        served = fitted.copy()
        for part in held_out:
            past.replay(served, *part)
        return fitted, past.signals

    def add(self, keys: Array, events: Events) -> None:
        """Take in outcomes. Those that come late count as if they had come in order."""
        self.tallies.add(events.keyed(keys), events.order)

    def replay(self, keys: Array, events: Events, schedule: Schedule, out: Array | None = None) -> Array:
        """Take in the outcomes as they fall due, and give each row its signals."""
        signals = np.empty((len(keys), N_PAST_SIGNALS), np.float16) if out is None else out
        # Each row asks for its own key, as the prefix of a set that all share.
        once = np.broadcast_to(_ONE, len(keys))
        sets = Sets(np.broadcast_to(_ZERO, len(keys)), once, _ZERO.view(np.uint64))
        for found in self.tallies.replay(events.keyed(keys), schedule, keys, sets):
            signals[schedule.asked[found.places]] = self.signals_of(found, schedule.gaps[found.places])
        return signals

    def signals_of(self, found: Found, gaps: Array | float = 0) -> Array:
        signals = np.empty((len(found.lines), N_PAST_SIGNALS), np.float16)
        overall, gaps = np.broadcast_to(found.overall, found.lines.shape), np.broadcast_to(gaps, len(signals))
        for start in range(0, len(signals), _CACHED_ROWS):
            rows = slice(start, start + _CACHED_ROWS)
            signals[rows] = self._signals(found.lines[rows].T.copy(), overall[rows].T, gaps[rows]).T
        return signals

    def _signals(self, lines: Array, overall: Array, gaps: Array) -> Array:
        """Here the rows lie along the last axis, where NumPy is fastest."""
        shortest, longest = self._half_lives[[0, -1]]
        click_rate = (overall[_OTHERS - 1] + 0.5) / (overall[_OTHERS - 1] + overall[-1] + 1)
        clicks, others = lines[_CLICKS:_OTHERS], lines[_OTHERS:]
        counts = clicks + others
        more_clicks = (clicks + _PRIOR_ROWS) / (counts * click_rate + _PRIOR_ROWS)
        more_others = (others + _PRIOR_ROWS) / (counts * (1 - click_rate) + _PRIOR_ROWS)
        is_seen = lines[LAST] > -np.inf
        latest = np.where(is_seen, overall[LAST], 0)
        # An unseen value may have been shown ever since the feed stopped.
        ages = np.where(is_seen, latest - lines[FIRST], 0) + gaps
        signals = np.empty((N_PAST_SIGNALS, len(ages)), np.float32)
        signals[:N_HALF_LIVES] = np.log(1 + counts) / 4
        signals[N_HALF_LIVES:-2] = np.log(more_clicks / more_others)
        # With no cap, the age of a lasting value would be the date, and serving would see only new ones.
        signals[-2] = np.log(1 + np.minimum(ages, longest / 2) / shortest) / 4
        signals[-1] = (1 + (latest - lines[LAST] + gaps) / shortest) ** -0.25
        return signals

    def __add__(self, other: "Counters") -> "Counters":
        """The counters that have taken in the outcomes of both."""
        keys, lines = np.unique(
            np.append(self.arrays["keys"][1:], other.arrays["keys"][1:]), return_inverse=True
        )
        both = np.stack([self.tallies.blank(len(keys) + 1)] * 2)
        for tallies, part, places in zip(both, (self, other), np.split(1 + lines, [len(self)]), strict=True):
            tallies[np.append(OVERALL, places)] = part.arrays["tallies"]
        total = self.tallies.blank(len(keys) + 1)
        total[:, FIRST] = both[:, :, FIRST].min(axis=0)
        total[:, LAST] = both[:, :, LAST].max(axis=0)
        decays = np.exp2((both[:, :, LAST] - total[:, LAST])[:, :, None] / np.tile(self._half_lives, 2))
        total[:, _CLICKS:] = (decays * both[:, :, _CLICKS:]).sum(axis=0)
        return Counters(self._half_lives.tolist(), np.append(np.uint64(0), keys), total)


_NO_EVENTS = Events.of(np.zeros(0), np.zeros(0, np.uint8))
_ZERO, _ONE = np.zeros(1, np.int64), np.ones(1, np.int64)


def fingerprints(times: Array, keys: Sequence[Array], layout: int, details: Sequence[Array]) -> Array:
    """Each row's 64 bits: a hash of what every delivery holds, the layout, and a hash of the details.

    The `layout` says which details these rows came with. Rows of two layouts are compared without them.
    """
    milliseconds = np.round(1000 * times).astype(np.int64)
    cores = cross_keys([milliseconds, *keys]) >> np.uint64(_LAYOUT_BITS + _DETAIL_BITS)
    hashes = cross_keys([cores, *details]) >> np.uint64(64 - _DETAIL_BITS)
    return (cores << np.uint64(_LAYOUT_BITS) | np.uint64(layout)) << np.uint64(_DETAIL_BITS) | hashes


def newest_rows(sorted_times: Array) -> slice:
    """The training rows to list. Rows of one time stay together."""
    return slice(np.searchsorted(sorted_times, sorted_times[-MAX_TRAINING_ROWS:][0]), None)


class _Run(NamedTuple):
    """Rows in order of fingerprint."""

    fingerprints: Array
    times: Array

    @classmethod
    def of(cls, *parts: tuple[Array, Array]) -> "_Run":
        fingerprints, times = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(fingerprints, kind="stable")
        return cls(fingerprints[order], times[order])


@dataclass
class Ledger:
    """The fingerprints of the newest rows that a model holds, by which it knows one that comes again.

    It is a multiset: a row counts as often as the batch that held it most often.
    """

    horizon: float
    """Rows before this time are not listed, and pass for taken in."""
    runs: tuple[_Run, ...] = ()
    """Each is far shorter than the one before, so a small batch rewrites little. None is changed in place."""
    support: float = 0
    """The evidence so far that the feed has resumed after a pause."""

    @classmethod
    def of_training(cls, times: Array, keys: Sequence[Array]) -> Self:
        return cls(float(times.min()), (_Run.of((fingerprints(times, keys, _TRAINING_LAYOUT, []), times)),))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], latest_outcome: float) -> Self:
        """Where no ledger was stored, all rows up to the latest outcome pass for taken in."""
        if "ledger.state" not in arrays:
            return cls(math.nextafter(latest_outcome, math.inf))
        horizon, support = arrays["ledger.state"].tolist()
        return cls(horizon, (_Run(arrays["ledger.fingerprints"], arrays["ledger.times"]),), support)

    @property
    def arrays(self) -> dict[str, Array]:
        run = _Run.of((np.zeros(0, np.uint64), np.zeros(0)), *self.runs)
        state = np.array([self.horizon, self.support])
        return {"ledger.fingerprints": run.fingerprints, "ledger.times": run.times, "ledger.state": state}

    @property
    def n_alike(self) -> float:
        """How many other listed rows share a row's time and counted values, on average."""
        cores = self.runs[0].fingerprints[:_SAMPLE_ROWS] if self.runs else np.zeros(0, np.uint64)
        return float(self._count(cores, _LAYOUT_BITS + _DETAIL_BITS).mean() - 1) if len(cores) else 0.0

    def new_rows(self, fingerprints: Array, times: Array) -> Array:
        """The places of the rows that it does not list. They all have one layout."""
        rows = np.flatnonzero(times >= self.horizon)
        rows = rows[np.argsort(fingerprints[rows], kind="stable")]
        rows = rows[_ranks(fingerprints[rows]) >= self._count(fingerprints[rows], 0)]
        left = fingerprints[rows]
        core_shift = _LAYOUT_BITS + _DETAIL_BITS
        n_of_other_layouts = self._count(left, core_shift) - self._count(left, _DETAIL_BITS)
        return rows[_ranks(left >> np.uint64(core_shift)) >= n_of_other_layouts]

    def add(self, fingerprints: Array, times: Array) -> None:
        runs = [*self.runs, _Run.of((fingerprints, times))]
        while len(runs) > 1 and len(runs[-2].times) <= _RUN_RATIO * len(runs[-1].times):
            runs[-2:] = [_Run.of(*runs[-2:])]
        self.runs = tuple(runs)
        if sum(len(run.times) for run in runs) > _SLACK * MAX_ROWS:
            self._forget_oldest()

    def _forget_oldest(self) -> None:
        """Rows of one time stay together, so that the rest of a day is never taken for old."""
        times = np.concatenate([run.times for run in self.runs])
        self.horizon = float(np.partition(times, -MAX_ROWS)[-MAX_ROWS])
        self.runs = tuple(_Run(*(array[run.times >= self.horizon] for array in run)) for run in self.runs)

    def _count(self, fingerprints: Array, n_ignored_bits: int) -> Array:
        """How many listed rows have each fingerprint, but for its last bits."""
        mask = np.uint64(2**n_ignored_bits - 1)
        lows, highs = fingerprints & ~mask, fingerprints | mask
        counts = np.zeros(len(fingerprints), np.int64)
        for run in self.runs:
            counts += run.fingerprints.searchsorted(highs, "right") - run.fingerprints.searchsorted(lows)
        return counts


def _ranks(ordered: Array) -> Array:
    """How many equal values come before each."""
    return np.arange(len(ordered)) - ordered.searchsorted(ordered)
