"""Scores a cross by one weight for each of its values, fitted on top of frozen logits."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from autoctr.jit import kernel, load, store
from autoctr.rows import FieldTuple
from autoctr.tasks.task import Array, Task
from autoctr.tuning.interactions.sample import N_FOLDS, Sample
from autoctr.tuning.record.findings import Saving

_PENALTIES = np.array([0.5, 2, 8, 32, 128, 512], np.float32)
"""Ridge penalties on the weights; each cross gets the one that suits it best."""
_SLOPE, _CURVATURE, _LOGIT, _LOSS = range(4)


@dataclass(frozen=True)
class Residuals:
    """Holds what the base model and the crosses chosen so far leave unexplained, for each fold's model."""

    ids: Array
    """The ids are laid out as [fields, rows]."""
    sizes: Array
    labels: Array
    weights: Array | None
    folds: Array
    logits: Array
    """The logits are laid out as [rows, folds]."""
    fitted: Array
    """[rows, 2 * folds]: the loss's slopes and then curvatures, zero where a row is held out."""
    held_out: Array
    """[4, rows]: each row's slope, curvature, logit and loss under the model that held it out."""
    units: Array | None
    task: Task

    @classmethod
    def of_sample(cls, sample: Sample, logits: Array) -> Self:
        ids = np.stack([field.ids for field in sample.rows.fields]).astype(np.uint32)
        rows = sample.rows
        unset = np.zeros(0)
        sizes = ids.max(axis=1).astype(np.int64) + 1
        return cls(
            ids, sizes, rows.labels, rows.weights, sample.folds, unset, unset, unset, rows.units, rows.task
        )._with_logits(logits)

    def _with_logits(self, logits: Array) -> Self:
        weights = 1 if self.weights is None else self.weights[:, None]
        slopes, curvatures = self.task.derivatives(self.labels[:, None], logits)
        slopes = weights * slopes
        curvatures = weights * curvatures
        is_held_out = self.folds[:, None] == np.arange(N_FOLDS)
        unseen = [values[is_held_out] for values in (slopes, curvatures, logits)]
        fitted = np.hstack([np.where(is_held_out, 0, part) for part in (slopes, curvatures)]).astype(
            np.float32
        )
        held_out = np.stack([*unseen, self.task.row_losses(self.labels, unseen[_LOGIT])]).astype(np.float32)
        return replace(self, logits=logits, fitted=fitted, held_out=held_out)

    def saving(self, cross: FieldTuple) -> Saving:
        saving = Saving.of_rows(self.row_savings(cross), self.weights, self.units)
        # Two rows of one cell each lift the other, so every chance agreement is counted twice.
        return saving.replace(standard_error=saving.standard_error * 2**0.5)

    def row_savings(self, cross: FieldTuple) -> Array:
        _, _, lifts = self._fit(cross)
        return self.held_out[_LOSS] - self.task.row_losses(self.labels, self.held_out[_LOGIT] + lifts)

    def with_cross(self, cross: FieldTuple) -> Self:
        cells, (sums, penalty), _ = self._fit(cross)
        weights = sums[:, :N_FOLDS] / (sums[:, N_FOLDS:] + penalty)
        return self._with_logits(self.logits + weights[cells])

    def cells(self, cross: FieldTuple) -> tuple[Array, int]:
        """Return each row's cell in the cross, and the number of cells. Very many are hashed."""
        n_combinations = np.prod(self.sizes[list(cross)], dtype=np.float64)
        if n_combinations <= 2 * len(self.labels):
            return _combine(self.ids, self.sizes, np.array(cross)), int(n_combinations)
        return _number_cells(self.ids, np.array(cross), (8 * len(self.labels)).bit_length())

    def _fit(self, cross: FieldTuple) -> tuple[Array, tuple[Array, float], Array]:
        """Take one Newton step a weight. Return the cells, their sums and penalty, and held-out lifts."""
        cells, n_cells = self.cells(cross)
        sums, (slopes, curvatures) = _sum_by_cell(cells, n_cells, self.fitted, self.folds)
        penalty = _PENALTIES[_second_order_savings(slopes, curvatures, self.held_out, _PENALTIES).argmax()]
        return cells, (sums, penalty), slopes / (curvatures + penalty)


def lr_savings(residuals: Residuals, crosses: list[FieldTuple]) -> list[float]:
    weights = 1 if residuals.weights is None else residuals.weights
    return [float(np.mean(weights * residuals.row_savings(cross))) for cross in crosses]


@kernel(nogil=True)
def _combine(ids: Array, sizes: Array, cross: Array) -> Array:
    cells = np.zeros(ids.shape[1], np.uint32)
    for field in cross:
        size = np.uint32(sizes[field])
        for row in range(len(cells)):
            cells[row] = cells[row] * size + ids[field, row]
    return cells


@kernel(nogil=True)
def _number_cells(ids: Array, cross: Array, n_bits: int) -> tuple[Array, int]:
    cells = np.zeros(ids.shape[1], np.uint32)
    for field in cross:
        for row in range(len(cells)):
            cells[row] = (cells[row] ^ (cells[row] >> 15) ^ ids[field, row]) * np.uint32(0x9E3779B1)
    numbers = np.zeros(1 << n_bits, np.uint32)
    n_cells = 0
    for row in range(len(cells)):
        slot = np.uint32(cells[row] >> (32 - n_bits))
        is_new = numbers[slot] == 0  # A branch on it could not be guessed.
        n_cells += is_new
        numbers[slot] += is_new * n_cells
        cells[row] = numbers[slot] - 1
    return cells, n_cells


@kernel(nogil=True)
def _sum_by_cell(cells: Array, n_cells: int, fitted: Array, folds: Array) -> tuple[Array, Array]:
    """Return each cell's sums, and for each row its cell's two under the model that held the row out."""
    sums = np.zeros((n_cells, 2 * N_FOLDS), np.float32)
    for row in range(len(cells)):
        store(sums, (cells[row], 0), load(sums, (cells[row], 0)) + load(fitted, (row, 0)))
    of_rows = np.empty((2, len(cells)), np.float32)
    for row in range(len(cells)):
        of_rows[0, row] = sums[cells[row], folds[row]]
        of_rows[1, row] = sums[cells[row], N_FOLDS + folds[row]]
    return sums, of_rows


@kernel(fastmath=True, nogil=True, error_model="numpy")
def _second_order_savings(slopes: Array, curvatures: Array, held_out: Array, penalties: Array) -> Array:
    savings = np.empty(len(penalties), np.float32)
    for place, penalty in enumerate(penalties):
        saving = np.float32(0)
        for row in range(len(slopes)):
            lift = slopes[row] / (curvatures[row] + penalty)
            saving += lift * (held_out[_SLOPE, row] - np.float32(0.5) * held_out[_CURVATURE, row] * lift)
        savings[place] = saving
    return savings
