"""Ridge regression of clicks on what distinct values hold, mostly within requests, and out of fold."""

from collections.abc import Sequence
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
    requests, spans = _requests(rows, codes), _spans(outcomes)
    folds = spans * _N_FOLDS // _N_SPANS
    sample = sampled_rows(rows, _MAX_ROWS, outcomes.seed) if len(rows) > _MAX_ROWS else np.arange(len(rows))

    def regression(places: Array) -> _Regression:
        losses = [_Loss(rows[places], spans[places], 1 if requests is None else _SHARE_ACROSS_REQUESTS)]
        losses += [] if requests is None else [_Loss(rows[places], requests[places], 1)]
        return _Regression(blocks, codes[places], losses)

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
    def __init__(self, blocks: Blocks, codes: Array, losses: Sequence[_Loss]) -> None:
        self._blocks, self._codes, self._losses = blocks, codes, losses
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

    def loss(self, scores: Array) -> float:
        return float(scores @ (self._curved(scores) / 2 - self._slopes))

    def _curved(self, scores: Array) -> Array:
        return np.sum([loss.curved(scores) for loss in self._losses], axis=0)

    def _transposed(self, by_row: Array) -> Array:
        by_value = np.bincount(self._codes, by_row, self._blocks[0].shape[0]).astype(np.float32)
        return np.concatenate([by_value @ block for block in self._blocks], dtype=np.float64)
