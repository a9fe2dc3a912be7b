"""Sums for each key that fade with time. One kernel keeps them in training, replay and serving."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from autoctr.features.categories import ids_in, slot_of, slots_for
from autoctr.features.feature import Arrays, loop
from autoctr.rows import MISSING_KEY, UNKNOWN_ID, Ragged
from autoctr.tasks.task import Array

OVERALL = UNKNOWN_ID
"""No key has this line, so it takes the events of all."""
FIRST, LAST, SUMS = range(3)
"""A line has the times of its first and last event, and then its sums as of the last."""
_CHUNK_ROWS = 1 << 16


class Sets(NamedTuple):
    """Row `i` holds `keys[starts[i]:ends[i]]`. Rows may share their keys, so a large set is never copied."""

    starts: Array
    ends: Array
    keys: Array

    @classmethod
    def of(cls, values: "Array | Ragged | Sets") -> "Sets":
        """A single key is a set of one, and a missing key an empty set."""
        if isinstance(values, Sets):
            return values
        if isinstance(values, Ragged):
            return cls(values.offsets[:-1], values.offsets[1:], values.values)
        starts = np.arange(len(values))
        return cls(starts, starts + (values != MISSING_KEY), values)

    @property
    def sizes(self) -> Array:
        return self.ends - self.starts


@dataclass(frozen=True)
class ReplayOrder:
    """The order in which a replay takes in events and reads rows. One serves all keys."""

    taken: Array
    """The events that are taken in, from the earliest on."""
    asked: Array
    """The rows, from those that know least on."""
    n_known: Array
    """For each of `asked`, how many of `taken` it knows."""

    @classmethod
    def of_reading(cls, rows: Array) -> "ReplayOrder":
        return ReplayOrder(rows[:0], rows, np.zeros(len(rows), np.int64))


class Stream(NamedTuple):
    """Events, each with a key, a time and a value of every amount."""

    keys: Array
    times: Array
    amounts: Sequence[Array]


class Found(NamedTuple):
    """What some rows of a replay found."""

    places: slice
    """Where they are among those asked."""
    lines: Array
    """Each row's line, summed over its keys, as of the latest event that it knows."""
    overall: Array
    n_keys: Array
    """How many of its keys have had an event. Each fades at the longest half-life."""


