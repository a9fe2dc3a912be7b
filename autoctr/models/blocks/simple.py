"""Blocks with few weights of their own, or none."""

import torch
from torch import Tensor, nn

from autoctr.config import Config
from autoctr.models.batch import Features, Shape
from autoctr.models.block import Block
from autoctr.models.kernels import CpuFm, runs_on_numba


class Linear(Block, kind="linear"):
    """One weight for each value and signal: logistic regression."""

    reads = frozenset({"linear"})
    adds_up = True

    def forward(self, features: Features) -> Tensor:
        return features.linear.unsqueeze(1)


class Flat(Block, kind="flat"):
    """Passes its input on, to be joined with another block's output."""

    reads = frozenset({"flat"})

    def __init__(self, settings: Config, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.width = shape.width

    def forward(self, features: Features) -> Tensor:
        return features.flat


class Fm(Block, kind="fm"):
    """The sum of all pairs' inner products, in time linear in the fields."""

    adds_up = True

    def forward(self, features: Features) -> Tensor:
        vectors = features.vectors
        if runs_on_numba(vectors):
            return CpuFm.apply(vectors)
        return 0.5 * (vectors.sum(dim=1).square() - vectors.square().sum(dim=1)).sum(dim=1, keepdim=True)


class Gates(Block, kind="gates"):
    """AutoFIS: each chosen tuple's normalised product, times a gate of its own."""

    reads = frozenset({"products"})
    adds_up = True

    def __init__(self, settings: Config, shape: Shape) -> None:
        super().__init__(settings, shape)
        # The gates' norm is the same for any number of tuples; if it grew, many tuples would overfit at once.
        self.gates = nn.Parameter(torch.full((shape.n_products,), 0.6 / max(1, shape.n_products) ** 0.5))

    def forward(self, features: Features) -> Tensor:
        if not len(self.gates):
            # Zeros that stay in the graph, so that a network of this block alone can be trained.
            return 0 * features.linear.unsqueeze(1)
        return features.products @ self.gates.unsqueeze(1)
