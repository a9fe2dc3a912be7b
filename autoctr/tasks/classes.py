"""The task of predicting which of several classes a row has. Each class has a logit."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from autoctr.tasks.task import Array, Calibration, Labelled, Measurement, Task, clusterings_of, tensor_total

if TYPE_CHECKING:
    from torch import Tensor

_MAX_ENCODED = 8
_UNSEEN_LOSS = 14.0
"""A class that training never saw counts as if it had been given about one chance in a million."""
_NEWTON_STEPS = 20
_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")
_TYPES: dict[str | None, type] = {"number": np.int64, "flag": np.bool_}


@dataclass(frozen=True)
class Classes(Task):
    """A label is its class's place among `names`, the commonest first. Other classes come after the last."""

    names: tuple[str, ...]
    value_type: str | None = None
    """`number` or `flag`, where the label held those and not text."""

    kind = "class"
    label_type = np.uint8
    marked = "have one half of the classes"

    @property
    def width(self) -> int:
        return len(self.names)

    @property
    def values(self) -> Array:
        """The classes in the type that the label had."""
        if self.value_type in _TYPES and all(map(_INTEGER.fullmatch, self.names)):
            return np.array(list(map(int, self.names)), _TYPES[self.value_type])
        return np.array(self.names)

    def marks(self, labels: Array) -> Array:
        return labels % 2

    def encoding_targets(self, labels: Array) -> list[tuple[Array, Array | None]]:
        shares = [(labels == code).astype(np.uint8) for code in range(min(self.width, _MAX_ENCODED))]
        return [(target, None) for target in (self.marks(labels), *shares)]

    def reliability(self, labels: Array, logits: Array) -> tuple[Array, Array]:
        return self.predictions(logits).max(axis=1), logits.argmax(axis=1) == labels

    def columns(self, name: str, predictions: Array) -> dict[str, Array]:
        """The likeliest value, and then a probability for each value."""
        by_value = {f"{name}={value}": predictions[:, code] for code, value in enumerate(self.names)}
        return {name: self.values[predictions.argmax(axis=1)], **by_value}

    def predictions(self, logits: Array) -> Array:
        return np.exp(_log_softmax(logits.astype(np.float64)))

    def tensor_predictions(self, logits: "Tensor") -> "Tensor":
        return logits.softmax(dim=1)

    def constant_logit(self, rows: Labelled) -> Array:
        counts = np.bincount(rows.labels, rows.weights, self.width)[: self.width] + 0.5
        return np.log(counts / counts.sum())

    def tensor_loss(self, logits: "Tensor", labels: "Tensor", weights: "Tensor | None") -> "Tensor":
        from torch.nn import functional

        losses = functional.cross_entropy(logits, labels.long(), ignore_index=self.width, reduction="none")
        return tensor_total(losses, weights)

    def row_losses(self, labels: Array, logits: Array) -> Array:
        logs = _log_softmax(logits)[np.arange(len(labels)), np.minimum(labels, self.width - 1)]
        return np.where(labels < self.width, -logs, _UNSEEN_LOSS)

    def derivatives(self, labels: Array, logits: Array) -> tuple[Array, Array]:
        probabilities = np.exp(_log_softmax(logits))
        is_known = labels[:, None] < self.width
        slopes = (labels[:, None] == np.arange(self.width)) - probabilities
        return is_known * slopes, is_known * probabilities * (1 - probabilities)

    def score(self, metric: str, rows: Labelled, logits: Array) -> float:
        return float(np.average(self._terms(metric, rows, logits), weights=rows.weights))

    def scores(self, rows: Labelled, logits: Array) -> dict[str, float]:
        return {metric: self.score(metric, rows, logits) for metric in ("accuracy", "logloss")}

    def measurements(self, rows: Labelled, logits: Array) -> dict[str, Measurement]:
        return {
            metric: Measurement.of_mean(self._terms(metric, rows, logits), rows.weights, clusterings_of(rows))
            for metric in ("accuracy", "logloss")
        }

    def final_scores(self, rows: Labelled, logits: Array) -> dict[str, float]:
        from sklearn.metrics import f1_score

        likeliest = logits.argmax(axis=1)
        f1 = f1_score(
            rows.labels, likeliest, average="macro", sample_weight=rows.weights, zero_division=np.nan
        )
        return {"macro_f1": float(f1)}

    def can_calibrate(self, rows: Labelled) -> bool:
        return self.varies(rows)

    def fit_calibration(self, rows: Labelled, logits: Array) -> Calibration:
        """One factor for all logits, which is known as temperature scaling."""
        weights = (rows.labels < self.width) * (1.0 if rows.weights is None else rows.weights)
        scale = 1.0
        for _ in range(_NEWTON_STEPS):
            probabilities = self.predictions(scale * logits)
            centred = logits - (probabilities * logits).sum(axis=1, keepdims=True)
            slope = weights @ (self.derivatives(rows.labels, scale * logits)[0] * logits).sum(axis=1)
            curvature = weights @ (probabilities * centred**2).sum(axis=1)
            scale += float(np.clip(slope / (curvature + 1), -0.25, 0.25))
        return Calibration(scale=scale)

    def _terms(self, metric: str, rows: Labelled, logits: Array) -> Array:
        if metric == "accuracy":
            return (logits.argmax(axis=1) == rows.labels).astype(np.float64)
        return self.row_losses(rows.labels, logits.astype(np.float64))


def _log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
