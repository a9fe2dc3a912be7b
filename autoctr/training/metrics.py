"""The scores of a model: exact AUC and log loss, weighted where rows have weights."""

from typing import Literal

import numpy as np

from autoctr.config import Config
from autoctr.data.arrays import Array, Rows, to_probabilities
from autoctr.data.ranking import auc, group_auc

Metric = Literal["logloss", "auc"]


class Scores(Config):
    auc: float
    logloss: float

    def loss(self, metric: Metric) -> float:
        """The metric as something to minimise."""
        return self.logloss if metric == "logloss" else -self.auc


class FinalScores(Scores):
    normalised_entropy: float
    """The log loss over that of always predicting these rows' click rate."""
    predicted_over_observed: float
    """Expected clicks over real ones."""
    group_auc: float | None = None
    """The mean AUC within each user, or whatever the group column holds."""


def scores(rows: Rows, logits: Array) -> Scores:
    return Scores(
        auc=auc(rows.labels, logits, rows.weights), logloss=log_loss(rows.labels, logits, rows.weights)
    )


def final_scores(rows: Rows, logits: Array) -> FinalScores:
    by_group = None if rows.groups is None else group_auc(rows.labels, logits, rows.groups, rows.weights)
    basic, rate = scores(rows, logits), float(np.average(rows.labels, weights=rows.weights))
    return FinalScores(
        **dict(basic),
        normalised_entropy=-basic.logloss / (rate * np.log(rate) + (1 - rate) * np.log1p(-rate)),
        predicted_over_observed=np.average(to_probabilities(logits), weights=rows.weights) / rate,
        group_auc=by_group,
    )


def loss(rows: Rows, logits: Array, metric: Metric) -> float:
    if metric == "logloss":
        return log_loss(rows.labels, logits, rows.weights)
    return -auc(rows.labels, logits, rows.weights)


def row_losses(labels: Array, logits: Array) -> Array:
    margins = np.where(labels, -logits, logits).astype(np.float64)
    return np.maximum(margins, 0) + np.log1p(np.exp(-np.abs(margins)))


def log_loss(labels: Array, logits: Array, weights: Array | None = None) -> float:
    return float(np.average(row_losses(labels, logits), weights=weights))
