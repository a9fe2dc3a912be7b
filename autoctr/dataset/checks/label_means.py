"""Finds columns that were computed from the log's own labels: an item's click rate, or a report's CTR.

A value's clicks are its true rate plus luck. An honest column may know the rate, but never the luck. So a
column gives itself away if it leaves far less of the clicks unexplained than luck alone would.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from autoctr.dataset.checks.leaks import Leak, is_named_outcome
from autoctr.dataset.determinants import first_rows
from autoctr.dataset.log import Log
from autoctr.rows import Rows
from autoctr.schema import Column
from autoctr.tasks.task import Array

_MAX_ROWS = 300_000
_MAX_KEYS = 3
_N_WINDOWS = 4
_MIN_VALUES = 8
_MAX_UNEXPLAINED = 0.4
_HONEST_UNEXPLAINED = 0.7
"""As a share of luck. It is under 1, since other columns explain some of what passes for luck here."""
_MAX_CHANCE = 1e-6
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_REPORTED_WORDS = "cost spend spent conversions conv installs purchases orders leads sales"


def find_label_means(log: Log) -> list[Leak]:
    """The log's rows must be as they were read, with their clicks and impressions still counted."""
    columns = [column for column in log.schema.features if column.role in ("number", "category")]
    causes = dict(_report_outcomes(log, columns)) if log.rows.impressions is not None else {}
    by_key: dict[Column, list[Column]] = {}
    for column in columns:
        # A number groups rows itself, which finds a mean whose key is absent, or is several columns.
        for key in log.determinants.of(column)[:_MAX_KEYS] + [column] * (column.role == "number"):
            by_key.setdefault(key, []).append(column)
    for key in sorted(by_key, key=lambda key: key.role == "number"):
        for label, totals in _totals_by(key, log):
            for column in by_key[key]:
                if column.name not in causes and totals.are_known_by(log.spool.take(column, totals.rows)):
                    whose = "its rows" if key == column else f"each {key.name!r}"
                    causes[column.name] = f"holds these very rows' mean or total of {label!r} for {whose}"
    return [Leak(name, f"column {name!r} {cause}", is_certain=True) for name, cause in causes.items()]


@dataclass(frozen=True)
class _Totals:
    """A label, summed over the rows of each value of a key."""

    rows: Array
    """One row of each value."""
    sizes: Array
    sums: Array
    luck: Array
    """The variance that each sum has by chance."""

    @classmethod
    def of(cls, keys: Array, places: Array, rows: Rows) -> Self:
        is_amount = rows.task.kind == "amount"
        labels = (rows.labels if is_amount else rows.clicks).astype(float)
        firsts = first_rows(keys)
        sizes = np.bincount(firsts, rows.impressions)
        kept = np.flatnonzero(sizes > 1)
        sums, squares = (np.bincount(firsts, own)[kept] for own in (labels, labels ** (1 + is_amount)))
        sizes = sizes[kept].astype(float)
        return cls(places[kept], sizes, sums, np.maximum(0, sizes * squares - sums**2) / (sizes - 1))

    def __getitem__(self, kept: Array) -> Self:
        return type(self)(self.rows[kept], self.sizes[kept], self.sums[kept], self.luck[kept])

    def are_known_by(self, values: Array) -> bool:
        """Whether a column, which has these values at `rows`, knows the luck in the sums."""
        is_number = values.dtype == np.float64
        if is_number and not (is_finite := np.isfinite(values)).all():
            return self[is_finite].are_known_by(values[is_finite])
        if np.count_nonzero(self.luck) < _MIN_VALUES or len(pd.unique(values)) < 2:
            return False
        plain = [np.ones(len(values)), self.sizes]
        fits = [self._fit_levels(values, term) for term in plain]
        if is_number:
            # A count is a line in the value, a rate one in value times size, and a smoothed rate has both.
            scaled = (values - values.mean()) / values.std()
            fits.append(self._fit([*plain, scaled, *(self.sizes * scaled**power for power in (1, 2, 3))]))
        # Where sampling fixed each value's clicks there is no luck, and every column seems to know it.
        return any(_beats_luck(*fit) for fit in fits) and self._fit(plain)[0] > _HONEST_UNEXPLAINED

    @property
    def _scales(self) -> Array:
        """Puts large and small values on one footing, so that no few decide."""
        return (self.luck + self.sizes * self.luck.sum() / self.sizes.sum()) ** -0.5

    def _fit(self, terms: list[Array]) -> tuple[float, float]:
        """Least squares on these terms."""
        design = np.column_stack(terms) * self._scales[:, None]
        basis, lengths, _ = np.linalg.svd(design / np.linalg.norm(design, axis=0), full_matrices=False)
        basis = basis[:, lengths > 1e-9]
        return self._unexplained(basis @ (basis.T @ (self.sums * self._scales)), (basis**2).sum(axis=1))

    def _fit_levels(self, values: Array, term: Array) -> tuple[float, float]:
        """Least squares on one term, with a factor of its own for each level of the column."""
        levels = pd.factorize(values)[0]
        term = term * self._scales
        shares = term / np.bincount(levels, term**2)[levels]
        fitted = shares * np.bincount(levels, term * self.sums * self._scales)[levels]
        return self._unexplained(fitted, shares * term)

    def _unexplained(self, fitted: Array, leverages: Array) -> tuple[float, float]:
        """What a fit leaves, as a share of what luck would, and the degrees of freedom behind that."""
        luck = self.luck * self._scales**2
        freedom = np.maximum(0, 1 - leverages)
        expected = float(luck @ freedom)
        if expected < 1e-6:
            return 1, 0
        left = float(np.sum((self.sums * self._scales - fitted) ** 2))
        return left / expected, expected**2 / float(luck**2 @ freedom)


