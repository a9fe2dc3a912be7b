"""Platt scaling, kept only if it helps on rows that it was not fitted to."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold

from autoctr.data.arrays import Array, Rows
from autoctr.serving.model import Calibration
from autoctr.training.metrics import row_losses
from autoctr.tuning.record.findings import Saving

_N_FOLDS = 5


def calibration_for(rows: Rows, logits: Array) -> Calibration:
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    if np.bincount(rows.labels[weights > 0], minlength=2).min() < 2 * _N_FOLDS:
        return Calibration()

    def fitted(part: Array | slice) -> Calibration:
        line = LogisticRegression().fit(logits[part, None], rows.labels[part], weights[part])
        return Calibration(scale=line.coef_.item(), shift=line.intercept_.item())

    held_out = np.empty(len(rows))
    for others, fold in StratifiedKFold(_N_FOLDS, shuffle=True, random_state=0).split(logits, rows.labels):
        held_out[fold] = fitted(others)(logits[fold])
    saving = Saving.of_rows(row_losses(rows.labels, logits) - row_losses(rows.labels, held_out), rows.weights)
    calibration = fitted(slice(None))
    return calibration if saving.exceeds(n_errors=1) and calibration.scale > 0 else Calibration()
