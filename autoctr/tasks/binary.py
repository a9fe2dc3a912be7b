"""The task of predicting whether a row is clicked."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from autoctr.tasks.task import Array, Calibration, Labelled, Measurement, Task, clusterings_of, counted_labels

if TYPE_CHECKING:
    from torch import Tensor

POSITIVE_WORDS = ("1", "+1", "true", "yes", "t", "y")
NEGATIVE_WORDS = ("0", "-1", "false", "no", "f", "n")
_TINY = 1e-20


@dataclass(frozen=True)
class Binary(Task):
    """Torch, Numba and scikit-learn are imported where they are used, since `show` needs none of them."""

    kind = "binary"
    label_type = np.uint8
    marked = "are positive"

    def marks(self, labels: Array) -> Array:
        return labels

    def predictions(self, logits: Array) -> Array:
        return np.exp(-np.logaddexp(0, -logits.astype(np.float64)))

    def tensor_predictions(self, logits: "Tensor") -> "Tensor":
        return logits.sigmoid()

    def constant_logit(self, rows: Labelled) -> float:
        click_rate = float(np.average(rows.labels, weights=rows.weights).clip(1e-6, 1 - 1e-6))
        return math.log(click_rate / (1 - click_rate))

    def tensor_loss(self, logits: "Tensor", labels: "Tensor", weights: "Tensor | None") -> "Tensor":
        from torch.nn import functional

        return functional.binary_cross_entropy_with_logits(logits, labels, weights, reduction="sum")

    def tensor_list_loss(
        self, logits: "Tensor", labels: "Tensor", weights: "Tensor | None", groups: "Tensor"
    ) -> "Tensor":
        """Each click's cross-entropy under its row's share of the group's probabilities (Bai et al., 2023).

        The true probabilities minimise it too, so it does not pull against the log loss as a softmax would.
        """
        from torch.nn import functional

        places = groups.unique_consecutive(return_inverse=True)[1]
        logs = functional.logsigmoid(logits)
        masses = logs.exp() if weights is None else weights * logs.exp()
        totals = masses.new_full(masses.shape, _TINY).index_add(0, places, masses)
        clicks = labels if weights is None else weights * labels
        return (clicks * (totals[places].log() - logs)).sum()

    def list_derivatives(self, rows: Labelled, logits: Array, groups: Array) -> tuple[Array, Array]:
        probabilities = 1 / (1 + np.exp(-logits.clip(-30, 30)))
        weights = 1 if rows.weights is None else rows.weights
        masses = weights * probabilities
        shares = masses / (np.bincount(groups, masses) + _TINY)[groups]
        expected = shares * np.bincount(groups, weights * rows.labels)[groups]
        slopes = (weights * rows.labels - expected) * (1 - probabilities)
        return slopes, expected * (1 - shares) * (1 - probabilities) ** 2

    def row_losses(self, labels: Array, logits: Array) -> Array:
        margins = logits * (1 - 2 * labels.astype(logits.dtype))
        return np.maximum(margins, 0) + np.log1p(np.exp(-np.abs(margins)))

    def derivatives(self, labels: Array, logits: Array) -> tuple[Array, Array]:
        probabilities = 1 / (1 + np.exp(-logits.clip(-30, 30)))
        return labels - probabilities, probabilities * (1 - probabilities)

    def score(self, metric: str, rows: Labelled, logits: Array) -> float:
        if metric == "logloss":
            return float(
                np.average(self.row_losses(rows.labels, logits.astype(np.float64)), weights=rows.weights)
            )
        from autoctr.tasks.ranking_metrics import auc

        if metric == "auc":
            return auc(rows.labels, logits, rows.weights)
        return _within_groups(rows, logits)[metric].value

    def scores(self, rows: Labelled, logits: Array) -> dict[str, float]:
        overall = {metric: self.score(metric, rows, logits) for metric in ("auc", "logloss")}
        return overall | {metric: found.value for metric, found in _within_groups(rows, logits).items()}

    def measurements(self, rows: Labelled, logits: Array) -> dict[str, Measurement]:
        from autoctr.tasks.ranking_metrics import auc, auc_influences

        clusterings = clusterings_of(rows)
        losses = self.row_losses(rows.labels, logits.astype(np.float64))
        influences = auc_influences(rows.labels, logits, rows.weights)
        return {
            "auc": Measurement(auc(rows.labels, logits, rows.weights), influences, clusterings),
            "logloss": Measurement.of_mean(losses, rows.weights, clusterings),
            **_within_groups(rows, logits),
        }

    def can_calibrate(self, rows: Labelled) -> bool:
        return bool(np.bincount(counted_labels(rows), minlength=2).min() >= 2)

    def fit_calibration(self, rows: Labelled, logits: Array) -> Calibration:
        """Fit the line by logistic regression, which is known as Platt scaling."""
        from sklearn.linear_model import LogisticRegression

        line = LogisticRegression().fit(logits[:, None], rows.labels, rows.weights)
        return Calibration(scale=line.coef_.item(), shift=line.intercept_.item())


BINARY = Binary()


def _within_groups(rows: Labelled, logits: Array) -> dict[str, Measurement]:
    if rows.groups is None:
        return {}
    from autoctr.tasks.ranking_metrics import GroupScores

    by_group = GroupScores.of(rows.labels, logits, rows.groups, rows.weights)
    if not len(by_group):
        return {}
    return {name: Measurement.of_mean(*terms) for name, terms in by_group.by_metric().items()}
