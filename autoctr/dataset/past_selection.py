"""Finds the fields and pairs whose past says most about a click, by forward selection and least squares."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from autoctr.features.past import Events, Past
from autoctr.features.timeline import Timeline
from autoctr.rows import N_PAST_SIGNALS, FieldTuple
from autoctr.tasks.task import Array
from autoctr.values.keys import cross_keys

_JUDGED_ROWS = 80_000
_N_THREADS = 4
_MIN_CHI_SQUARE = 40
"""Signals that explain nothing reach this once in some 10,000 tries."""


class PastSelection:
    def __init__(self, timeline: Timeline, events: Events, keys: Mapping[int, Array]) -> None:
        """The events are in order of time, and `keys` has each candidate field's."""
        self._timeline = timeline
        self._events = events
        self._keys = keys
        self._schedule = timeline.training(events)
        # The first rows know too little to judge by.
        self._judged = slice(max(len(events) // 4, len(events) - _JUDGED_ROWS), None)

    def extend(
        self, chosen: Sequence[FieldTuple], candidates: Sequence[FieldTuple], limit: int
    ) -> list[FieldTuple]:
        """Add the candidate that explains most of what is left, for as long as that is beyond chance."""
        chosen = list(chosen)
        everything = list(dict.fromkeys([*chosen, *candidates]))
        labels = self._events.clicks[self._judged] > 0
        with ThreadPoolExecutor(_N_THREADS) as pool:
            columns = np.column_stack([*pool.map(self._signals, everything), labels]).astype(np.float64)
        columns -= columns.mean(axis=0)
        products = columns.T @ columns
        places = {parts: N_PAST_SIGNALS * n + np.arange(N_PAST_SIGNALS) for n, parts in enumerate(everything)}

        def unexplained(fields: list[FieldTuple]) -> float:
            used = np.array([places[parts] for parts in fields], int).ravel()
            ridged = products[np.ix_(used, used)] + np.eye(len(used))
            return products[-1, -1] - products[used, -1] @ np.linalg.solve(ridged, products[used, -1])

        while len(chosen) < min(limit, len(everything)):
            left, best = min(
                (unexplained([*chosen, parts]), parts) for parts in everything if parts not in chosen
            )
            if len(labels) * (unexplained(chosen) - left) <= _MIN_CHI_SQUARE * left:
                break
            chosen.append(best)
        return chosen

    def _signals(self, parts: FieldTuple) -> Array:
        keys = cross_keys([self._keys[part] for part in parts])
        return Past(self._timeline.half_lives).replay(keys, self._events, self._schedule)[self._judged]
