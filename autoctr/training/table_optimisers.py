"""The table's optimiser: over all of it where it is small, and over a batch's rows where not."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from autoctr.jit import kernel
from autoctr.models.embedding import NO_SLOT
from autoctr.tasks.task import Array
from autoctr.training.optimisers import Optimiser
from autoctr.training.recipe import Recipe


class TableOptimiser(Protocol):
    state: dict[str, Tensor]
    """All that a checkpoint must hold."""

    def step(self, rows: Tensor, gradients: Tensor, rate: float, step: int) -> None:
        """Apply the summed gradients of distinct rows. Steps count from 1."""

    def settle(self, rows: Tensor | slice) -> list[Tensor]:
        """Bring rows up to date, and return the tensors that hold one entry for each table row."""


def table_optimiser(table: Tensor, rule: Optimiser, recipe: Recipe) -> TableOptimiser:
    return WholeTable(table, rule, recipe.l2) if recipe.l2 else RowWise(table, rule, recipe.row_decay)


class WholeTable:
    def __init__(self, table: Tensor, rule: Optimiser, l2: float) -> None:
        self._table = table
        self._rule = rule
        self._l2 = l2
        self._gradient = torch.zeros_like(table)
        self.state = {"moments": rule.start(table)}

    def step(self, rows: Tensor, gradients: Tensor, rate: float, step: int) -> None:
        self._gradient.index_copy_(0, rows, gradients)
        self._rule.step([self._table], [self._gradient], [self.state["moments"]], rate, step, self._l2)
        self._gradient.index_fill_(0, rows, 0)

    def settle(self, rows: Tensor | slice) -> list[Tensor]:
        return [self._table, *self.state["moments"]]


class RowWise:
    """Rows outside the batch are not read. The decay that they miss is applied when they next are."""

    def __init__(self, table: Tensor, rule: Optimiser, decay: float) -> None:
        self._table = table
        self._rule = rule
        self._decay = decay
        self.state = {
            "moments": rule.start_rows(table),
            "decay_due": table.new_zeros((), dtype=torch.float64),
            "decay_paid": table.new_zeros(len(table) if decay else 0, dtype=torch.float64),
        }

    def step(self, rows: Tensor, gradients: Tensor, rate: float, step: int) -> None:
        self.accrue_decay(rate)
        self.settle(rows)
        self._rule.step_rows(self._table, self.state["moments"], rows, gradients, rate, step)

    def settle(self, rows: Tensor | slice) -> list[Tensor]:
        if self._decay:
            self._table[rows] *= self.collect_decay(rows)
        return [self._table, self.state["moments"]]

    def accrue_decay(self, rate: float | Tensor) -> None:
        self.state["decay_due"].add_(rate * self._decay)

    def collect_decay(self, rows: Tensor | slice) -> Tensor:
        """Count these rows as up to date, and return the factors by which the caller must shrink them."""
        due = self.state["decay_due"]
        paid = self.state["decay_paid"]
        factors = (paid[rows] - due).exp().float().unsqueeze(1)
        paid[rows] = due
        return factors


def merge_rows(rows: Tensor, gradients: Tensor, slots: Tensor) -> tuple[Tensor, Tensor]:
    """Return the distinct rows and their summed gradients. `slots` is scratch space, one a table row."""
    if not rows.is_cpu:
        return merge_rows_with_torch(rows, gradients)
    distinct, sums = _merge(rows.numpy(), gradients.contiguous().numpy(), slots.numpy())
    return torch.from_numpy(distinct), torch.from_numpy(sums)


def merge_rows_with_torch(rows: Tensor, gradients: Tensor) -> tuple[Tensor, Tensor]:
    distinct, places = rows.unique(return_inverse=True)
    return distinct, gradients.new_zeros(len(distinct), gradients.shape[1]).index_add_(0, places, gradients)


@kernel(fastmath=True, nogil=True)
def _merge(rows: Array, gradients: Array, slots: Array) -> tuple[Array, Array]:
    distinct = np.empty(len(rows), np.int64)
    places = np.empty(len(rows), np.uint32)
    n_distinct = 0
    for lookup, row in enumerate(rows):
        if slots[row] == NO_SLOT:
            slots[row] = n_distinct
            distinct[n_distinct] = row
            n_distinct += 1
        places[lookup] = slots[row]
    sums = np.zeros((n_distinct, gradients.shape[1]), np.float32)
    for lookup, place in enumerate(places):
        for column in range(gradients.shape[1]):
            sums[place, column] += gradients[lookup, column]
    for row in distinct[:n_distinct]:
        slots[row] = NO_SLOT
    return distinct[:n_distinct], sums
