"""Calibrates a model, but only if that helps on rows that the calibration was not fitted to."""

from dataclasses import replace

import numpy as np

from autoctr.rows import Rows, folds_of
from autoctr.tasks.task import Array, Calibration
from autoctr.tuning.record.findings import Saving

_N_FOLDS = 5
_NEWTON_STEPS = 8


def calibration_for(rows: Rows, logits: Array) -> Calibration:
    """What to apply to a model's logits where it is served."""
    if outputs := rows.several:
        return outputs.joined_calibration(list(map(calibration_for, rows.by_label, outputs.split(logits))))
    calibration = _cross_validated(rows, rows.with_position(logits))
    if rows.offsets is None:
        return calibration
    # A served row has no position, and gets the one at which the model expects as many clicks as there were.
    return with_mean_of(rows.labels, calibration, rows, logits)


def with_mean_of(targets: Array, calibration: Calibration, rows: Rows, logits: Array) -> Calibration:
    """The calibration, shifted until its predictions for these rows have the targets' mean."""
    if outputs := rows.several:
        lines = outputs.split_calibration(calibration)
        shifted = map(with_mean_of, outputs.split(targets), lines, rows.by_label, outputs.split(logits))
        return outputs.joined_calibration(list(shifted))
    weights = 1 if rows.weights is None else rows.weights
    if rows.task.width > 1 or not np.any(weights):
        return calibration
    for _ in range(_NEWTON_STEPS):
        slopes, curvatures = rows.task.derivatives(targets, calibration(logits))
        step = np.sum(weights * slopes) / np.sum(weights * curvatures)
        calibration = calibration.replace(shift=float(calibration.shift + np.clip(step, -1, 1)))
    return calibration


def _cross_validated(rows: Rows, logits: Array) -> Calibration:
    task = rows.task
    rows = replace(rows, fields=())
    folds = folds_of(rows, _N_FOLDS)
    held_out = np.empty(logits.shape)
    for fold in range(_N_FOLDS):
        is_held_out = folds == fold
        if not task.can_calibrate(rows[is_held_out]) or not task.can_calibrate(rows[~is_held_out]):
            return Calibration()
        held_out[is_held_out] = task.fit_calibration(rows[~is_held_out], logits[~is_held_out])(
            logits[is_held_out]
        )
    savings = task.row_losses(rows.labels, logits) - task.row_losses(rows.labels, held_out)
    calibration = task.fit_calibration(rows, logits)
    helps = Saving.of_rows(savings, rows.weights).exceeds(n_errors=1)
    return calibration if helps and np.min(calibration.scale) > 0 else Calibration()
