"""The scores of a model, weighted where rows have weights, and how sure each one is."""

from collections.abc import Mapping
from typing import Literal, cast, get_args

import numpy as np

from autoctr.config import Config
from autoctr.errors import InputError
from autoctr.rows import ITEM, Rows
from autoctr.tasks.intervals import wilson_intervals
from autoctr.tasks.task import Array, Measurement

RankingMetric = Literal["group_auc", "mrr", "ndcg"]
Metric = Literal["logloss", "auc", RankingMetric, "deviance", "rmse", "accuracy", "recall"]
RANKING_METRICS: tuple[RankingMetric, ...] = get_args(RankingMetric)
METRIC_TITLES = {
    "auc": "AUC",
    "accuracy": "accuracy",
    "rmse": "RMSE",
    "recall": "recall@10",
    "logloss": "log loss",
    "deviance": "deviance",
    "group_auc": "group AUC",
    "mrr": "MRR",
    "ndcg": "NDCG",
}
"""In the order in which they are shown."""
MAIN_METRICS = {
    "binary": ("auc", "logloss"),
    "amount": ("rmse", "deviance"),
    "class": ("accuracy", "logloss"),
    "retrieval": ("recall", "ndcg"),
}
LOWER_IS_BETTER = ("logloss", "deviance", "rmse")
N_VALIDATIONS = 8
"""Runs validate at the same shares of their schedules, so that runs of any length can be compared."""


class Scores(Config):
    """Each kind of label has its two `MAIN_METRICS`. Scores that do not apply are None."""

    auc: float | None = None
    logloss: float | None = None
    group_auc: float | None = None
    mrr: float | None = None
    ndcg: float | None = None
    accuracy: float | None = None
    rmse: float | None = None
    deviance: float | None = None
    """Tweedie's, at a power of 1.5."""
    recall: float | None = None
    """How often the next item is in the top ten. `ndcg` is then of those ten too."""
    labels: Mapping[str, "Scores"] = {}
    """For the other labels."""

    @property
    def by_metric(self) -> dict[str, float]:
        return {name: value for name in METRIC_TITLES if (value := getattr(self, name)) is not None}

    @property
    def main(self) -> dict[str, float]:
        """The two scores that are shown first: the one that is easiest to read, and the loss."""
        return dict(list(self.by_metric.items())[:2])

    @property
    def text(self) -> str:
        return ", ".join(f"{METRIC_TITLES[name]} {value:.4f}" for name, value in self.main.items())

    def loss(self, metric: Metric) -> float:
        """The metric as something to minimise. `logloss` stands for the loss of any task."""
        name = list(self.main)[-1] if metric == "logloss" and self.logloss is None else metric
        return as_loss(name, getattr(self, name))


class FinalScores(Scores):
    """The scores of what `predict` gives, which knows no row's position."""

    normalised_entropy: float | None = None
    """The loss over that of the best constant for these rows."""
    predicted_over_observed: float | None = None
    """For a class, the model's confidence over its accuracy."""
    gini: float | None = None
    """How well amounts are ranked, from 0 for chance to 1."""
    macro_f1: float | None = None
    coverage: float | None = None
    """The share of the items that are in some user's top ten."""
    intervals: dict[str, tuple[float, float]] = {}  # noqa: RUF012
    """Each score's 95% interval."""
    n_groups: int | None = None
    """How many groups the ranking scores are from."""
    with_position: Scores | None = None
    """With each row's logged position counted."""
    labels: Mapping[str, "FinalScores"] = {}


def as_loss(metric: str, value: float) -> float:
    return value if metric in LOWER_IS_BETTER else -value


def metric_for(kind: str, metric: Metric) -> Metric:
    """The default stands for the task's own loss."""
    return cast(Metric, MAIN_METRICS[kind][-1]) if metric == "logloss" else metric


def scored_labels(rows: Rows, logits: Array) -> dict[str, tuple[Rows, Array]]:
    """The rows and the logits of each label but the first, less those labels that do not vary here."""
    outputs = rows.outputs
    labels = list(zip(outputs.names, rows.by_label, outputs.served(logits), strict=True))
    return {name: (view, part) for name, view, part in labels[1:] if view.task.varies(view)}


def first_label(rows: Rows, logits: Array) -> tuple[Rows, Array]:
    return rows.by_label[0], rows.outputs.served(logits)[0]


