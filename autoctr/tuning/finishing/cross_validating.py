"""Weighs the finalists by the out-of-fold logits of all rows, where the validation rows alone are few."""

from collections.abc import Sequence

import numpy as np

from autoctr.data.arrays import Array, Rows
from autoctr.data.encoding.folds import N_FOLDS, row_folds
from autoctr.data.prepared.folder import Prepared
from autoctr.tasks.task import Calibration
from autoctr.training.metrics import Metric
from autoctr.tuning.finishing.calibrating import calibration_for
from autoctr.tuning.finishing.choosing import Candidate, Chooser, Mix, mix_of
from autoctr.tuning.finishing.ensemble import ensemble_weights
from autoctr.tuning.finishing.relearning import Relearner, Repeat, Repeated

_MAX_ROWS = 200_000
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


def fold_tasks(finalists: Sequence[Candidate], relearner: Relearner) -> list[Repeat]:
    return [relearner.afresh(finalist.part, fold) for finalist in finalists for fold in range(N_FOLDS)]


def weighed(
    finalists: Sequence[Candidate], outcomes: Sequence[Repeated | None], rows: Rows, metric: Metric
) -> tuple[Mix, Calibration] | None:
    """Weigh and calibrate by the outcomes of `fold_tasks`. A finalist that failed on any fold is left out."""
    logits = {}
    for place, finalist in enumerate(finalists):
        runs = list(filter(None, outcomes[place * N_FOLDS :][:N_FOLDS]))
        if len(runs) == N_FOLDS:
            logits[finalist] = _out_of_fold_logits(rows, runs)
    if not logits:
        return None
    mix = mix_of(list(logits), ensemble_weights(list(logits.values()), rows, metric))
    total = np.sum([weight * logits[member] for member, weight in mix.items()], axis=0)
    return mix, calibration_for(rows, total)


def _out_of_fold_logits(rows: Rows, runs: Sequence[Repeated]) -> Array:
    folds = row_folds(rows)
    logits = rows.outputs.blank(len(rows))
    for fold, run in enumerate(runs):
        logits[folds == fold] = run.held_out_logits
    return logits
