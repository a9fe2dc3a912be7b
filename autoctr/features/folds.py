"""Folds for cross-validation. A fold's labels are in no click rate that its model sees."""

import numpy as np

from autoctr.features.rates import Outcomes
from autoctr.rows import Dataset, Rows, rate_signals
from autoctr.sampling import folds_of
from autoctr.tasks.task import Array

N_FOLDS = 4


def row_folds(rows: Rows) -> Array:
    return folds_of(rows, N_FOLDS)


def split_off_fold(data: Dataset, fold: int) -> tuple[Rows, Rows]:
    """The other folds' rows, and this fold's. Ids and counts stay those of all rows, as when serving."""
    is_held_out = row_folds(data.train) == fold
    rows = data.train[np.argsort(is_held_out, kind="stable")]
    n_train = np.count_nonzero(~is_held_out)
    outcomes = Outcomes(rows[:n_train], seed=fold)
    for field, counts in zip(rows.fields, data.counts, strict=True):
        for signal, target in zip(rate_signals(data.n_signals), outcomes.targets, strict=True):
            if field.signals[:, signal].any():
                by_id, by_row = target.unchecked_rates(
                    field.ids[:n_train], np.zeros((len(counts.ids) + 1, 2))
                )
                field.signals[:, signal] = np.concatenate([by_row, by_id[field.ids[n_train:]]])
    return rows[:n_train], rows[n_train:]
