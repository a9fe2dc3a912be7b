"""The scores of a model, weighted where rows have weights, and how sure each one is."""

from typing import Literal, get_args

import numpy as np

from autoctr.config import Config
from autoctr.data.arrays import Array, Rows
from autoctr.errors import InputError

RankingMetric = Literal["group_auc", "mrr", "ndcg"]
Metric = Literal["logloss", "auc", RankingMetric]
RANKING_METRICS: tuple[RankingMetric, ...] = get_args(RankingMetric)
METRIC_TITLES = {"logloss": "log loss", "auc": "AUC", "group_auc": "group AUC", "mrr": "MRR", "ndcg": "NDCG"}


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


def require_measurable(metric: Metric, valid: Rows) -> None:
    if metric not in RANKING_METRICS:
        return
    if valid.groups is None:
        raise InputError(
            f"the metric {metric} ranks rows within groups, and the data has none; "
            "name the rows that were shown together with --request COLUMN, or pass --group COLUMN"
        )
    if metric not in valid.task.scores(valid, np.zeros(len(valid))):
        raise InputError(
            f"the metric {metric} needs groups with both a click and a non-click, and the validation rows "
            "have none; choose a --group with fewer values, or another --metric"
        )


def scores(rows: Rows, logits: Array) -> Scores:
    """The scores that choose models. They count the position, so no model gains by guessing it."""
    return Scores(**rows.task.scores(rows, rows.with_position(logits)))


def loss(rows: Rows, logits: Array, metric: Metric) -> float:
    """One of `scores`, as something to minimise."""
    value = rows.task.score(metric, rows, rows.with_position(logits))
    return value if metric == "logloss" else -value


def final_scores(rows: Rows, logits: Array) -> FinalScores:
    task = rows.task
    found = task.measurements(rows, logits)
    constant_loss = task.score("logloss", rows, np.full(len(rows), task.constant_logit(rows)))
    predicted = np.average(task.predictions(logits), weights=rows.weights)
    return FinalScores(
        **{name: measurement.value for name, measurement in found.items()},
        normalised_entropy=found["logloss"].value / constant_loss,
        predicted_over_observed=predicted / np.average(rows.labels, weights=rows.weights),
        intervals={name: measurement.interval for name, measurement in found.items()},
        n_groups=len(found["group_auc"].influences) if "group_auc" in found else None,
        with_position=None if rows.offsets is None else scores(rows, logits),
    )
