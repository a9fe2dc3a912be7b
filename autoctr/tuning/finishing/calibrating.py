"""Platt scaling, kept only if it helps on rows that it was not fitted to."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from autoctr.data.arrays import Array, Rows, to_probabilities
from autoctr.data.sampling import folds_of
from autoctr.serving.model import Calibration
from autoctr.training.metrics import row_losses
from autoctr.tuning.record.findings import Saving

_N_FOLDS = 5
_NEWTON_STEPS = 8


def calibration_for(rows: Rows, logits: Array) -> Calibration:
    """What to apply to a model's logits where it is served."""
    calibration = _platt_scaling(rows, rows.with_position(logits))
    if rows.offsets is None:
        return calibration
    # A served row has no position, and gets the one at which the model expects as many clicks as there were.
    click_rate = np.average(rows.labels, weights=rows.weights)
    for _ in range(_NEWTON_STEPS):
        probabilities = to_probabilities(calibration(logits))
        excess = np.average(probabilities, weights=rows.weights) - click_rate
        slope = np.average(probabilities * (1 - probabilities), weights=rows.weights)
        calibration = calibration.replace(shift=calibration.shift - float(np.clip(excess / slope, -1, 1)))
    return calibration


def _platt_scaling(rows: Rows, logits: Array) -> Calibration:
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    folds = folds_of(rows, _N_FOLDS)
    is_counted = weights > 0
    by_fold_and_class = np.bincount(2 * folds[is_counted] + rows.labels[is_counted], minlength=2 * _N_FOLDS)
    if by_fold_and_class.min() < 2:
        return Calibration()

    def fitted(part: Array | slice) -> Calibration:
        line = LogisticRegression().fit(logits[part, None], rows.labels[part], weights[part])
        return Calibration(scale=line.coef_.item(), shift=line.intercept_.item())

    held_out = np.empty(len(rows))
    for fold in range(_N_FOLDS):
        held_out[folds == fold] = fitted(folds != fold)(logits[folds == fold])
    saving = Saving.of_rows(row_losses(rows.labels, logits) - row_losses(rows.labels, held_out), rows.weights)
    calibration = fitted(slice(None))
    return calibration if saving.exceeds(n_errors=1) and calibration.scale > 0 else Calibration()
