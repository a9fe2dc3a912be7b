"""The table's optimiser: over all of it where it is small, and over a batch's rows where not."""

from collections.abc import Callable
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor

from autoctr.jit import N_LANES, kernel, load, store
from autoctr.models.embedding import number_rows
from autoctr.models.layers import array_of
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
        self.state = {"moments": rule.start(table)}

    def step(self, rows: Tensor, gradients: Tensor, rate: float, step: int) -> None:
        if len(rows) == len(self._table) and not (rows.diff() < 0).any():
            self._step_all(gradients, rate, step)
            return
        add_rows(self._gradient, rows, gradients)
        self._step_all(self._gradient, rate, step)
        add_rows(self._gradient, rows, gradients, sign=-1)  # Exactly zero again, since the rows are distinct.

    @cached_property
    def _gradient(self) -> Tensor:
        return torch.zeros_like(self._table)

    def _step_all(self, gradient: Tensor, rate: float, step: int) -> None:
        self._rule.step([self._table], [gradient], [self.state["moments"]], rate, step, self._l2)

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
            due, paid = self.state["decay_due"], self.state["decay_paid"]
            self._table[rows] *= (paid[rows] - due).exp().float().unsqueeze(1)
            paid[rows] = due
        return [self._table, self.state["moments"]]

    def accrue_decay(self, rate: float | Tensor) -> None:
        self.state["decay_due"].add_(rate * self._decay)


def merge_rows(rows: Tensor, gradients: Tensor, slots: Callable[[], Array]) -> tuple[Tensor, Tensor]:
    """Return the distinct rows and their summed gradients. `slots` gives the table's scratch space."""
    if not rows.is_cpu:
        return merge_rows_with_torch(rows, gradients)
    distinct, places = number_rows(rows.numpy(), slots())
    sums = gradients.new_zeros(len(distinct), gradients.shape[1])
    add_rows(sums, torch.from_numpy(places), gradients)
    return torch.from_numpy(distinct), sums


def merge_rows_with_torch(rows: Tensor, gradients: Tensor) -> tuple[Tensor, Tensor]:
    distinct, places = rows.unique(return_inverse=True)
    return distinct, gradients.new_zeros(len(distinct), gradients.shape[1]).index_add_(0, places, gradients)


def add_rows(target: Tensor, rows: Tensor, values: Tensor, sign: int = 1) -> None:
    if rows.is_cpu:
        _add_rows(target.numpy(), rows.numpy(), array_of(values), sign)
    else:
        target.index_add_(0, rows, values, alpha=sign)


@kernel(nogil=True)
def _add_rows(target: Array, rows: Array, values: Array, sign: int) -> None:
    for place, row in enumerate(rows):
        for column in range(0, target.shape[1], N_LANES):
            store(target, (row, column), load(target, (row, column)) + sign * load(values, (place, column)))
