"""The scores of a model, weighted where rows have weights, and how sure each one is."""

from dataclasses import dataclass, replace
from typing import Literal, Self, get_args

import numpy as np

from autoctr.config import Config
from autoctr.data.arrays import Array, Rows, to_probabilities
from autoctr.data.ranking import auc, auc_influences

RankingMetric = Literal["group_auc", "mrr", "ndcg"]
Metric = Literal["logloss", "auc", RankingMetric]
RANKING_METRICS: tuple[RankingMetric, ...] = get_args(RankingMetric)
METRIC_TITLES = {"logloss": "log loss", "auc": "AUC", "group_auc": "group AUC", "mrr": "MRR", "ndcg": "NDCG"}

_ERRORS_95 = 1.96


class Scores(Config):
    auc: float
    logloss: float
    group_auc: float | None = None
    mrr: float | None = None
    ndcg: float | None = None
    """The last three are means over the requests or groups that have both a click and a non-click."""

    def loss(self, metric: Metric) -> float:
        """The metric as something to minimise."""
        return self.logloss if metric == "logloss" else -getattr(self, metric)


class FinalScores(Scores):
    """The scores of what `predict` gives, which knows no row's position."""

    normalised_entropy: float
    """The log loss over that of always predicting these rows' click rate."""
    predicted_over_observed: float
    """Expected clicks over real ones."""
    intervals: dict[str, tuple[float, float]] = {}  # noqa: RUF012
    """Each score's 95% interval, over whole requests and groups."""
    n_groups: int | None = None
    """How many groups the ranking scores are from."""
    with_position: Scores | None = None
    """The scores when each row's logged position is counted too."""


@dataclass(frozen=True)
class Measurement:
    """A score, with each row's or group's influence on it. Their squares sum to its variance."""

    value: float
    influences: Array
    clusterings: tuple[Array, ...] = ()
    """Ways in which the rows may depend on each other."""

    @classmethod
    def of_mean(cls, values: Array, weights: Array | None, clusterings: tuple[Array, ...] = ()) -> Self:
        shares = 1 / len(values) if weights is None else weights / weights.sum(dtype=np.float64)
        mean = float(np.sum(values * shares))
        return cls(mean, (values - mean) * shares, clusterings)

    def __sub__(self, other: Self) -> Self:
        """The paired difference of two scores on the same rows."""
        return replace(self, value=self.value - other.value, influences=self.influences - other.influences)

    @property
    def standard_error(self) -> float:
        """The largest of the errors over rows, over whole requests and over whole groups."""
        sums = [np.bincount(clusters, self.influences) for clusters in self.clusterings]
        return float(max(np.linalg.norm(terms) for terms in (self.influences, *sums)))

    @property
    def interval(self) -> tuple[float, float]:
        margin = _ERRORS_95 * self.standard_error
        return self.value - margin, self.value + margin


def measurements(rows: Rows, logits: Array) -> dict[str, Measurement]:
    """Every metric that these rows allow, by name."""
    keys = [keys for keys in (rows.units, rows.groups) if keys is not None]
    clusterings = tuple(np.unique(clusters, return_inverse=True)[1] for clusters in keys)
    influences = auc_influences(rows.labels, logits, rows.weights)
    return {
        "auc": Measurement(auc(rows.labels, logits, rows.weights), influences, clusterings),
        "logloss": Measurement.of_mean(row_losses(rows.labels, logits), rows.weights, clusterings),
        **_ranking_measurements(rows, logits),
    }


def scores(rows: Rows, logits: Array) -> Scores:
    """The scores that choose models. They count the position, so no model gains by guessing it."""
    logits = rows.with_position(logits)
    return Scores(
        auc=auc(rows.labels, logits, rows.weights),
        logloss=log_loss(rows.labels, logits, rows.weights),
        **{name: found.value for name, found in _ranking_measurements(rows, logits).items()},
    )


def loss(rows: Rows, logits: Array, metric: Metric) -> float:
    """One of `scores`, as something to minimise."""
    logits = rows.with_position(logits)
    if metric == "logloss":
        return log_loss(rows.labels, logits, rows.weights)
    if metric == "auc":
        return -auc(rows.labels, logits, rows.weights)
    return -_ranking_measurements(rows, logits)[metric].value


def final_scores(rows: Rows, logits: Array) -> FinalScores:
    found = measurements(rows, logits)
    rate = float(np.average(rows.labels, weights=rows.weights))
    entropy = -(rate * np.log(rate) + (1 - rate) * np.log1p(-rate))
    return FinalScores(
        **{name: measurement.value for name, measurement in found.items()},
        normalised_entropy=found["logloss"].value / entropy,
        predicted_over_observed=np.average(to_probabilities(logits), weights=rows.weights) / rate,
        intervals={name: measurement.interval for name, measurement in found.items()},
        n_groups=len(found["group_auc"].influences) if "group_auc" in found else None,
        with_position=None if rows.offsets is None else scores(rows, logits),
    )


def row_losses(labels: Array, logits: Array) -> Array:
    margins = np.where(labels, -logits, logits).astype(np.float64)
    return np.maximum(margins, 0) + np.log1p(np.exp(-np.abs(margins)))


def log_loss(labels: Array, logits: Array, weights: Array | None = None) -> float:
    return float(np.average(row_losses(labels, logits), weights=weights))


def _ranking_measurements(rows: Rows, logits: Array) -> dict[str, Measurement]:
    if rows.groups is None:
        return {}
    # Imported here, since `show` reads scores and must not wait for Numba.
    from autoctr.data.group_ranking import GroupScores

    by_group = GroupScores.of(rows.labels, logits, rows.groups, rows.weights)
    if not len(by_group):
        return {}
    return {name: Measurement.of_mean(*terms) for name, terms in by_group.by_metric().items()}
