"""Weighs the finalists by out-of-fold logits, where the validation rows alone are few."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from autoctr.dataset.prepared import Prepared
from autoctr.features.target_encoding import N_FOLDS, row_folds
from autoctr.tasks.task import Calibration
from autoctr.training.metrics import Metric
from autoctr.tuning.finishing.calibrating import calibration_for
from autoctr.tuning.finishing.choosing import Candidate, Chooser, Mix, mix_of
from autoctr.tuning.finishing.ensemble import ensemble_weights
from autoctr.tuning.finishing.relearning import Relearner

_MAX_ROWS = 200_000
_ENOUGH_ROWS = 20_000
"""Fitting k weights to n rows costs about k / 2n of log loss, so more rows are not worth their folds."""
_MAX_FINALISTS = 5
_TRIALS_PER_FINALIST = 10
"""A finalist's folds cost as much as several trials, so a small budget buys few."""


def finalists_to_cross_validate(
    prepared: Prepared, chooser: Chooser, candidates: Sequence[Candidate], budget: int
) -> list[Candidate]:
    """The best small ensemble, filled up with the first other candidates; or none, where no folds suit."""
    size = min(_MAX_FINALISTS, budget // _TRIALS_PER_FINALIST)
    is_small = prepared.facts.n_train + prepared.facts.n_valid <= _MAX_ROWS
    # Folds would mix earlier rows with later ones, and a history holds other rows' labels.
    is_ordered = prepared.is_split_by_time or prepared.dataset.has_history
    if size < 2 or not is_small or is_ordered or chooser.footprints.has_limits:
        return []
    finalists = list(dict.fromkeys([*chooser.ensemble(candidates, size), *candidates]))[:size]
    return sorted(finalists, key=lambda finalist: -finalist.seconds)  # Workers then end together.


def n_folds_to_train(n_rows: int) -> int:
    """At least two, since a recipe's runs differ by chance."""
    return min(N_FOLDS, max(2, math.ceil(N_FOLDS * _ENOUGH_ROWS / n_rows)))


def cross_validated(
    finalists: Sequence[Candidate], relearner: Relearner, metric: Metric
) -> tuple[Mix, Calibration] | None:
    """Weigh and calibrate by out-of-fold logits. A finalist that fails on any fold is left out."""
    train = relearner.new.dataset.train
    n_folds = n_folds_to_train(len(train))
    outcomes = relearner.run(
        [relearner.afresh(finalist.part, fold) for finalist in finalists for fold in range(n_folds)]
    )
    folds = row_folds(train)
    rows = replace(train, fields=())[np.argsort(folds, kind="stable")[: np.count_nonzero(folds < n_folds)]]
    logits = {}
    for place, finalist in enumerate(finalists):
        runs = outcomes[place * n_folds :][:n_folds]
        by_fold = [run.held_out_logits for run in runs if run and run.held_out_logits is not None]
        if len(by_fold) == n_folds:
            logits[finalist] = np.concatenate(by_fold)
    if not logits:
        return None
    mix = mix_of(list(logits), ensemble_weights(list(logits.values()), rows, metric))
    total = np.sum([weight * logits[member] for member, weight in mix.items()], axis=0)
    return mix, calibration_for(rows, total)
