"""The task of predicting an amount, such as spend or watch time. A logit is the log of its mean."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from autoctr.tasks.task import (
    Array,
    Calibration,
    Labelled,
    Measurement,
    Task,
    clusterings_of,
    counted_labels,
    tensor_total,
)

if TYPE_CHECKING:
    from torch import Tensor

_REACH = 15
"""The log of a mean stays this close to the log of the unit, so that no loss overflows."""
_SIGMAS = (0.05, 3)
"""Unbounded, a log-normal's spread would multiply its mean by thousands."""


@dataclass(frozen=True)
class Amount(Task):
    """Trials are compared by Tweedie deviance at a power of 1.5, whichever loss they train on."""

    unit: float = 1
    """The training rows' mean. Losses count in it, so that cents train as dollars do."""

    kind = "amount"
    label_type = np.float32
    loss_name = "deviance"
    has_usual_loss = False
    marked = "are above the mean"

    def marks(self, labels: Array) -> Array:
        return (labels > self.unit).astype(np.uint8)

    def encoding_targets(self, labels: Array) -> list[tuple[Array, Array | None]]:
        """With an amount as clicks and the unit as non-clicks, a value's log-odds are the log of its mean."""
        totals = labels + np.float32(self.unit)
        return [(labels / totals, totals / np.float32(2 * self.unit)), ((labels > 0).astype(np.uint8), None)]

    def predictions(self, logits: Array) -> Array:
        return self.unit * np.exp(self._centred(logits.astype(np.float64)))

    def tensor_predictions(self, logits: "Tensor") -> "Tensor":
        return self.unit * (logits - math.log(self.unit)).clamp(-_REACH, _REACH).exp()

    def constant_logit(self, rows: Labelled) -> float:
        mean = np.average(rows.labels.astype(np.float64), weights=rows.weights)
        return math.log(max(mean, self.unit * math.exp(-_REACH)))

    def tensor_loss(self, logits: "Tensor", labels: "Tensor", weights: "Tensor | None") -> "Tensor":
        root = ((logits - math.log(self.unit)).clamp(-_REACH, _REACH) / 2).exp()
        return tensor_total(2 * ((labels / self.unit).sqrt() - root).square() / root, weights)

    def with_loss(self, amount_loss: str) -> Task:
        return {"tweedie": Amount, "squared": SquaredAmount, "ziln": ZilnAmount}[amount_loss](self.unit)

    def row_losses(self, labels: Array, logits: Array) -> Array:
        """Half of each row's deviance, in units."""
        root = np.exp(self._centred(logits) / 2)
        return 2 * np.square(np.sqrt(labels.astype(logits.dtype) / self.unit) - root) / root

    def derivatives(self, labels: Array, logits: Array) -> tuple[Array, Array]:
        root = np.exp(self._centred(logits) / 2)
        pull = labels / self.unit / root
        return pull - root, (pull + root) / 2

    def score(self, metric: str, rows: Labelled, logits: Array) -> float:
        mean = float(np.average(self._terms(metric, rows, logits), weights=rows.weights))
        return math.sqrt(mean) if metric == "rmse" else mean

    def scores(self, rows: Labelled, logits: Array) -> dict[str, float]:
        return {metric: self.score(metric, rows, logits) for metric in ("rmse", "deviance")}

    def measurements(self, rows: Labelled, logits: Array) -> dict[str, Measurement]:
        squares, deviance = (
            Measurement.of_mean(self._terms(metric, rows, logits), rows.weights, clusterings_of(rows))
            for metric in ("rmse", "deviance")
        )
        rmse = math.sqrt(squares.value)
        influences = squares.influences / (2 * rmse or 1)
        return {"rmse": replace(squares, value=rmse, influences=influences), "deviance": deviance}

    def final_scores(self, rows: Labelled, logits: Array) -> dict[str, float]:
        return {"gini": _gini(rows, logits) / _gini(rows, rows.labels)}

    def can_calibrate(self, rows: Labelled) -> bool:
        return bool(np.count_nonzero(counted_labels(rows)) >= 2)

    def fit_calibration(self, rows: Labelled, logits: Array) -> Calibration:
        from sklearn.linear_model import TweedieRegressor

        line = TweedieRegressor(power=1.5, link="log", alpha=1 / len(logits))
        line.fit(self._centred(logits.astype(np.float64))[:, None], rows.labels / self.unit, rows.weights)
        scale = line.coef_.item()
        return Calibration(scale=scale, shift=line.intercept_ + (1 - scale) * math.log(self.unit))

    def _centred(self, logits: Array) -> Array:
        return (logits - math.log(self.unit)).clip(-_REACH, _REACH)

    def _terms(self, metric: str, rows: Labelled, logits: Array) -> Array:
        if metric == "rmse":
            return np.square(self.predictions(logits) - rows.labels)
        return 2 * math.sqrt(self.unit) * self.row_losses(rows.labels, logits.astype(np.float64))


class SquaredAmount(Amount):
    """An amount that trains on its squared error."""

    def tensor_loss(self, logits: "Tensor", labels: "Tensor", weights: "Tensor | None") -> "Tensor":
        return tensor_total(((self.tensor_predictions(logits) - labels) / self.unit).square(), weights)

    def constant_losses(self, rows: Labelled) -> Array:
        return np.square((rows.labels - np.exp(self.constant_logit(rows))) / self.unit)


class ZilnAmount(Amount):
    """An amount that trains as a zero-inflated log-normal (Wang et al., 2019). A logit is its mean's log."""

    n_shapes = 2

    def tensor_shaped_loss(
        self, logits: "Tensor", shapes: "Tensor", labels: "Tensor", weights: "Tensor | None"
    ) -> "Tensor":
        """The two columns of `shapes` give the chance of more than zero, and the spread."""
        from torch.nn import functional

        is_positive = (labels > 0).float()
        sigma = _SIGMAS[0] + (_SIGMAS[1] - _SIGMAS[0]) * (shapes[:, 1] - 1).sigmoid()
        mu = logits - math.log(self.unit) - functional.logsigmoid(shapes[:, 0]) - sigma.square() / 2
        logs = (labels / self.unit + 1 - is_positive).log()
        sizes = sigma.log() + ((logs - mu) / sigma).square() / 2
        zeros = functional.binary_cross_entropy_with_logits(shapes[:, 0], is_positive, reduction="none")
        return tensor_total(zeros + is_positive * sizes, weights)

    def constant_losses(self, rows: Labelled) -> Array:
        return np.ones(len(rows.labels))  # A density has no natural zero, and its curvature is about 1.


def _gini(rows: Labelled, predictions: Array) -> float:
    """How far the total leans towards the rows that are ranked high. Tied rows share their rank."""
    weights = np.ones(len(predictions)) if rows.weights is None else rows.weights
    levels = np.unique(predictions, return_inverse=True)[1]
    sizes = np.bincount(levels, weights)
    ranks = (np.cumsum(sizes) - sizes / 2) / sizes.sum()
    return float(np.bincount(levels, weights * rows.labels) @ (ranks - 0.5))
