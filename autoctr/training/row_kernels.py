"""The two row-wise steps of the table's optimiser: Numba on the CPU, torch on a GPU."""

import numpy as np
import torch
from torch import Tensor

from autoctr.jit import kernel
from autoctr.models.kernels import NO_SLOT
from autoctr.tasks.task import Array

BETAS = (0.9, 0.999)
EPSILON = 1e-8


def merge_rows(rows: Tensor, gradients: Tensor, slots: Tensor) -> tuple[Tensor, Tensor]:
    """Return the distinct rows and their summed gradients. `slots` is scratch space, one a table row."""
    if not rows.is_cpu:
        return merge_rows_with_torch(rows, gradients)
    distinct, sums = _merge(rows.numpy(), gradients.contiguous().numpy(), slots.numpy())
    return torch.from_numpy(distinct), torch.from_numpy(sums)


def adam_rows(table: Tensor, moments: Tensor, rows: Tensor, gradients: Tensor, step_size: float) -> None:
    """Take one Adam step on these distinct rows alone. `moments` is [table rows, 2, width]."""
    if rows.is_cpu:
        _adam(table.numpy(), moments.numpy(), rows.numpy(), gradients.numpy(), np.float32(step_size))
    else:
        adam_rows_with_torch(table, moments, rows, gradients, step_size)


def merge_rows_with_torch(rows: Tensor, gradients: Tensor) -> tuple[Tensor, Tensor]:
    distinct, places = rows.unique(return_inverse=True)
    return distinct, gradients.new_zeros(len(distinct), gradients.shape[1]).index_add_(0, places, gradients)


def adam_rows_with_torch(
    table: Tensor, moments: Tensor, rows: Tensor, gradients: Tensor, step_size: float
) -> None:
    touched = moments[rows]
    first = touched[:, 0].lerp_(gradients, 1 - BETAS[0])
    second = touched[:, 1].lerp_(gradients.square(), 1 - BETAS[1])
    moments[rows] = touched
    table.index_add_(0, rows, first / (second.sqrt() + EPSILON), alpha=-step_size)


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


@kernel(fastmath=True, nogil=True, error_model="numpy")
def _adam(table: Array, moments: Array, rows: Array, gradients: Array, step_size: float) -> None:
    first_rate = np.float32(1 - BETAS[0])
    second_rate = np.float32(1 - BETAS[1])
    epsilon = np.float32(EPSILON)
    for place, row in enumerate(rows):
        for column in range(table.shape[1]):
            gradient = gradients[place, column]
            first = moments[row, 0, column]
            second = moments[row, 1, column]
            first += first_rate * (gradient - first)
            second += second_rate * (gradient * gradient - second)
            moments[row, 0, column] = first
            moments[row, 1, column] = second
            table[row, column] -= step_size * first / (np.sqrt(second) + epsilon)
