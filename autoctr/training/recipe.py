"""How a network is trained: its recipe, which is searched, its runtime and its schedule of rates."""

import math
import time
from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from autoctr.config import Config

_WARM_UP_SHARE = 0.05
MIN_STEPS = 48
"""A pass over a few hundred rows is one step, and a few steps teach nothing."""
_GRACE = 0.05
"""The share of its time that a run may lag before it hurries; first steps are slow."""


class Recipe(Config):
    optimiser: Literal["adam", "adagrad", "ftrl", "sgd", "rmsprop", "lamb"] = "adam"
    """`sgd` has momentum."""
    learning_rate: PositiveFloat = 3e-3
    """Adam's, reached after a twentieth of the steps. Other optimisers scale it."""
    batch_size: int = Field(512, ge=2)
    """Over all workers."""
    epochs: PositiveFloat = 4
    """It may be a fraction, but a run has at least 48 steps."""
    schedule: Literal["cosine", "linear", "constant"] = "cosine"
    averaging: float = Field(0, ge=0, le=1)
    """The last share of the run, over which the weights are averaged."""
    clip: PositiveFloat = 10
    """The largest norm of a gradient."""
    l2: NonNegativeFloat = 0
    """A penalty of `l2 / 2` times the embedding table's squared norm. Each step then updates all of it."""
    row_decay: NonNegativeFloat = 0
    """Where `l2` is 0, each step shrinks every embedding, lazily, by `rate * row_decay`."""
    weight_decay: NonNegativeFloat = 0
    """As AdamW's, on the dense layers' matrices."""
    l1: NonNegativeFloat = 0
    """FTRL's L1 penalty, which sets weights to zero."""
    unknown_rate: float = Field(0.01, gt=0, lt=1)
    """The share of ids hidden at random, to train the embedding of unseen values."""
    listwise: NonNegativeFloat = 0
    """The weight of a ranking loss within requests or groups."""
    amount_loss: Literal["tweedie", "ziln", "squared"] = "tweedie"
    """`ziln` is a zero-inflated log-normal."""
    side_weight: PositiveFloat = 0.5
    """The weight of each label but the first."""


class Runtime(Config):
    device: Literal["auto", "cpu", "gpu"] = "auto"
    """With `auto`, trials get a GPU if the cluster has one."""
    tables: Literal["device", "cpu", "sharded"] = "device"
    """Where the embedding table and its optimiser live."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """Of dense layers in training."""
    accumulate: PositiveInt = 1
    """A batch passes through the network, and its batch norms, in this many parts."""
    strategy: Literal["sync", "local", "async", "half-async"] = "sync"
    """How several workers share their updates."""
    average_every: PositiveInt = 16
    """For `local`: the steps between averages."""
    max_lead: PositiveInt = 4
    """For `half-async`: the most steps ahead of the slowest worker."""
    stages: PositiveInt = 1
    """Pipeline stages, one for each worker."""
    capture: Literal["auto"] | bool = "auto"
    """Whether a step is replayed as one CUDA graph: `true`, `false`, or where it can be."""

    @property
    def uses_servers(self) -> bool:
        return self.strategy in ("async", "half-async")

    @property
    def divides_table(self) -> bool:
        return self.tables == "sharded" or self.uses_servers or self.stages > 1

    @property
    def alone(self) -> Self:
        """The same settings, for a run that has one process."""
        return self.replace(
            strategy="sync", stages=1, tables="device" if self.tables == "sharded" else self.tables
        )

    @property
    def fallbacks(self) -> list[tuple[str, Self]]:
        """The ways to do with less and less of a card's memory, each with its description."""
        if self.device == "cpu":
            return []
        plain = self.replace(capture=False)
        on_host = plain.replace(tables="cpu")
        ways = {
            "in micro-batches": plain.replace(accumulate=4 * self.accumulate),
            "with its table on the host": on_host,
            "in micro-batches, with its table on the host": on_host.replace(accumulate=16 * self.accumulate),
            "on the CPU": plain.replace(device="cpu"),
        }
        return [(name, way) for name, way in ways.items() if way != plain]


class Schedule:
    """The learning rate of each step, which follows from the step's number and the deadline alone."""

    def __init__(self, recipe: Recipe, steps_per_epoch: int) -> None:
        self._recipe = recipe
        self.n_steps = max(MIN_STEPS, round(recipe.epochs * steps_per_epoch))

    def rate_factor(self, step: float) -> float:
        n_warm = _WARM_UP_SHARE * self.n_steps
        if step + 1 < n_warm:
            return (step + 1) / n_warm
        share = max(0.0, step - n_warm) / (self.n_steps - n_warm)
        factors = {"cosine": 0.5 + 0.5 * math.cos(math.pi * share), "linear": 1 - share, "constant": 1.0}
        return factors[self._recipe.schedule]


class Pace:
    """Where a run is in its schedule: at its step, or further on if its deadline demands that."""

    def __init__(self, n_steps: int, first_step: int, deadline: float, min_steps: int = 1) -> None:
        self._n_steps = n_steps
        self._min_steps = min_steps
        self._first_step = first_step
        self._started_at = time.time()
        self._deadline = deadline
        self._hurried_to = 0.0

    def share_of_time(self) -> float:
        now = time.time()
        return (
            1.0 if now >= self._deadline else (now - self._started_at) / (self._deadline - self._started_at)
        )

    def keep_up_with(self, share_of_time: float) -> None:
        share_left = min(1, (1 - share_of_time) / (1 - _GRACE))
        self._hurried_to = self._n_steps - share_left * (self._n_steps - self._first_step)

    def position(self, step: int) -> float:
        furthest = self._n_steps * max(1, step) / self._min_steps
        return max(step, min(self._hurried_to, furthest))
