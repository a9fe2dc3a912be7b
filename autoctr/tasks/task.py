"""The contract of a task. Parsing, training, scoring and serving ask it, and assume nothing of the label."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from autoctr.config import Config

if TYPE_CHECKING:
    from torch import Tensor

Array = NDArray[Any]
Kind = Literal["binary", "amount", "class"]
MAX_CLASSES = 100
ERRORS_95 = 1.96


class Labelled(Protocol):
    """The part of `Rows` that a task reads."""

    @property
    def labels(self) -> Array: ...
    @property
    def weights(self) -> Array | None: ...
    @property
    def groups(self) -> Array | None: ...
    @property
    def units(self) -> Array | None: ...


class Calibration(Config):
    """A straight line from a model's logits to better ones."""

    scale: float | tuple[float, ...] = 1
    shift: float | tuple[float, ...] = 0
    """With several labels, each logit has a line of its own."""

    def __call__(self, logits: Array) -> Array:
        if isinstance(self.scale, tuple):
            return np.array(self.scale) * logits + np.array(self.shift)
        return self.scale * logits + self.shift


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
        return max(self.error_over(clusters) for clusters in (None, *self.clusterings))

    def error_over(self, clusters: Array | None) -> float:
        """The standard error if each of these clusters, or else each row, is one observation."""
        terms = self.influences if clusters is None else np.bincount(clusters, self.influences)
        return float(np.linalg.norm(terms))

    @property
    def interval(self) -> tuple[float, float]:
        margin = ERRORS_95 * self.standard_error
        return self.value - margin, self.value + margin


def counted_labels(rows: Labelled) -> Array:
    return rows.labels if rows.weights is None else rows.labels[rows.weights > 0]


def tensor_total(losses: "Tensor", weights: "Tensor | None") -> "Tensor":
    return (losses if weights is None else losses * weights).sum()


def clusterings_of(rows: Labelled) -> tuple[Array, ...]:
    keys = [keys for keys in (rows.units, rows.groups) if keys is not None]
    return tuple(np.unique(clusters, return_inverse=True)[1] for clusters in keys)


class Task(ABC):
    """A model gives each row a logit, and the task's link turns it into a prediction."""

    kind: Kind
    label_type: type
    """The NumPy type in which labels are stored."""
    loss_name = "logloss"
    """The metric that compares trials, unless the user names another."""
    n_shapes = 0
    """How many outputs it needs besides its logits. Only its loss reads them."""
    has_usual_loss = True
    """Whether its loss is of the size that learning rates suit. If not, training scales it to that."""
    marked: str
    """What the rows that `marks` picks out have in common, in words."""

    @property
    def width(self) -> int:
        """How many logits a row has. A single one has no axis of its own."""
        return 1

    @abstractmethod
    def marks(self, labels: Array) -> Array:
        """The labels as 0 and 1, for the splits and checks that set two sorts of rows against each other."""

    def encoding_targets(self, labels: Array) -> list[tuple[Array, Array | None]]:
        """For each target encoding: how much of a click each row is, and any factor on its weight."""
        return [(labels, None)]

    def reliability(self, labels: Array, logits: Array) -> tuple[Array, Array]:
        """What each row was promised and what came true. In a calibrated model their means agree."""
        return self.predictions(logits), labels

    def columns(self, name: str, predictions: Array) -> dict[str, Array]:
        """What a user gets for a label of this name."""
        return {name: predictions}

    def final_scores(self, rows: Labelled, logits: Array) -> dict[str, float]:
        """Scores that only describe a finished model, and have no interval."""
        return {}

    def varies(self, rows: Labelled) -> bool:
        """Whether the rows that count have more than one label, as scores need."""
        counted = counted_labels(rows)
        return bool(len(counted) and counted.min() < counted.max())

    @abstractmethod
    def predictions(self, logits: Array) -> Array:
        """The link: what `predict` gives for these logits."""

    @abstractmethod
    def tensor_predictions(self, logits: "Tensor") -> "Tensor":
        """The link in torch's operations, for an exported graph."""

    @abstractmethod
    def constant_logit(self, rows: Labelled) -> float | Array:
        """The best logit for a model that knows nothing of a row."""

    @abstractmethod
    def tensor_loss(self, logits: "Tensor", labels: "Tensor", weights: "Tensor | None") -> "Tensor":
        """The loss that training lowers, summed over the rows."""

    def with_loss(self, amount_loss: str) -> "Task":
        """The task as a network trains on it, where an amount has a choice of losses."""
        return self

    def tensor_shaped_loss(
        self, logits: "Tensor", shapes: "Tensor", labels: "Tensor", weights: "Tensor | None"
    ) -> "Tensor":
        """As `tensor_loss`, given its `n_shapes` further outputs too."""
        return self.tensor_loss(logits, labels, weights)

    def constant_losses(self, rows: Labelled) -> Array:
        """How large each row's training loss is under the best constant."""
        constant = self.constant_logit(rows)
        return self.row_losses(rows.labels, np.zeros((len(rows.labels), *np.shape(constant))) + constant)

    def tensor_list_loss(
        self, logits: "Tensor", labels: "Tensor", weights: "Tensor | None", groups: "Tensor"
    ) -> "Tensor":
        """A loss for the order within groups, whose rows are next to each other. It is summed over them."""
        raise NotImplementedError

    def list_derivatives(self, rows: Labelled, logits: Array, groups: Array) -> tuple[Array, Array]:
        """As `derivatives`, for that loss and with the rows' weights. Groups are numbered from 0."""
        raise NotImplementedError

    @abstractmethod
    def row_losses(self, labels: Array, logits: Array) -> Array:
        """Each row's loss, in the precision of its logit."""

    @abstractmethod
    def derivatives(self, labels: Array, logits: Array) -> tuple[Array, Array]:
        """How fast each row's loss falls as its logit rises, and the loss's curvature."""

    @abstractmethod
    def score(self, metric: str, rows: Labelled, logits: Array) -> float:
        """One metric's value."""

    @abstractmethod
    def scores(self, rows: Labelled, logits: Array) -> dict[str, float]:
        """The value of every metric that these rows allow, by name."""

    @abstractmethod
    def measurements(self, rows: Labelled, logits: Array) -> dict[str, Measurement]:
        """The same metrics, each with its error."""

    @abstractmethod
    def can_calibrate(self, rows: Labelled) -> bool:
        """Whether the rows hold enough variety to fit a calibration."""

    @abstractmethod
    def fit_calibration(self, rows: Labelled, logits: Array) -> Calibration:
        """The line with the least loss on these rows."""
