"""Keeps the rows that a network looked up, for a stepper that gives it them from outside its table."""

import torch
from torch import Tensor


class Lookups:
    def __init__(self) -> None:
        self._found: list[tuple[Tensor, Tensor]] = []

    def note(self, rows: Tensor, vectors: Tensor) -> Tensor:
        if torch.is_grad_enabled():
            self._found.append((rows, vectors.requires_grad_()))
        return vectors

    def gradients(self) -> tuple[Tensor, Tensor]:
        """The rows since the last call, with their gradients. A row may be there several times."""
        found, self._found = self._found, []
        gradients = [torch.zeros_like(own) if own.grad is None else own.grad for _, own in found]
        return torch.cat([rows for rows, _ in found]), torch.cat(gradients)