def _beats_luck(unexplained: float, freedom: float) -> bool:
    if unexplained > _MAX_UNEXPLAINED or freedom < 2:
        return False
    ratio = unexplained / _HONEST_UNEXPLAINED
    return bool((ratio * np.exp(1 - ratio)) ** (freedom / 2) < _MAX_CHANCE)  # Chernoff's bound on chi-square.


def _totals_by(key: Column, log: Log) -> Iterator[tuple[str, _Totals]]:
    """For each label, over each set of rows that a mean may be from. A large log gives some of its values."""
    keys = log.spool.array(key).view(np.uint64)
    limit = np.uint64(np.iinfo(np.uint64).max // max(1, len(keys) // _MAX_ROWS))
    sampled = np.flatnonzero((keys + _MULTIPLIER) * _MULTIPLIER <= limit)
    subsets = [sampled, sampled[log.parts[sampled] == 0]] if log.parts.any() else [sampled]
    if key.role != "number":
        subsets += _newest(sampled, log)
    for label, rows in zip(log.schema.labels, log.rows.by_label, strict=True):
        for places in subsets:
            places = places if rows.weights is None else places[rows.weights[places] > 0]
            yield label.name, _Totals.of(keys[places], places, rows[places])


def _newest(places: Array, log: Log) -> list[Array]:
    """The newest half of these rows, the newest quarter and so on. One is close to any trailing window."""
    times = (column for column in log.schema.with_role("time") if not log.determinants.of(column))
    if column := next(times, None):
        places = places[np.argsort(-log.spool.take(column, places), kind="stable")]
    else:
        places = places[::-1]
    return [places[: len(places) >> halvings] for halvings in range(1, _N_WINDOWS + 1)]


def _report_outcomes(log: Log, columns: list[Column]) -> Iterator[tuple[str, str]]:
    """The columns of a report that follow from their own row's clicks, each with the cause."""
    assert log.rows.impressions is not None
    places = log.spool.sampled_rows(_MAX_ROWS)
    places = places[log.rows.impressions[places] > 0]
    rates = log.rows.labels[places] / log.rows.impressions[places]
    totals = _Totals.of(places, places, log.rows[places])
    for column in columns:
        values = log.spool.take(column, places)
        is_number = column.role == "number"
        if (is_number and _is_rounded(rates, values)) or totals.are_known_by(
            log.spool.take(column, totals.rows)
        ):
            yield column.name, "holds each row's own click rate, or its clicks"
        elif is_number and is_named_outcome(re.sub("(?i)total", "", column.name), _REPORTED_WORDS):
            per_impression = pd.Series(values / log.rows.impressions[places])
            if per_impression.rank().corr(pd.Series(rates).rank()) > 0.2 + 3 / np.sqrt(len(places)):
                yield column.name, "is named like an outcome, and rises with each row's own clicks"


def _is_rounded(rates: Array, values: Array) -> bool:
    """Whether the values are these rates, perhaps in percent or per mille, to the digits that they have."""
    is_present = np.isfinite(values)
    rates, values = rates[is_present], values[is_present]
    distinct = np.unique(values)
    if len(distinct) < 3 or len(values) < _MIN_VALUES:
        return False
    digits = next((n for n in range(6) if np.allclose(distinct.round(n), distinct, rtol=1e-6, atol=0)), 6)
    return any(
        np.mean(np.abs(scale * rates - values) <= 0.51 * 10.0**-digits) >= 0.95 for scale in (1, 100, 1000)
    )
