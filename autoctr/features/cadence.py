"""How closely a log's events follow one another, and so which times are out of step with the rest."""

import math
from typing import Self

import numpy as np

from autoctr.config import Config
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


class Cadence(Config):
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
