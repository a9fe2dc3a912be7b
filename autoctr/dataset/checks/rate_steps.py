"""Finds a step in a label's rate over time: late labels, a change of sampling, or a real change."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from autoctr.dataset.split.time_column import Clock
from autoctr.rows import Rows
from autoctr.tasks.task import Array

_DAY = 86_400
_HOUR = 3600
_MAX_PERIODS = 100
_MIN_RATIO = 1.5
_SURE_ERRORS = 4.5
_SWINGS = 4
_USUAL_SWING = 0.25
"""The swing between periods that is assumed until the log shows its own. It weighs as one period."""
_SPIKE = 1.8
_MIN_WEEKS = 3
_MAX_UNEXPLAINED = 0.3
_MIN_OLDER_SHARE = 0.1
_MIN_NEWER_SHARE = 0.02
_MIN_TREND_PERIODS = 6
_MAX_DRIFT = 2.5
_MIN_SHARE_OF_TREND = 0.85
_STEP_COST = 6
"""In chi-square: a step is free to stand wherever it fits best."""
_MATURE_RATIO = 0.97
_MARGIN = 1.2
_MIN_KEPT_SHARE = 0.25


def objection_to_rate(label: str, rows: Rows, clock: Clock, gap: float) -> str | None:
    """`gap` is the time that was left out at the end already."""
    if rows.task.kind == "class":
        return None
    width = _period(clock)
    rates = _Rates.of(rows, clock, width)
    rates = rates.without_spikes()
    rates = rates.without_weekdays() if width == _DAY else rates
    step = rates.step()
    if step is None:
        return None
    before, after = rates[:step].rate, rates[step:].rate
    what = f"the share of rows with a positive {label!r}"
    when = clock.describe(np.min(clock.times[clock.times > clock.span[1] - (rates.ages[step] + 1) * width]))
    advice = "If rows were sampled or logged otherwise from then on, give one side only, or a --weight."
    if after < before and (n_periods := rates.n_immature(step)):
        advice = (
            f"If labels arrive late, leave out the newest rows: --split-gap "
            f"{clock.describe_length(gap + n_periods * width)}\n  {advice}"
        )
    return (
        f"From {when} on ({clock.column.name}), {what} is {after:.2%}, and before it was {before:.2%}. "
        "That is far beyond its usual swing, and probabilities would take on the later level.\n"
        f"  {advice}\n  If the change is real: --trust-rate"
    )


def _period(clock: Clock) -> float:
    """Whole days where there are enough, since the hours of a day differ more than days do."""
    first, last = clock.span
    if clock.column.role != "time":
        return math.ceil((last - first) / _MAX_PERIODS) or 1
    unit = _DAY if last - first >= 4 * _DAY else _HOUR if last - first >= 4 * _HOUR else 60
    return unit * (math.ceil((last - first) / unit / _MAX_PERIODS) or 1)


@dataclass(frozen=True)
class _Rates:
    """The periods that have rows, oldest first. Weighted rows count as the plain rows that they are worth."""

    ages: Array
    """How many periods before the newest each one is."""
    positives: Array
    sizes: Array

    @classmethod
    def of(cls, rows: Rows, clock: Clock, width: float) -> Self:
        first, last = clock.span
        untimed = (last - first) // width + 1
        ages = np.nan_to_num((last - clock.times.clip(first, last)) / width, copy=False, nan=untimed)
        cells = 2 * ages.astype(np.int32) + (rows.labels > 0)
        counts = np.bincount(cells, rows.weights, minlength=2 * int(untimed) + 2).reshape(-1, 2)[:-1]
        if rows.weights is not None:
            # A part of a counted row is worth all of its impressions.
            squares = np.square(rows.weights) / (1 if rows.impressions is None else rows.impressions)
            counts = counts * rows.weights.sum(dtype=float) / squares.sum(dtype=float)
        filled = np.flatnonzero(counts.any(axis=1))[::-1]
        return cls(filled, counts[filled, 1], counts[filled].sum(axis=1))

    def __len__(self) -> int:
        return len(self.ages)

    def __getitem__(self, periods: slice | Array) -> Self:
        return type(self)(self.ages[periods], self.positives[periods], self.sizes[periods])

    @property
    def size(self) -> float:
        return float(self.sizes.sum())

    @property
    def rate(self) -> float:
        return float(self.positives.sum() / self.size)

    def without_spikes(self) -> Self:
        """A promotion's day or an outage is no usual swing, and would hide a step."""
        usual = pd.Series(self.positives / self.sizes).rolling(5, center=True).median().to_numpy()
        expected = usual * self.sizes
        is_far = (self.positives > _SPIKE * expected) | (self.positives < expected / _SPIKE)
        return self[~(is_far & (np.abs(self.positives - expected) > _SURE_ERRORS * np.sqrt(expected)))]

    def without_weekdays(self) -> Self:
        """Where the weekday explains most of the swing, each day counts as the ordinary rows it is worth."""
        weekdays = self.ages % 7
        if np.bincount(weekdays, minlength=7).min() < _MIN_WEEKS:
            return self
        rates = pd.Series(self.positives / self.sizes)
        usual = rates.groupby(weekdays).transform("median").to_numpy()
        older = slice(3 * len(self) // 4)
        if not usual.all() or (rates - usual)[older].var() > _MAX_UNEXPLAINED * rates[older].var():
            return self
        return replace(self, sizes=np.maximum(self.positives, self.sizes * usual / usual.mean()))

    def step(self) -> int | None:
        """The first period after the surest step, if any is sure and large."""
        if not len(self) or not 0 < self.rate < 1:
            return None
        if self.rate > 0.5:
            return type(self)(self.ages, self.sizes - self.positives, self.sizes).step()
        errors = {}
        for start in range(1, len(self)):
            older, newer = self[:start], self[start:]
            if older.size < _MIN_OLDER_SHARE * self.size or newer.size < _MIN_NEWER_SHARE * self.size:
                continue
            low, high = sorted((side.positives.sum() + 0.5) / side.size for side in (older, newer))
            # A short side's swing may be the step itself, as where ever fewer labels have arrived.
            swing = max(side.swing() for side in (older, newer) if len(side) >= len(self) / 4)
            luck = (high * min(older.size, newer.size)) ** -0.5
            if math.log(high / low) > max(math.log(_MIN_RATIO), _SWINGS * swing + luck):
                errors[start] = math.sqrt(max(0, 2 * (older.likelihood + newer.likelihood - self.likelihood)))
        surest = max(errors, key=errors.__getitem__, default=None)
        return surest if surest and errors[surest] > _SURE_ERRORS and not self._drifts(surest) else None

    def _drifts(self, step: int) -> bool:
        """Whether a steady and moderate trend explains the rates as well as this step does."""
        if len(self) < _MIN_TREND_PERIODS:
            return False
        rates = self.positives / self.sizes
        trend = np.polyval(np.polyfit(self.ages, rates, 1, w=np.sqrt(self.sizes)), self.ages)
        levels = np.where(np.arange(len(self)) < step, self[:step].rate, self[step:].rate)
        by_trend, by_step = (self.sizes @ (rates - fitted) ** 2 / self.rate for fitted in (trend, levels))
        n_expected = self.sizes[step:] @ trend[step:]
        reaches_end = self.positives[step:].sum() > _MIN_SHARE_OF_TREND * n_expected
        is_moderate = trend.max() < _MAX_DRIFT * trend.min()
        return bool(is_moderate and reaches_end and by_trend <= by_step + _STEP_COST)

    @property
    def likelihood(self) -> float:
        """The log-likelihood of one rate for all periods."""
        return self.size * sum(share * math.log(share) for share in (self.rate, 1 - self.rate) if share > 0)

    def swing(self) -> float:
        """The standard deviation of the periods' true rates, as a share of their mean."""
        variance = 0.0
        if self.rate:
            expected = self.rate * self.sizes
            excess = np.sum((self.positives - expected) ** 2 / expected) - (1 - self.rate) * (len(self) - 1)
            variance = max(0, excess / expected.sum())
        return math.sqrt(variance + _USUAL_SWING**2 / len(self))

    def n_immature(self, step: int) -> int | None:
        """How many periods must go for the newest rows to be at the older rows' level, if enough are left."""
        ends = [end for end in range(step, 1, -1) if self[:end].size >= _MIN_KEPT_SHARE * self.size]
        if not ends:
            return None
        first = next((end for end in ends if self[:end].is_mature), ends[-1])
        # The last labels to arrive are too few to show, so a little more goes.
        wanted = _MARGIN * self.ages[first - 1]
        safer = (end for end in ends if self.ages[end - 1] >= wanted and self[:end].step() is None)
        return int(self.ages[next(safer, first) - 1])

    @property
    def is_mature(self) -> bool:
        """Whether the newest fifth of the periods is at the level of the older half, and there is no step."""
        older, newest = self[: len(self) // 2], self[-max(1, len(self) // 5) :]
        error = math.sqrt(older.rate / newest.size)
        return newest.rate >= _MATURE_RATIO * older.rate - error / 2 and self.step() is None
