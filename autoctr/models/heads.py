"""One network for several outputs: a shared bottom, MMoE (Ma et al., 2018) or PLE (Tang et al., 2020)."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from autoctr.models.architecture import Tower, TowerSpec
from autoctr.models.batch import Features, Shape
from autoctr.models.block import Block
from autoctr.models.spec import HeadsSpec

_HEAD_WIDTH = 16


def shared_tower(spec: TowerSpec, shape: Shape, heads: HeadsSpec) -> nn.Module:
    """A tower that gives [rows, outputs]: each label's logits, and then its shapes."""
    tower = Tower(spec, shape)
    return _SharedTerm(tower, heads) if tower.adds_up else Experts(tower, spec, shape, heads)


class _SharedTerm(nn.Module):
    def __init__(self, tower: Tower, heads: HeadsSpec) -> None:
        super().__init__()
        self.tower = tower
        self.scales = nn.Parameter(torch.eye(1, heads.n_outputs))

    def forward(self, features: Features, own: Mapping[Block, Tensor]) -> Tensor:
        return self.tower(features, own) * self.scales


class Experts(nn.Module):
    """Each label's gate mixes the shared experts and its own, for its head to read.

    An expert is a small layer on top of the one tower (Zhao et al., 2019), or else a copy of the tower.
    """

    def __init__(self, first: Tower, spec: TowerSpec, shape: Shape, heads: HeadsSpec) -> None:
        super().__init__()
        n_labels = len(heads.widths)
        self._n_shared = 1 if heads.sharing == "bottom" else heads.experts
        self._has_private = heads.sharing == "ple"
        n_experts = self._n_shared + self._has_private * n_labels
        width = heads.expert_width or first.width
        self.bottom = first if heads.expert_width else None
        self.experts = nn.ModuleList(
            [nn.Linear(first.width, width) for _ in range(n_experts)]
            if heads.expert_width
            else [first, *(Tower(spec, shape) for _ in range(n_experts - 1))]
        )
        self._n_mixed = self._n_shared + self._has_private
        self.gates = nn.Linear(shape.width, n_labels * self._n_mixed) if self._n_mixed > 1 else None
        sizes = map(sum, zip(heads.widths, heads.shapes, strict=True))
        self.heads = nn.ModuleList(_Head(width, size) for size in sizes)

    def forward(self, features: Features, own: Mapping[Block, Tensor]) -> Tensor:
        found = self._experts_outputs(features, own)
        if self.gates is None:
            return torch.cat([head(found[0]) for head in self.heads], dim=1)
        # Gates are few. With the rows last, their product and softmax are vectorised over the rows instead.
        logits = torch.addmm(self.gates.bias[:, None], self.gates.weight, features.flat.T)
        all_gates = logits.reshape(len(self.heads), self._n_mixed, -1, 1).softmax(dim=1)
        outputs = []
        for label, (head, gates) in enumerate(zip(self.heads, all_gates, strict=True)):
            mixed = found[: self._n_shared] + ([found[self._n_shared + label]] if self._has_private else [])
            outputs.append(head(sum(share * part for share, part in zip(gates, mixed, strict=True))))
        return torch.cat(outputs, dim=1)

    def _experts_outputs(self, features: Features, own: Mapping[Block, Tensor]) -> list[Tensor]:
        if self.bottom is None:
            return [expert(features, own) for expert in self.experts]
        # One product for all experts reads the tower's output once.
        weights, biases = map(torch.cat, zip(*(expert.parameters() for expert in self.experts), strict=True))
        outputs = functional.linear(self.bottom(features, own), weights, biases).relu_()
        return list(outputs.split(len(biases) // len(self.experts), dim=1))


class _Head(nn.Module):
    """A linear layer, beside a small hidden one."""

    def __init__(self, width: int, n_outputs: int) -> None:
        super().__init__()
        self._sizes = [n_outputs, _HEAD_WIDTH]
        self.first = nn.Linear(width, n_outputs + _HEAD_WIDTH)
        self.last = nn.Linear(_HEAD_WIDTH, n_outputs, bias=False)

    def forward(self, inputs: Tensor) -> Tensor:
        direct, hidden = self.first(inputs).split(self._sizes, dim=1)
        return direct + self.last(hidden.relu())


def logits_and_shapes(outputs: Tensor, heads: HeadsSpec) -> Tensor:
    """Put all logits first, with each step of a funnel as the product of its own chance and those before."""
    if not any(heads.shapes) and all(before is None for before in heads.steps_before):
        return outputs
    parts = outputs.split(
        [size for pair in zip(heads.widths, heads.shapes, strict=True) for size in pair if size], 1
    )
    remaining = iter(parts)
    own: list[Tensor] = []
    shapes = []
    for n_shapes in heads.shapes:
        own.append(next(remaining))
        shapes += [next(remaining)] if n_shapes else []

    def logits(label: int) -> Tensor:
        before = heads.steps_before[label] if heads.steps_before else None
        return own[label] if before is None else product_logit(logits(before), own[label])

    return torch.cat([*map(logits, range(len(own))), *shapes], dim=1)


def product_logit(first: Tensor, second: Tensor) -> Tensor:
    """The logit of the product of two probabilities, without leaving logs."""
    return first - functional.softplus(functional.softplus(first) - second)
