"""Chi-squared tests of whether a column, or a pair of columns together, says anything about the label.

Each result is a z-score: about normal where there is no association, and large where there is one.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from autoctr.jit import kernel
from autoctr.rows import Ragged
from autoctr.tasks.task import Array
from autoctr.values.keys import scramble
from autoctr.values.parsing import Values

_N_BUCKETS = 8
_N_PAIR_BUCKETS = 4
_MAX_PAIR_VALUES = 32
_NO_ASSOCIATION = -10.0


@dataclass(frozen=True)
class Residuals:
    """Each row's weighted label less the mean, and the variance that this has by chance."""

    values: Array
    variances: Array

    @classmethod
    def of(cls, labels: Array, weights: Array | None) -> Self:
        weights = np.ones(len(labels)) if weights is None else weights.astype(np.float64)
        values = weights * (labels - np.average(labels, weights=weights))
        return cls(values, weights**2 * (values @ values) / (weights @ weights))

    def __getitem__(self, rows: Array | slice) -> "Residuals":
        return Residuals(self.values[rows], self.variances[rows])


def column_score(values: Values, residuals: Residuals) -> float:
    """Return the best of a column's tests: by its values, a number's buckets and trend, or a list's items."""
    if isinstance(values, Ragged):
        rows = np.repeat(np.arange(len(values)), values.lengths)
        by_item = _score_of_groups(_repeated_values(values.values), residuals[rows])
        return max(by_item, column_score(values.lengths.astype(np.float64), residuals))
    scores = [_score_of_groups(_repeated_values(values), residuals)]
    if values.dtype.kind == "f":
        ranks = _ranks(values)
        scores.append(_score_of_groups(_buckets(ranks, _N_BUCKETS), residuals))
        trend = np.nan_to_num(ranks - 0.5)
        if variance := trend**2 @ residuals.variances:
            scores.append(_z_score((trend @ residuals.values) ** 2 / variance, 1))
    return max(scores)


def coarse_groups(values: Values) -> Array:
    """Put the rows in a few groups, so that the cells of a pair of columns hold several rows each."""
    groups = _repeated_values(_keys(values))
    is_number = not isinstance(values, Ragged) and values.dtype.kind == "f"
    if is_number and len(np.unique(_keys(values))) > _MAX_PAIR_VALUES:
        return _buckets(_ranks(np.asarray(values)), _N_PAIR_BUCKETS).astype(np.uint8)
    places_by_count = np.argsort(np.argsort(-np.bincount(groups), kind="stable"))
    return np.minimum(places_by_count[groups], _MAX_PAIR_VALUES - 1).astype(np.uint8)


def pair_scores(groups: Array, residuals: Residuals) -> Array:
    """Return what each pair says beyond its two columns alone, from `coarse_groups` as [columns, rows]."""
    return _pair_scores(groups, np.stack([residuals.values, residuals.variances], axis=1))


def _keys(values: Values) -> Array:
    return values.sums(scramble(values.values)) if isinstance(values, Ragged) else values


def _repeated_values(keys: Array) -> Array:
    """Number the values from 1. Those that occur once can show no effect of their own, and share 0."""
    groups = pd.factorize(keys, use_na_sentinel=False)[0]
    return np.where(np.bincount(groups)[groups] > 1, groups + 1, 0)


def _ranks(numbers: Array) -> Array:
    ranks = pd.Series(numbers).rank()
    return ((ranks - 0.5) / ranks.count()).to_numpy()


def _buckets(ranks: Array, n_buckets: int) -> Array:
    return np.nan_to_num(ranks * n_buckets, nan=n_buckets).astype(np.int64)


def _score_of_groups(groups: Array, residuals: Residuals) -> float:
    totals = np.stack([np.bincount(groups, part) for part in (residuals.values, residuals.variances)], axis=1)
    statistic, n_groups = _chi_squared(totals.astype(np.float64))
    return _z_score(statistic, n_groups - 1)


@kernel(nogil=True)
def _z_score(statistic: float, freedom: int) -> float:
    """Apply Wilson and Hilferty's cube root, under which a chi-squared statistic is close to normal."""
    if freedom < 1:
        return _NO_ASSOCIATION
    variance = 2 / (9 * freedom)
    return (np.cbrt(max(statistic, 0.0) / freedom) - 1 + variance) / np.sqrt(variance)


@kernel(nogil=True)
def _chi_squared(totals: Array) -> tuple[float, int]:
    """Return the statistic and the number of groups with rows, from their residuals and variances."""
    statistic = 0.0
    n_groups = 0
    for group in range(len(totals)):
        if totals[group, 1] > 0:
            statistic += totals[group, 0] ** 2 / totals[group, 1]
            n_groups += 1
    return statistic, n_groups


@kernel(nogil=True)
def _chi_squared_of_cells(
    first: Array, second: Array, n_first: int, n_second: int, rows: Array
) -> tuple[float, int]:
    totals = np.zeros((n_first * n_second, 2))
    for row in range(len(rows)):
        cell = np.uint64(first[row] * n_second + second[row])
        totals[cell, 0] += rows[row, 0]
        totals[cell, 1] += rows[row, 1]
    return _chi_squared(totals)


@kernel(nogil=True)
def _pair_scores(groups: Array, rows: Array) -> Array:
    n_columns = len(groups)
    sizes = [np.int64(groups[column].max()) + 1 for column in range(n_columns)]
    constant = np.zeros_like(groups[0])
    alone = [_chi_squared_of_cells(groups[n], constant, sizes[n], 1, rows) for n in range(n_columns)]
    scores = np.full((n_columns, n_columns), _NO_ASSOCIATION)
    for first in range(n_columns):
        for second in range(first):
            statistic, n_cells = _chi_squared_of_cells(
                groups[first], groups[second], sizes[first], sizes[second], rows
            )
            scores[first, second] = _z_score(
                statistic - alone[first][0] - alone[second][0],
                n_cells - alone[first][1] - alone[second][1] + 1,
            )
    return scores
