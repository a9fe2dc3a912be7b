"""The scores of a model: exact AUC and log loss, weighted where rows have weights."""

from typing import Literal

import numpy as np

from autoctr.config import Config
from autoctr.data.arrays import Array, Rows
from autoctr.data.ranking import auc, group_auc

Metric = Literal["logloss", "auc"]


class Scores(Config):
    auc: float
    logloss: float

    def loss(self, metric: Metric) -> float:
        """The metric as something to minimise."""
        return self.logloss if metric == "logloss" else -self.auc


class FinalScores(Scores):
    group_auc: float | None = None
    """The mean AUC within each user, or whatever the group column holds."""


def scores(rows: Rows, logits: Array) -> Scores:
    return Scores(
        auc=auc(rows.labels, logits, rows.weights), logloss=log_loss(rows.labels, logits, rows.weights)
    )


def final_scores(rows: Rows, logits: Array) -> FinalScores:
    by_group = None if rows.groups is None else group_auc(rows.labels, logits, rows.groups, rows.weights)
    return FinalScores(**dict(scores(rows, logits)), group_auc=by_group)


def loss(rows: Rows, logits: Array, metric: Metric) -> float:
    if metric == "logloss":
        return log_loss(rows.labels, logits, rows.weights)
    return -auc(rows.labels, logits, rows.weights)


def row_losses(labels: Array, logits: Array) -> Array:
    margins = np.where(labels, -logits, logits).astype(np.float64)
    return np.maximum(margins, 0) + np.log1p(np.exp(-np.abs(margins)))


def log_loss(labels: Array, logits: Array, weights: Array | None = None) -> float:
    return float(np.average(row_losses(labels, logits), weights=weights))
