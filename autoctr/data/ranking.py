"""Exact AUC, over all rows and within groups."""

import numpy as np

from autoctr.data.arrays import Array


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


def group_auc(labels: Array, predictions: Array, groups: Array, weights: Array | None = None) -> float | None:
    """The mean AUC within the groups that have both classes, each counting as much as its rows."""
    distinct, ranks = np.unique(predictions, return_inverse=True)
    cells, levels = np.unique(
        np.unique(groups, return_inverse=True)[1] * len(distinct) + ranks, return_inverse=True
    )
    owners = cells // len(distinct)
    clicks, others = _weights_by_level(levels, labels, weights)
    n_clicks, n_others = np.bincount(owners, clicks), np.bincount(owners, others)
    others_below = np.cumsum(others) - others / 2 - (np.cumsum(n_others) - n_others)[owners]
    is_mixed = (n_clicks > 0) & (n_others > 0)
    if not is_mixed.any():
        return None
    aucs = np.bincount(owners, clicks * others_below)[is_mixed] / (n_clicks * n_others)[is_mixed]
    return float(np.average(aucs, weights=(n_clicks + n_others)[is_mixed]))


def _weights_by_level(levels: Array, labels: Array, weights: Array | None) -> tuple[Array, Array]:
    scale = 1 if weights is None else weights
    return np.bincount(levels, labels * scale), np.bincount(levels, (1 - labels) * scale)
