"""When each row of a log happened."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from autoctr.config import describe_duration, parse_duration
from autoctr.errors import InputError
from autoctr.schema import Column
from autoctr.tasks.task import Array

ONE_MOMENT = 60
"""Seconds within which rows count as simultaneous."""
_STRAY_SHARE = 0.001
_SAMPLE_ROWS = 200_000


@dataclass(frozen=True)
class Clock:
    """When each row happened."""

    column: Column
    times: Array
    """Seconds since 1970 for a time column, and else whatever the column counts. Some may be NaN."""
    is_of_event: bool = True
    """If not, it is such as a campaign's start, which orders the rows but does not date them."""

    def at(self, rows: Array) -> Self:
        return replace(self, times=self.times[rows])

    def by_unit(self, units: Array) -> Self:
        """With each row at the time of its unit's first row, so that no cut falls inside a unit."""
        firsts = np.full(units.max() + 1, np.nan)
        np.fmin.at(firsts, units, self.times)
        return replace(self, times=firsts[units])

    def holds_out_later_rows(self, n_train: int) -> bool:
        """Whether the rows after the first `n_train` come at or after the last of those, strays aside."""
        train, later = (replace(self, times=times) for times in np.split(self.times, [n_train]))
        if np.isnan(train.times).all():
            return False
        first, last = train.span
        return first < last <= (np.inf if np.isnan(later.times).all() else later.span[0])

    @cached_property
    def span(self) -> tuple[float, float]:
        """The first and the last time, but for a few strays far outside, as from a device's wrong clock."""
        times = self.times[~np.isnan(self.times)]
        sample = np.sort(times[:: max(1, len(times) // _SAMPLE_ROWS)])
        n_strays = min(math.ceil(_STRAY_SHARE * len(sample)), len(sample) // 20)
        low, high = sample[n_strays], sample[-1 - n_strays]
        reach = (high - low) / 10 or np.inf
        return float(times[times >= low - reach].min()), float(times[times <= high + reach].max())

    def length_of(self, gap: str | None) -> float:
        """A duration in the unit of the times. A clock of plain numbers takes a plain number."""
        if gap is None:
            return 0
        if self.column.role != "time" and not gap[-1].isdigit():
            raise InputError(
                f"{self.column.name!r} holds plain numbers, so give --split-gap as one, not {gap}"
            )
        return parse_duration(gap, "the gap")

    def describe_length(self, length: float) -> str:
        return describe_duration(length) if self.column.role == "time" else f"{length:.0f}"

    def describe(self, time: float) -> str:
        return describe_time(time) if self.column.role == "time" else f"{time:.12g}"


def describe_time(seconds: float) -> str:
    moment = np.datetime_as_string(np.datetime64(int(seconds), "s"), unit="m")
    return moment.replace("T", " ").removesuffix(" 00:00")
