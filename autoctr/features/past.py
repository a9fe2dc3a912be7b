"""What each prepared row knew of a field's earlier outcomes, in as little room as its schedule allows."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from autoctr.features.counters import Counters, Events, Schedule
from autoctr.packed import Coded, Stored
from autoctr.rows import N_PAST_SIGNALS
from autoctr.tasks.task import Array

_MIN_ROWS_A_TURN = 2000


class Past:
    """Replays a log's parts one after another.

    Frozen counters, and those of a log with rounded times, change at few moments. Rows that share such a turn
    and a value then share one line of signals, which is worked out and stored once.
    """

    def __init__(self, keys: Array, schedules: Sequence[Schedule]) -> None:
        """`keys` are of the rows of all parts, and each part has one of the `schedules`."""
        self._keys = keys
        self._n_replayed = 0
        is_coded = _MIN_ROWS_A_TURN * sum(len(schedule.turns) for schedule in schedules) < len(keys)
        self._codes = np.empty(len(keys), np.uint32) if is_coded else None
        self._lines = [np.empty((0 if is_coded else len(keys), N_PAST_SIGNALS), np.float16)]

    @property
    def signals(self) -> Stored:
        if self._codes is None:
            return self._lines[0]
        table = np.concatenate(self._lines)
        return Coded(self._codes.astype(np.min_scalar_type(len(table)), copy=False), table)

    def replay(self, counters: Counters, events: Events, schedule: Schedule) -> None:
        """Give the next part its signals, while the counters take in its outcomes."""
        part = slice(self._n_replayed, self._n_replayed + len(events))
        self._n_replayed = part.stop
        keys = self._keys[part]
        if self._codes is None:
            counters.replay(keys, events, schedule, out=self._lines[0][part])
            return
        stream, n_taken = events.keyed(keys), 0
        for start, end in pairwise([*schedule.turns, len(events)]):
            n_known = int(schedule.n_known[start])
            counters.tallies.add(stream, schedule.taken[n_taken:n_known])
            n_taken = n_known
            rows = schedule.asked[start:end]
            self._codes[part][rows] = self._read(counters, keys[rows], schedule.gaps[start:end])
        counters.tallies.add(stream, schedule.taken[n_taken:])

    def _read(self, counters: Counters, keys: Array, gaps: Array) -> Array:
        """The rows' codes. All values that the counters lack look alike."""
        import pandas as pd  # A small install imports this package's modules without it.

        states = counters.tallies.lines_of(keys).astype(np.int64) << 32
        codes, distinct = pd.factorize(states | gaps.astype(np.float32, copy=False).view(np.uint32))
        examples = np.empty(len(distinct), np.intp)
        examples[codes] = np.arange(len(codes))
        n_before = sum(map(len, self._lines))
        self._lines.append(counters.apply(keys[examples], gaps[examples]))
        return n_before + codes
