"""Ridge regression of clicks on what distinct values hold, mostly within requests, and out of fold."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from autoctr.rows import Rows, sampled_rows
from autoctr.tasks.task import Array

if TYPE_CHECKING:
    from autoctr.features.target_encoding import Outcomes

_N_FOLDS = 5
_N_SPANS = 10
_SHARE_ACROSS_REQUESTS = 0.1
"""Requests differ for many reasons but their values, so what lies between them counts this much."""
_MAX_ROWS = 200_000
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
    """The weights from all rows, and each row's score from the other folds. `codes` are the rows' values."""
    rows = outcomes.rows
    requests, spans = _requests(rows, codes), _spans(outcomes)
    folds = spans * _N_FOLDS // _N_SPANS
    sample = sampled_rows(rows, _MAX_ROWS, outcomes.seed) if len(rows) > _MAX_ROWS else np.arange(len(rows))

    def without(*left_out: int) -> _Regression:
        places = sample[~np.isin(folds[sample], left_out)]
        losses = [_Loss(rows[places], spans[places], 1 if requests is None else _SHARE_ACROSS_REQUESTS)]
        losses += [] if requests is None else [_Loss(rows[places], requests[places], 1)]
        return _Regression(blocks, codes[places], folds[places], losses)

    fits = [without(fold) for fold in range(_N_FOLDS)]
    penalties = _penalties(fits, {pair: without(*pair) for pair in combinations(range(_N_FOLDS), 2)})
    scores = np.stack([fit.scores(penalty) for fit, penalty in zip(fits, penalties, strict=True)])
    return without().solve(float(np.median(penalties))).astype(np.float32), scores[folds, codes]


def _penalties(fits: Sequence["_Regression"], inner: Mapping[tuple[int, int], "_Regression"]) -> Array:
    """Each fold's is chosen among the other folds alone. The `inner` fits each leave out two."""
    best, best_losses = np.full(_N_FOLDS, _PENALTIES[0]), np.full(_N_FOLDS, np.inf)
    falling = set(range(_N_FOLDS))
    for penalty in _PENALTIES:
        scores = {frozenset(pair): fit.scores(penalty) for pair, fit in inner.items() if falling & set(pair)}
        for fold in sorted(falling):
            others = set(range(_N_FOLDS)) - {fold}
            loss = fits[fold].loss({other: scores[frozenset((fold, other))] for other in others})
            if loss < best_losses[fold]:
                best[fold], best_losses[fold] = penalty, loss
            else:
                falling.remove(fold)
    return best


def _requests(rows: Rows, codes: Array) -> Array | None:
    """The requests, or else the groups, if values differ within them."""
    for keys in (rows.units, rows.groups):
        if keys is not None:
            groups = pd.factorize(keys)[0]
            n_values = pd.Series(codes).groupby(groups).nunique().to_numpy()
            if np.mean(n_values[groups] > 1) >= _MIN_VARYING_SHARE:
                return groups
    return None


def _spans(outcomes: "Outcomes") -> Array:
    """Equal shares of the units: by time if later rows are held out, so that each has new values too."""
    rows = outcomes.rows
    units = np.arange(len(rows)) if rows.units is None else pd.factorize(rows.units)[0]
    draws = np.random.default_rng(outcomes.seed).random(units.max() + 1)
    starts = np.zeros(len(draws))
    if outcomes.periods is not None:
        starts[units] = outcomes.periods
    return (np.argsort(np.lexsort((draws, starts))) * _N_SPANS // len(draws))[units]


class _Loss:
    """The log loss to the second order, around each group's own click rate. A group's level is free."""

    def __init__(self, rows: Rows, groups: Array, share: float) -> None:
        self._groups = pd.factorize(groups)[0]
        weights = share * (np.ones(len(rows)) if rows.weights is None else rows.weights.astype(np.float64))
        rates = self._means(rows.labels, weights)
        self.curvatures = weights * rates * (1 - rates)
        self.slopes = weights * (rows.labels - rates)

    def curved(self, scores: Array) -> Array:
        """The Hessian times the scores."""
        return self.curvatures * (scores - self._means(scores, self.curvatures))

    def _means(self, values: Array, weights: Array) -> Array:
        totals = np.maximum(np.bincount(self._groups, weights), 1e-30)
        return (np.bincount(self._groups, weights * values) / totals)[self._groups]


class _Regression:
    def __init__(self, blocks: Blocks, codes: Array, folds: Array, losses: Sequence[_Loss]) -> None:
        self._blocks, self._codes, self._folds, self._losses = blocks, codes, folds, losses
        self._unit = sum(loss.curvatures.sum() for loss in losses) / max(1, len(np.unique(codes)))
        self._slopes = np.sum([loss.slopes for loss in losses], axis=0)
        self._target = self._transposed(self._slopes)
        self._weights = np.zeros(len(self._target))

    def solve(self, penalty: float) -> Array:
        """By conjugate gradients, from the last solution."""
        from scipy.sparse.linalg import LinearOperator, cg  # Scoring needs no solver.

        def curved(weights: Array) -> Array:
            scores = product(self._blocks, weights)[self._codes]
            return self._transposed(self._curved(scores)) + penalty * self._unit * weights

        hessian = LinearOperator((len(self._weights),) * 2, curved, dtype=np.float64)
        self._weights = cg(hessian, self._target, self._weights, rtol=_TOLERANCE, maxiter=_MAX_STEPS)[0]
        return self._weights

    def scores(self, penalty: float) -> Array:
        """Of each distinct value."""
        return product(self._blocks, self.solve(penalty))

    def loss(self, scores_by_fold: Mapping[int, Array]) -> float:
        scores = np.zeros(len(self._codes))
        for fold, of_values in scores_by_fold.items():
            scores[self._folds == fold] = of_values[self._codes[self._folds == fold]]
        return float(scores @ (self._curved(scores) / 2 - self._slopes))

    def _curved(self, scores: Array) -> Array:
        return np.sum([loss.curved(scores) for loss in self._losses], axis=0)

    def _transposed(self, by_row: Array) -> Array:
        by_value = np.bincount(self._codes, by_row, self._blocks[0].shape[0]).astype(np.float32)
        return np.concatenate([by_value @ block for block in self._blocks], dtype=np.float64)
