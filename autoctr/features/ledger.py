"""The fingerprints of the newest events that a model holds, by which it knows one that comes again."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from autoctr.tasks.task import Array
from autoctr.values.keys import cross_keys

MAX_TRAINING_ROWS = 250_000
MAX_ROWS = 2_000_000

_DETAIL_BITS = 24
_LAYOUT_BITS = 4
_TRAINING_LAYOUT = 2**_LAYOUT_BITS - 1
_RUN_RATIO = 8
_SLACK = 1.25
_SAMPLE_ROWS = 2000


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
    """A multiset: a row counts as often as the batch that held it most often."""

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
