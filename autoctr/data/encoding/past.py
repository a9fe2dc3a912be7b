"""The recent outcomes of each of a field's values, whether or not training saw the value."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from autoctr.data.arrays import N_HALF_LIVES, N_PAST_SIGNALS, UNKNOWN_ID, Array
from autoctr.data.encoding.vocabulary import slot_of, slots_for
from autoctr.jit import kernel

MAX_VALUES = 500_000
"""A field that has this many values forgets the half that was seen longest ago."""
LOCK = threading.RLock()
"""Held while a served model's fields are read or changed, so that they all know the same outcomes."""

_PRIOR_ROWS = 2.0
"""A rate is pulled towards the overall rate as if by this many expected clicks, and as many non-clicks."""
_CHUNK_ROWS = 1 << 18
_OVERALL = UNKNOWN_ID
"""No value has this line of the tallies, so it takes the outcomes of all."""
_FIRST, _LAST, _CLICKS = range(3)
_OTHERS = _CLICKS + N_HALF_LIVES
_WIDTH = _OTHERS + N_HALF_LIVES


@dataclass(frozen=True)
class Events:
    """When each row happened, and its numbers of clicks and non-clicks."""

    times: Array
    clicks: Array
    others: Array

    @classmethod
    def of(cls, times: Array, labels: Array, impressions: Array | None = None) -> Self:
        """Each row has one label, and stands for this many impressions."""
        shown = np.float32(1) if impressions is None else impressions.astype(np.float32)
        return cls(times, shown * labels, shown * (1 - labels))

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: Array | slice) -> "Events":
        return Events(self.times[rows], self.clicks[rows], self.others[rows])

    @cached_property
    def order(self) -> Array:
        """The rows from the earliest on, without those that have no time."""
        return np.argsort(self.times, kind="stable")[: np.count_nonzero(~np.isnan(self.times))]


