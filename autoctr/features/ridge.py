"""Ridge regression of clicks on what distinct values hold, within groups and out of fold."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from autoctr.rows import Rows, sampled_rows
from autoctr.tasks.task import Array

if TYPE_CHECKING:
    from autoctr.features.target_encoding import Outcomes

_N_FOLDS = 5
_MAX_ROWS = 300_000
_PENALTIES = 2.0 ** np.arange(10, -6, -1)
"""In units of the weight that a value has on average."""
_MIN_VARYING_SHARE = 0.2
_TOLERANCE = 1e-2
_MAX_STEPS = 50

Blocks = Sequence[Any]
"""Dense or sparse matrices side by side, with a row for each distinct value."""


def product(blocks: Blocks, weights: Array) -> Array:
    parts = np.split(
        weights.astype(np.float32), np.cumsum([block.shape[1] for block in blocks[:-1]], dtype=int)
    )
    return np.sum([block @ part for block, part in zip(blocks, parts, strict=True)], axis=0)


def cross_fitted(blocks: Blocks, codes: Array, outcomes: "Outcomes") -> tuple[Array, Array]:
    """The weights from all rows, and each row's score from the other folds. `codes` are the rows' values.

    The penalty is the one of a few under which those scores do best.
    """
    rows = outcomes.rows
    groups, folds = _groups(rows, codes), _folds(outcomes)
    sample = sampled_rows(rows, _MAX_ROWS, outcomes.seed) if len(rows) > _MAX_ROWS else np.arange(len(rows))

    def regression(places: Array) -> _Regression:
        return _Regression(blocks, codes[places], rows[places], groups[places])

    whole = regression(sample)
    fits = [regression(sample[folds[sample] != fold]) for fold in range(_N_FOLDS)]
    best_loss, best_penalty, best_scores = np.inf, _PENALTIES[0], np.zeros(len(rows), np.float32)
    for penalty in _PENALTIES:
        scores = np.stack([product(blocks, fit.solve(penalty)) for fit in fits])[folds, codes]
        loss = whole.loss(scores[sample])
        if loss >= best_loss:
            break
        best_loss, best_penalty, best_scores = loss, penalty, scores
    return whole.solve(best_penalty).astype(np.float32), best_scores


def _groups(rows: Rows, codes: Array) -> Array:
    """The requests or groups, if values differ within them. Their levels would hide what the values do."""
    for keys in (rows.units, rows.groups):
        if keys is not None:
            groups = pd.factorize(keys)[0]
            n_values = pd.Series(codes).groupby(groups).nunique().to_numpy()
            if np.mean(n_values[groups] > 1) >= _MIN_VARYING_SHARE:
                return groups
    return np.zeros(len(rows), np.intp)


def _folds(outcomes: "Outcomes") -> Array:
    """No unit is cut. Under a split by time they are spans of time, each with new values of its own."""
    rows = outcomes.rows
    units = np.arange(len(rows)) if rows.units is None else pd.factorize(rows.units)[0]
    draws = np.random.default_rng(outcomes.seed).random(units.max() + 1)
    starts = np.zeros(len(draws))
    if outcomes.periods is not None:
        starts[units] = outcomes.periods
    return (np.argsort(np.lexsort((draws, starts))) * _N_FOLDS // len(draws))[units]


class _Regression:
    """One Newton step of a logistic regression that has a level for each group, from those levels."""

    def __init__(self, blocks: Blocks, codes: Array, rows: Rows, groups: Array) -> None:
        self._blocks, self._codes, self._groups = blocks, codes, pd.factorize(groups)[0]
        weights = np.ones(len(rows)) if rows.weights is None else rows.weights.astype(np.float64)
        rates = self._group_means(rows.labels, weights)
        self._curvatures = weights * rates * (1 - rates)
        self._slopes = weights * (rows.labels - rates)
        self._unit = self._curvatures.sum() / max(1, len(np.unique(codes[self._curvatures > 0])))
        self._gradient = self._transposed(self._slopes)
        self._weights = np.zeros(len(self._gradient))

    def solve(self, penalty: float) -> Array:
        """It starts from the last solution."""
        from scipy.sparse.linalg import LinearOperator, cg  # Scoring needs no solver.

        def curved(weights: Array) -> Array:
            scores = self._centred(product(self._blocks, weights)[self._codes])
            return self._transposed(self._curvatures * scores) + penalty * self._unit * weights

        hessian = LinearOperator((len(self._weights),) * 2, curved, dtype=np.float64)
        self._weights = cg(hessian, self._gradient, self._weights, rtol=_TOLERANCE, maxiter=_MAX_STEPS)[0]
        return self._weights

    def loss(self, scores: Array) -> float:
        centred = self._centred(scores)
        return float(self._curvatures @ centred**2 / 2 - self._slopes @ centred)

    def _centred(self, scores: Array) -> Array:
        return scores - self._group_means(scores, self._curvatures)

    def _group_means(self, values: Array, weights: Array) -> Array:
        totals = np.maximum(np.bincount(self._groups, weights), 1e-30)
        return (np.bincount(self._groups, weights * values) / totals)[self._groups]

    def _transposed(self, by_row: Array) -> Array:
        by_value = np.bincount(self._codes, by_row, self._blocks[0].shape[0]).astype(np.float32)
        return np.concatenate([by_value @ block for block in self._blocks], dtype=np.float64)
