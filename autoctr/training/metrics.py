"""Exact AUC and log loss."""

from typing import Literal

import numpy as np

from autoctr.config import Config
from autoctr.data.arrays import Array

Metric = Literal["logloss", "auc"]


class Scores(Config):
    auc: float
    logloss: float

    def loss(self, metric: Metric) -> float:
        """The metric as something to minimise."""
        return self.logloss if metric == "logloss" else -self.auc


def scores(labels: Array, logits: Array) -> Scores:
    return Scores(auc=auc(labels, logits), logloss=log_loss(labels, logits))


def loss(labels: Array, logits: Array, metric: Metric) -> float:
    return log_loss(labels, logits) if metric == "logloss" else -auc(labels, logits)


def row_losses(labels: Array, logits: Array) -> Array:
    margins = np.where(labels, -logits, logits).astype(np.float64)
    return np.maximum(margins, 0) + np.log1p(np.exp(-np.abs(margins)))


def log_loss(labels: Array, logits: Array) -> float:
    return float(row_losses(labels, logits).mean())


def auc(labels: Array, predictions: Array) -> float:
    """The chance that a click is ranked above a non-click, with ties counting half."""
    _, levels = np.unique(predictions, return_inverse=True)
    clicks, others = np.bincount(levels, labels), np.bincount(levels, 1 - labels)
    return float(clicks @ (np.cumsum(others) - others / 2) / (clicks.sum() * others.sum()))