class Tallies:
    _keys: Array
    _lines: Array

    def __init__(
        self,
        half_lives: Sequence[float],
        sums: Sequence[Sequence[int]],
        max_keys: int,
        keys: Array | None = None,
        tallies: Array | None = None,
    ) -> None:
        """Each sum is of an amount at a half-life, both by their place.

        Once there are `max_keys`, the half that was seen longest ago is forgotten.
        """
        self._half_lives = np.array(half_lives, np.float64)
        self._sums = np.array(sums, np.int64).reshape(-1, 2)
        self._max_keys = max_keys
        self._hold(
            np.zeros(1, np.uint64) if keys is None else keys, self.blank(1) if tallies is None else tallies
        )

    def __len__(self) -> int:
        return self._n_keys

    @property
    def first(self) -> float:
        """The time of the first event, or infinity."""
        return float(self._lines[OVERALL, FIRST])

    @property
    def latest(self) -> float:
        """The time of the latest event, or minus infinity."""
        return float(self._lines[OVERALL, LAST])

    @property
    def arrays(self) -> Arrays:
        return {"keys": self._keys[: len(self) + 1], "tallies": self._lines[: len(self) + 1]}

    @property
    def table(self) -> Arrays:
        """Its arrays with their hash table, which another process can `adopt`."""
        return {**self.arrays, "slots": self._slots}

    def adopt(self, table: Arrays) -> None:
        """Take these arrays for its own, without a copy."""
        self._keys, self._lines, self._slots = table["keys"], table["tallies"], table["slots"]
        self._n_keys = len(self._keys) - 1

    def with_arrays(self, arrays: Arrays) -> Self:
        return type(self)(self._half_lives.tolist(), self._sums.tolist(), self._max_keys, **arrays)

    def blank(self, n_lines: int) -> Array:
        lines = np.zeros((n_lines, SUMS + len(self._sums)))
        lines[:, FIRST] = np.inf
        lines[:, LAST] = -np.inf
        return lines

    def lines_of(self, keys: Array) -> Array:
        """Each key's line until more events come, or `OVERALL` if it has none."""
        return ids_in(self._slots, self._keys, keys)

    def add(self, events: Stream, order: Array) -> None:
        """Take in these of the events. Those that come late count as if they had come in order."""
        for start in range(0, len(order), _CHUNK_ROWS):
            self._add_and_read(events, order[start : start + _CHUNK_ROWS], _NO_ROWS, _NO_KEYS, _NO_SETS)

    def replay(self, events: Stream, order: ReplayOrder, prefixes: Array, sets: Sets) -> Iterator[Found]:
        """Take in the events as they fall due, and read the rows in between.

        A row asks for the key of each member of its set, with its prefix added.
        """
        n_added = 0
        for start in range(0, len(order.asked), _CHUNK_ROWS):
            chunk = slice(start, start + _CHUNK_ROWS)
            rows, n_known = order.asked[chunk], order.n_known[chunk].astype(np.int64)
            taken = order.taken[n_added : n_known[-1]]
            asked = Sets(sets.starts[rows], sets.ends[rows], sets.keys)
            yield Found(chunk, *self._add_and_read(events, taken, n_known - n_added, prefixes[rows], asked))
            n_added += len(taken)
        self.add(events, order.taken[n_added:])

    def standing(self) -> Found:
        """What a key that it lacks would find, and then each of its own."""
        lines = self.arrays["tallies"].copy()
        overall, lines[OVERALL] = lines[[OVERALL]], self.blank(1)
        decays = np.exp2((lines[1:, [LAST]] - self.latest) / self._half_lives)
        lines[1:, SUMS:] *= decays[:, self._sums[:, 1]]
        return Found(slice(None), lines, overall, np.append(0, decays[:, -1]))

    def _add_and_read(
        self, events: Stream, taken: Array, n_known: Array, prefixes: Array, sets: Sets
    ) -> tuple[Array, Array, Array]:
        found = (self.blank(len(n_known)), self.blank(len(n_known)), np.zeros(len(n_known)))
        asked = (n_known, prefixes, sets.starts, sets.ends, np.require(sets.keys, np.uint64, ["C", "W"]))
        row = 0
        for start in range(0, max(1, len(taken)), _CHUNK_ROWS):
            chunk = taken[start : start + _CHUNK_ROWS]
            amounts = np.empty((len(chunk), len(events.amounts)))
            for place, amount in enumerate(events.amounts):
                amounts[:, place] = amount[chunk]
            added = (events.keys[chunk], events.times[chunk], amounts, start)
            event = 0
            while True:
                table = (self._slots, self._keys, self._lines, self._half_lives, self._sums)
                self._n_keys, event, row = _advance(*table, *added, *asked, *found, len(self), event, row)
                if event == len(chunk):
                    break
                self._make_room()
        return found

    def _make_room(self) -> None:
        keys, lines = self._keys, self._lines
        if len(self) >= self._max_keys:
            latest = np.argsort(lines[1:, LAST], kind="stable")[-(self._max_keys // 2) :]
            kept = np.append(OVERALL, 1 + np.sort(latest))
            keys, lines = keys[kept], lines[kept]
        self._hold(keys, lines, n_free=min(len(keys), self._max_keys + 1 - len(keys)))

    def _hold(self, keys: Array, lines: Array, n_free: int = 0) -> None:
        self._n_keys = len(keys) - 1
        self._keys = np.append(keys, np.zeros(n_free, np.uint64))
        self._lines = np.zeros((len(self._keys), lines.shape[1]))  # Free lines take no memory until written.
        self._lines[: len(lines)] = lines
        self.__dict__.pop("_slots", None)

    @cached_property
    def _slots(self) -> Array:
        return slots_for(self.arrays["keys"], capacity=len(self._keys))


_NO_ROWS = np.zeros(0, np.int64)
_NO_KEYS = np.zeros(0, np.uint64)
_NO_SETS = Sets(_NO_ROWS, _NO_ROWS, _NO_KEYS)
NO_EVENTS = Stream(_NO_KEYS, np.zeros(0), ())


@loop()
def _advance(
    slots: Array,
    known_keys: Array,
    lines: Array,
    half_lives: Array,
    sums: Array,
    keys: Array,
    times: Array,
    amounts: Array,
    n_before: int,
    n_known: Array,
    prefixes: Array,
    starts: Array,
    ends: Array,
    members: Array,
    found: Array,
    overall: Array,
    n_found: Array,
    n_keys: int,
    event: int,
    row: int,
) -> tuple[int, int, int]:
    """Read rows and add events by turns, until these end or the table is full. Returns how far it got."""
    decays = np.empty(len(half_lives))
    while True:
        while row < len(n_known) and n_known[row] <= n_before + event:
            for place in range(lines.shape[1]):
                overall[row, place] = lines[OVERALL, place]
            for member in range(starts[row], ends[row]):
                line = slots[slot_of(slots, known_keys, prefixes[row] + members[member])]
                if line != UNKNOWN_ID:
                    _fill_decays(decays, lines[OVERALL, LAST] - lines[line, LAST], half_lives)
                    for place in range(len(sums)):
                        found[row, SUMS + place] += decays[sums[place, 1]] * lines[line, SUMS + place]
                    found[row, FIRST] = min(found[row, FIRST], lines[line, FIRST])
                    found[row, LAST] = max(found[row, LAST], lines[line, LAST])
                    n_found[row] += decays[-1]
            row += 1
        if event == len(keys):
            return n_keys, event, row
        slot = slot_of(slots, known_keys, keys[event])
        if slots[slot] == UNKNOWN_ID:
            if n_keys + 1 == len(known_keys):
                return n_keys, event, row
            n_keys += 1
            slots[slot] = n_keys
            known_keys[n_keys] = keys[event]
            lines[n_keys, FIRST] = lines[n_keys, LAST] = times[event]
        for line in (np.int64(slots[slot]), OVERALL):
            # A later event decays the sums, and an earlier one is decayed.
            elapsed = times[event] - lines[line, LAST]
            _fill_decays(decays, abs(elapsed), half_lives)
            for place in range(len(sums)):
                decay, amount = decays[sums[place, 1]], amounts[event, sums[place, 0]]
                if elapsed > 0:
                    lines[line, SUMS + place] = decay * lines[line, SUMS + place] + amount
                else:
                    lines[line, SUMS + place] += decay * amount
            lines[line, FIRST] = min(lines[line, FIRST], times[event])
            lines[line, LAST] = max(lines[line, LAST], times[event])
        event += 1


@loop(inline="always")
def _fill_decays(decays: Array, elapsed: float, half_lives: Array) -> None:
    for place in range(len(half_lives)):
        decays[place] = np.exp2(-elapsed / half_lives[place]) if elapsed else 1.0