class Past:
    """Each value's clicks and non-clicks, decayed at several half-lives, and when it was first and last seen.

    Signals are as of the latest outcome that it knows, so they do not fade while none comes in.
    """

    _keys: Array
    _tallies: Array
    _slots: Array

    def __init__(
        self, half_lives: Sequence[float], keys: Array | None = None, tallies: Array | None = None
    ) -> None:
        self._half_lives = np.array(half_lives, np.float64)
        self._hold(
            np.zeros(1, np.uint64) if keys is None else keys, _blank(1) if tallies is None else tallies
        )

    def __len__(self) -> int:
        return self._n_values

    @property
    def latest(self) -> float:
        """The time of the latest outcome, or minus infinity."""
        return float(self._tallies[_OVERALL, _LAST])

    @property
    def arrays(self) -> dict[str, Array]:
        """What the constructor needs besides the half-lives."""
        return {"keys": self._keys[: len(self) + 1], "tallies": self._tallies[: len(self) + 1]}

    def copy(self) -> "Past":
        with LOCK:
            return Past(self._half_lives.tolist(), **self.arrays)

    def read(self, keys: Array) -> Array:
        """Each key's signals: its decayed counts, its decayed rates, its age and its recency."""
        return self._add_and_read(_NO_KEYS, _NO_EVENTS, keys, np.zeros(len(keys), np.int64))

    def add(self, keys: Array, events: Events) -> None:
        """Take in outcomes. Those that come late count as if they had come in order."""
        self._add_and_read(keys[events.order], events[events.order], _NO_KEYS, np.zeros(0, np.int64))

    def replay(self, keys: Array, events: Events, n_known: Array, first: int = 0) -> Array:
        """Take in the outcomes in order of time from the `first` on, and give each row its signals.

        `n_known` has, in that order, how many of the earliest outcomes each row may know.
        """
        signals = np.empty((len(keys), N_PAST_SIGNALS), np.float16)
        has_no_time = np.isnan(events.times)
        signals[has_no_time] = self.read(keys[has_no_time])
        order = events.order
        for start in range(0, len(order), _CHUNK_ROWS):
            chunk = slice(start, start + _CHUNK_ROWS)
            known = np.maximum(n_known[chunk] - first, 0)
            added = order[first : first + known[-1]]
            signals[order[chunk]] = self._add_and_read(keys[added], events[added], keys[order[chunk]], known)
            first += len(added)
        self.add(keys[order[first:]], events[order[first:]])
        return signals

    def _add_and_read(self, keys: Array, events: Events, asked: Array, n_known: Array) -> Array:
        signals = np.zeros((len(asked), N_PAST_SIGNALS), np.float32)
        outcomes = (keys, events.times, events.clicks, events.others)
        questions = (np.require(asked, np.uint64, ["C", "W"]), n_known, signals)
        event = row = 0
        while True:
            table = (self._slots, self._keys, self._tallies, self._half_lives)
            self._n_values, event, row = _advance(*table, *outcomes, *questions, len(self), event, row)
            if event == len(keys):
                return signals.astype(np.float16)
            self._make_room()

    def _make_room(self) -> None:
        kept = np.arange(len(self) + 1)
        if len(self) >= MAX_VALUES:
            latest = np.argsort(self._tallies[1:, _LAST], kind="stable")[-(MAX_VALUES // 2) :]
            kept = np.append(_OVERALL, 1 + np.sort(latest))
        self._hold(self._keys[kept], self._tallies[kept], n_free=min(len(kept), MAX_VALUES + 1 - len(kept)))

    def _hold(self, keys: Array, tallies: Array, n_free: int = 0) -> None:
        self._n_values = len(keys) - 1
        self._keys = np.append(keys, np.zeros(n_free, np.uint64))
        self._tallies = np.concatenate([tallies, _blank(n_free)])
        self._slots = slots_for(self._keys[: len(keys)], capacity=len(self._keys))


_NO_KEYS = np.zeros(0, np.uint64)
_NO_EVENTS = Events.of(np.zeros(0), np.zeros(0, np.uint8))


def _blank(n_lines: int) -> Array:
    tallies = np.zeros((n_lines, _WIDTH))
    tallies[:, _FIRST] = np.inf
    tallies[:, _LAST] = -np.inf
    return tallies


@kernel(nogil=True)
def _advance(
    slots: Array,
    known_keys: Array,
    tallies: Array,
    half_lives: Array,
    keys: Array,
    times: Array,
    clicks: Array,
    others: Array,
    asked: Array,
    n_known: Array,
    signals: Array,
    n_values: int,
    event: int,
    row: int,
) -> tuple[int, int, int]:
    """Read rows and add events by turns, until all are done or the table is full. Returns how far it got."""
    while True:
        while row < len(asked) and n_known[row] <= event:
            value = slots[slot_of(slots, known_keys, asked[row])]
            if value != UNKNOWN_ID:
                _read(tallies[value], tallies[_OVERALL], half_lives, signals[row])
            row += 1
        if event == len(keys):
            return n_values, event, row
        slot = slot_of(slots, known_keys, keys[event])
        if slots[slot] == UNKNOWN_ID:
            if n_values + 1 == len(known_keys):
                return n_values, event, row
            n_values += 1
            slots[slot] = n_values
            known_keys[n_values] = keys[event]
        _add(tallies[slots[slot]], half_lives, times[event], clicks[event], others[event])
        _add(tallies[_OVERALL], half_lives, times[event], clicks[event], others[event])
        event += 1


@kernel(nogil=True, inline="always")
def _add(own: Array, half_lives: Array, time: float, clicks: float, others: float) -> None:
    """The sums are as of the value's last event: a later one decays them, and an earlier one is decayed."""
    elapsed = time - own[_LAST]
    for place, half_life in enumerate(half_lives):
        decay = np.exp2(-abs(elapsed) / half_life) if elapsed else 1.0
        old_share, new_share = (decay, 1.0) if elapsed > 0 else (1.0, decay)
        own[_CLICKS + place] = old_share * own[_CLICKS + place] + new_share * clicks
        own[_OTHERS + place] = old_share * own[_OTHERS + place] + new_share * others
    own[_FIRST] = min(own[_FIRST], time)
    own[_LAST] = max(own[_LAST], time)


@kernel(nogil=True, inline="always")
def _read(own: Array, overall: Array, half_lives: Array, signals: Array) -> None:
    all_clicks = overall[_OTHERS - 1]
    all_others = overall[_WIDTH - 1]
    click_rate = (all_clicks + 0.5) / (all_clicks + all_others + 1)
    since = overall[_LAST] - own[_LAST]
    for place, half_life in enumerate(half_lives):
        decay = np.exp2(-since / half_life)
        clicks = decay * own[_CLICKS + place]
        others = decay * own[_OTHERS + place]
        count = clicks + others
        more_clicks = (clicks + _PRIOR_ROWS) / (count * click_rate + _PRIOR_ROWS)
        more_others = (others + _PRIOR_ROWS) / (count * (1 - click_rate) + _PRIOR_ROWS)
        signals[place] = np.log(1 + count) / 4
        signals[N_HALF_LIVES + place] = np.log(more_clicks / more_others)
    # With no cap, the age of a lasting value would be the date, and serving would see only new ones.
    age = min(overall[_LAST] - own[_FIRST], half_lives[-1] / 2)
    signals[-2] = np.log(1 + age / half_lives[0]) / 4
    signals[-1] = (1 + since / half_lives[0]) ** -0.25
