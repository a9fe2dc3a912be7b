"""Adam for the embedding table: over all of it where it is small, and over a batch's rows where not."""

import math
from typing import Protocol

import torch
from torch import Tensor
from torch.optim.adam import adam

from autoctr.training.recipe import Recipe
from autoctr.training.row_kernels import BETAS, EPSILON, adam_rows


class TableOptimiser(Protocol):
    state: dict[str, Tensor]
    """All that a checkpoint must hold."""

    def step(self, rows: Tensor, gradients: Tensor, rate: float, step: int) -> None:
        """Apply the summed gradients of distinct rows. Steps count from 1."""

    def settle(self, rows: Tensor | slice) -> list[Tensor]:
        """Bring rows up to date, and return the tensors that hold one entry for each table row."""


def table_optimiser(table: Tensor, recipe: Recipe) -> TableOptimiser:
    return WholeTableAdam(table, recipe.l2) if recipe.l2 else RowAdam(table, recipe.row_decay)


def dense_adam(
    weights: list[Tensor],
    gradients: list[Tensor],
    moments: list[Tensor],
    rate: float,
    step: int,
    l2: float = 0,
) -> None:
    """Torch's fused Adam step, on tensors whose two moments are stacked."""
    adam(
        weights,
        gradients,
        exp_avgs=[pair[0] for pair in moments],
        exp_avg_sqs=[pair[1] for pair in moments],
        max_exp_avg_sqs=[],
        state_steps=list(torch.full((len(weights),), step - 1.0, device=weights[0].device)),
        fused=True,
        amsgrad=False,
        beta1=BETAS[0],
        beta2=BETAS[1],
        lr=rate,
        weight_decay=l2,
        eps=EPSILON,
        maximize=False,
    )


class WholeTableAdam:
    def __init__(self, table: Tensor, l2: float) -> None:
        self._table, self._l2 = table, l2
        self._gradient = torch.zeros_like(table)
        self.state = {"moments": table.new_zeros(2, *table.shape)}

    def step(self, rows: Tensor, gradients: Tensor, rate: float, step: int) -> None:
        self._gradient.index_copy_(0, rows, gradients)
        dense_adam([self._table], [self._gradient], [self.state["moments"]], rate, step, self._l2)
        self._gradient.index_fill_(0, rows, 0)

    def settle(self, rows: Tensor | slice) -> list[Tensor]:
        return [self._table, *self.state["moments"]]


class RowAdam:
    """Rows outside the batch are not read. The decay that they miss is applied when they next are."""

    def __init__(self, table: Tensor, decay: float) -> None:
        self._table, self._decay = table, decay
        self.state = {
            "moments": table.new_zeros(len(table), 2, table.shape[1]),
            "decay_due": table.new_zeros((), dtype=torch.float64),
            "decay_paid": table.new_zeros(len(table) if decay else 0, dtype=torch.float64),
        }

    def step(self, rows: Tensor, gradients: Tensor, rate: float, step: int) -> None:
        self.state["decay_due"] += rate * self._decay
        self.settle(rows)
        step_size = rate * math.sqrt(1 - BETAS[1] ** step) / (1 - BETAS[0] ** step)
        adam_rows(self._table, self.state["moments"], rows, gradients, step_size)

    def settle(self, rows: Tensor | slice) -> list[Tensor]:
        if self._decay:
            due, paid = self.state["decay_due"], self.state["decay_paid"]
            self._table[rows] *= (paid[rows] - due).exp().float().unsqueeze(1)
            paid[rows] = due
        return [self._table, self.state["moments"]]
