"""A network's weights but for its table, laid end to end, so that a step costs a few calls in all."""

from collections.abc import Sequence

import torch
from torch import Tensor


class DenseWeights:
    """Each weight becomes a view of one of a few `tensors`, which the optimiser steps in their place."""

    def __init__(self, weights: Sequence[Tensor], apart: Sequence[Tensor]) -> None:
        """Those `apart` stay as they are. The other matrices make one matrix, and the rest one vector."""
        self._weights = weights
        joined = [weight for weight in weights if not any(weight is other for other in apart)]
        matrices = [weight for weight in joined if weight.ndim > 1]
        vectors = [weight for weight in joined if weight.ndim <= 1]
        self._groups = [group for group in (*([weight] for weight in apart), matrices, vectors) if group]
        self.tensors = [_end_to_end(group) if len(group) > 1 else group[0] for group in self._groups]

    def gradients(self) -> list[Tensor]:
        """One for each of `tensors`. The weights are left with none."""
        found = []
        for group, tensor in zip(self._groups, self.tensors, strict=True):
            found.append(torch.cat([gradient_of(weight).reshape(-1) for weight in group]).view_as(tensor))
            for weight in group:
                weight.grad = None
        return found

    def by_weight(self, stacks: Sequence[Tensor]) -> list[Tensor]:
        """Views of the optimiser's moments, in the network's order, so that checkpoints need no layout."""
        views: dict[Tensor, Tensor] = {}
        for group, stack in zip(self._groups, stacks, strict=True):
            parts = stack.view(len(stack), -1).split([weight.numel() for weight in group], dim=1)
            views |= {
                weight: part.view(len(stack), *weight.shape)
                for weight, part in zip(group, parts, strict=True)
            }
        return [views[weight] for weight in self._weights]


def gradient_of(tensor: Tensor) -> Tensor:
    return torch.zeros_like(tensor) if tensor.grad is None else tensor.grad


def _end_to_end(weights: list[Tensor]) -> Tensor:
    flat = torch.nn.utils.parameters_to_vector(weights).detach()
    torch.nn.utils.vector_to_parameters(flat, weights)
    return flat[None] if weights[0].ndim > 1 else flat
