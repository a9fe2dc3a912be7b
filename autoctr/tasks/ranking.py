"""The exact AUC, and each row's part in its error."""

import numpy as np

from autoctr.tasks.task import Array


def auc(labels: Array, predictions: Array, weights: Array | None = None) -> float:
    """The chance that a click is ranked above a non-click, with ties counting half."""
    _, levels = np.unique(predictions, return_inverse=True)
    clicks, others = _weights_by_level(levels, labels, weights)
    return float(clicks @ (np.cumsum(others) - others / 2) / (clicks.sum() * others.sum()))


def auc_influences(labels: Array, predictions: Array, weights: Array | None = None) -> Array:
    """Each row's pull on the AUC (DeLong et al., 1988). They sum to 0, and their squares to its variance."""
    _, levels = np.unique(predictions, return_inverse=True)
    clicks, others = _weights_by_level(levels, labels, weights)
    beaten = (np.cumsum(others) - others / 2) / others.sum()
    beating = 1 - (np.cumsum(clicks) - clicks / 2) / clicks.sum()
    area = clicks @ beaten / clicks.sum()
    pulls = np.where(labels, (beaten - area)[levels] / clicks.sum(), (beating - area)[levels] / others.sum())
    return pulls if weights is None else pulls * weights


def _weights_by_level(levels: Array, labels: Array, weights: Array | None) -> tuple[Array, Array]:
    scale = 1 if weights is None else weights
    return np.bincount(levels, labels * scale), np.bincount(levels, (1 - labels) * scale)
