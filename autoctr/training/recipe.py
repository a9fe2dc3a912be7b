"""How a network is trained. A recipe is searched; a runtime is given."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from autoctr.config import Config


class Recipe(Config):
    optimiser: Literal["adam", "adagrad", "ftrl", "sgd", "rmsprop", "lamb"] = "adam"
    """Of the embedding table and the dense layers alike. `sgd` has momentum."""
    learning_rate: PositiveFloat = 3e-3
    """Adam's rate, reached after a twentieth of the steps. Other optimisers multiply it by a fixed factor."""
    batch_size: int = Field(512, ge=2)
    """The rows of one step, over all workers."""
    epochs: PositiveFloat = 4
    """The passes over the training rows. It may be a fraction, but a run has at least 48 steps."""
    schedule: Literal["cosine", "linear", "constant"] = "cosine"
    """How the rate falls to zero after its warm-up, if it does."""
    averaging: float = Field(0, ge=0, le=1)
    """The last share of the run, over which the weights are averaged."""
    clip: PositiveFloat = 10
    """The largest norm of a gradient."""
    l2: NonNegativeFloat = 0
    """Adds `l2 / 2` times the whole table's squared norm to the loss, so each step updates all of it."""
    row_decay: NonNegativeFloat = 0
    """Used where `l2` is 0: each step shrinks every row by `rate * row_decay`, paid when it is next used."""
    weight_decay: NonNegativeFloat = 0
    """Each step shrinks the dense layers' matrices by `rate * weight_decay`, as AdamW does."""
    l1: NonNegativeFloat = 0
    """Under FTRL, a weight is exactly zero until its gradients add up to more than this."""
    unknown_rate: float = Field(0.01, gt=0, lt=1)
    """The share of ids hidden at random, which trains the embedding that unseen values get."""
    listwise: NonNegativeFloat = 0
    """The weight of a loss for the order within each request or group, beside the log loss."""
    amount_loss: Literal["tweedie", "ziln", "squared"] = "tweedie"
    """What an amount trains on: Tweedie deviance, a zero-inflated log-normal, or squared error."""
    side_weight: PositiveFloat = 0.5
    """The weight of each label but the first."""


class Runtime(Config):
    device: Literal["auto", "cpu", "gpu"] = "auto"
    """With `auto`, trials get a GPU if the cluster has one."""
    tables: Literal["device", "cpu", "sharded"] = "device"
    """Where the embedding table and its optimiser live. Each worker holds a part of a sharded one."""
    precision: Literal["fp32", "bf16"] = "fp32"
    """The precision of the dense layers."""
    accumulate: PositiveInt = 1
    """A step's rows pass through the network, and its batch norms, in this many parts to save memory."""
    strategy: Literal["sync", "local", "async", "half-async"] = "sync"
    """Whether several workers step together, alone between averages, or through parameter servers."""
    average_every: PositiveInt = 16
    """With `strategy: local`, the steps that workers take on their own between averages."""
    max_lead: PositiveInt = 4
    """With `strategy: half-async`, the most steps by which a worker may be ahead of the slowest."""
    stages: PositiveInt = 1
    """With more than one, each worker runs one stage of the network, on `accumulate` parts in turn."""
    capture: bool = False
    """Whether a step has fixed shapes and no host syncs, and on a GPU is replayed as one CUDA graph."""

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
