"""How well rows are ranked: the exact AUC with its error, and AUC, MRR and NDCG within groups."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from autoctr.jit import kernel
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


@dataclass(frozen=True)
class GroupScores:
    """The ranking scores of each group that has both classes. A tie counts as every order of its rows."""

    auc: Array
    reciprocal_rank: Array
    ndcg: Array
    total_weight: Array
    mean_weight: Array

    @classmethod
    def of(cls, labels: Array, predictions: Array, groups: Array, weights: Array | None = None) -> Self:
        weights = np.ones(len(labels)) if weights is None else weights.astype(np.float64)
        counted = np.flatnonzero(weights > 0)
        order = counted[np.lexsort([-predictions[counted], groups[counted]])]
        starts = np.flatnonzero(np.append(True, groups[order][1:] != groups[order][:-1]))
        bounds = np.append(starts, len(order))
        table = _score_groups(
            labels[order] > 0, predictions[order].astype(np.float64), weights[order], bounds
        )
        return cls(*table.T)

    def __len__(self) -> int:
        return len(self.auc)

    def by_metric(self) -> dict[str, tuple[Array, Array]]:
        """Each score's values, with the weights by which they are averaged."""
        return {
            "group_auc": (self.auc, self.total_weight),
            "mrr": (self.reciprocal_rank, self.mean_weight),
            "ndcg": (self.ndcg, self.mean_weight),
        }


@kernel(nogil=True)
def _score_groups(is_click: Array, predictions: Array, weights: Array, bounds: Array) -> Array:
    """A line of `GroupScores` for each group with both classes. A group's rows come best first."""
    table = np.empty((len(bounds) - 1, 5))
    n_lines = 0
    for group in range(len(bounds) - 1):
        start, end = bounds[group : group + 2]
        n_clicks = 0
        click_weight = 0.0
        other_weight = 0.0
        pairs_won = 0.0
        reciprocal_rank = 0.0
        gain = 0.0
        first = start
        while first < end:
            last = first
            n_tied_clicks = 0
            tied_clicks = 0.0
            tied_others = 0.0
            discounts = 0.0
            while last < end and (last == first or predictions[last] == predictions[first]):
                if is_click[last]:
                    n_tied_clicks += 1
                    tied_clicks += weights[last]
                else:
                    tied_others += weights[last]
                discounts += 1 / np.log2(last - start + 2)
                last += 1
            if n_tied_clicks and not n_clicks:
                reciprocal_rank = _expected_reciprocal_rank(first - start, last - first, n_tied_clicks)
            gain += discounts * n_tied_clicks / (last - first)
            pairs_won += tied_others * (click_weight + tied_clicks / 2)
            n_clicks += n_tied_clicks
            click_weight += tied_clicks
            other_weight += tied_others
            first = last
        if 0 < n_clicks < end - start:
            best_gain = 0.0
            for rank in range(n_clicks):
                best_gain += 1 / np.log2(rank + 2)
            table[n_lines, 0] = pairs_won / (click_weight * other_weight)
            table[n_lines, 1] = reciprocal_rank
            table[n_lines, 2] = gain / best_gain
            table[n_lines, 3] = click_weight + other_weight
            table[n_lines, 4] = (click_weight + other_weight) / (end - start)
            n_lines += 1
    return table[:n_lines]


@kernel(nogil=True)
def _expected_reciprocal_rank(n_above: int, n_tied: int, n_clicks: int) -> float:
    """The mean of 1 / rank for the first of `n_clicks` clicks among tied rows in random order."""
    expected = 0.0
    chance_of_none_yet = 1.0
    for place in range(n_tied - n_clicks + 1):
        chance_here = chance_of_none_yet * n_clicks / (n_tied - place)
        expected += chance_here / (n_above + place + 1)
        chance_of_none_yet -= chance_here
    return expected