def require_measurable(metric: Metric, valid: Rows) -> None:
    if valid.items:
        if metric not in MAIN_METRICS["retrieval"]:
            raise InputError(f"the metric {metric} does not suit retrieval; choose from recall, ndcg")
        return
    valid = valid.by_label[0]
    task = valid.task
    found = task.scores(valid, valid.outputs.blank(len(valid)))
    if metric_for(task.kind, metric) in found:
        return
    if metric not in RANKING_METRICS or task.kind != "binary":
        raise InputError(
            f"the metric {metric} does not suit --task {task.kind}; choose from {', '.join(found)}"
        )
    if valid.groups is None:
        raise InputError(
            f"the metric {metric} ranks rows within groups, and the data has none; "
            "name the rows that were shown together with --request COLUMN, or pass --group COLUMN"
        )
    raise InputError(
        f"the metric {metric} needs groups with both a click and a non-click, and the validation rows "
        "have none; choose a --group with fewer values, or another --metric"
    )


def scores(rows: Rows, logits: Array) -> Scores:
    """The scores that choose models. They count the position, so no model gains by guessing it."""
    if rows.items:
        return Scores(**{name: found.value for name, found in list_measurements(rows, logits).items()})
    others = {name: scores(*label) for name, label in scored_labels(rows, logits).items()}
    rows, logits = first_label(rows, logits)
    return Scores(**rows.task.scores(rows, rows.with_position(logits)), labels=others)


def loss(rows: Rows, logits: Array, metric: Metric) -> float:
    """One of the first label's `scores`, as something to minimise."""
    rows, logits = first_label(rows, logits)
    metric = metric_for(rows.task.kind, metric)
    return as_loss(metric, rows.task.score(metric, rows, rows.with_position(logits)))


def constant_logits(rows: Rows) -> Array:
    """The best that a model can do for rows of one label if it knows nothing of them."""
    return rows.outputs.blank(len(rows)) + rows.task.constant_logit(rows)


def final_scores(rows: Rows, logits: Array) -> FinalScores:
    if rows.items:
        return FinalScores(
            **scores(rows, logits).by_metric,
            coverage=_coverage(logits, len(rows.items)),
            intervals=_intervals(list_measurements(rows, logits)),
        )
    others = {name: final_scores(*label) for name, label in scored_labels(rows, logits).items()}
    rows, logits = first_label(rows, logits)
    task = rows.task
    found = task.measurements(rows, logits)
    constant_loss = task.score(task.loss_name, rows, constant_logits(rows))
    predicted, observed = (
        np.average(values, weights=rows.weights) for values in task.reliability(rows.labels, logits)
    )
    return FinalScores(
        **{name: measurement.value for name, measurement in found.items()},
        **task.final_scores(rows, logits),
        normalised_entropy=found[task.loss_name].value / constant_loss,
        predicted_over_observed=predicted / max(observed, 1e-30),
        intervals=_intervals(found),
        n_groups=len(found["group_auc"].influences) if "group_auc" in found else None,
        with_position=None if rows.offsets is None else scores(rows, logits),
        labels=others,
    )


def _intervals(found: Mapping[str, Measurement]) -> dict[str, tuple[float, float]]:
    """Every score but the losses is a share."""
    intervals = {}
    for name, one in found.items():
        estimate, is_share = (one.value, one.standard_error), name not in LOWER_IS_BETTER
        [intervals[name]] = wilson_intervals([estimate], len(one.influences), is_share)
    return intervals


class Progress(Config):
    """What a training run says about itself at each validation."""

    validation: int
    """Counts from 1."""
    rows_seen: int
    seconds: float
    """Time spent training so far, without validation."""
    validation_seconds: float = 0
    train_logloss: float
    """The mean training loss since the validation before."""
    scores: Scores
    precision: Literal["fp32", "bf16"] = "fp32"
    """Of the dense layers."""

    @property
    def busy_seconds(self) -> float:
        return self.seconds + self.validation_seconds


def list_measurements(rows: Rows, lists: Array) -> dict[str, Measurement]:
    """Score lists of items, [rows, places] with the best first, by the one that each row's user chose."""
    hits = lists == rows.fields[ITEM].ids[:, None]
    gains = {"recall": hits.sum(axis=1), "ndcg": hits @ (1 / np.log2(2 + np.arange(lists.shape[1])))}
    return {name: Measurement.of_mean(values.astype(np.float64), None) for name, values in gains.items()}


def _coverage(lists: Array, n_items: int) -> float:
    """The share of the items that are in some list. The id 0 is no item."""
    return np.count_nonzero(np.unique(lists)) / n_items
