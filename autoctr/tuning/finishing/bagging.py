"""On small data, each finalist trains once for each fold, and all rows then weigh the finalists."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from autoctr.data.arrays import Array, Rows
from autoctr.data.encoding.folds import N_BAG_FOLDS, bag_folds
from autoctr.data.prepared.folder import Prepared
from autoctr.serving.model import Part
from autoctr.tasks.task import Calibration
from autoctr.training.metrics import Metric
from autoctr.tuning.finishing.calibrating import calibration_for
from autoctr.tuning.finishing.choosing import Candidate, Chooser, Mix, mix_of
from autoctr.tuning.finishing.ensemble import ensemble_weights
from autoctr.tuning.finishing.relearning import Relearner, Repeat, Repeated

_MAX_ROWS = 200_000
_MAX_FINALISTS = 5
_TRIALS_PER_FINALIST = 10
"""A bagged finalist costs as much as several trials, so a small budget buys few."""


@dataclass(frozen=True)
class Bag:
    mix: Mix
    parts: list[Part]
    calibration: Calibration


def finalists_to_bag(
    prepared: Prepared, chooser: Chooser, candidates: Sequence[Candidate], budget: int
) -> list[Candidate]:
    """The best small ensemble, filled up with the first other candidates; or none, where no bag suits."""
    size = min(_MAX_FINALISTS, budget // _TRIALS_PER_FINALIST)
    is_small = prepared.facts.n_train + prepared.facts.n_valid <= _MAX_ROWS
    # Folds would mix earlier rows with later ones, and a history holds other rows' labels.
    is_ordered = prepared.is_split_by_time or prepared.dataset.has_history
    if size < 2 or not is_small or is_ordered or chooser.footprints.has_limits:
        return []
    finalists = list(dict.fromkeys([*chooser.ensemble(candidates, size), *candidates]))[:size]
    return sorted(finalists, key=lambda finalist: -finalist.seconds)  # Workers then end together.


def bag_tasks(finalists: Sequence[Candidate], relearner: Relearner) -> list[Repeat]:
    return [relearner.afresh(finalist.part, fold) for finalist in finalists for fold in range(N_BAG_FOLDS)]


def bag_of(
    finalists: Sequence[Candidate], outcomes: Sequence[Repeated | None], rows: Rows, metric: Metric
) -> Bag | None:
    """Weigh and calibrate by out-of-fold logits. A finalist that failed on any fold is left out."""
    runs = {}
    for place, finalist in enumerate(finalists):
        own = list(filter(None, outcomes[place * N_BAG_FOLDS :][:N_BAG_FOLDS]))
        if len(own) == N_BAG_FOLDS:
            runs[finalist] = own
    if not runs:
        return None
    logits = [_out_of_fold_logits(rows, own) for own in runs.values()]
    weights = ensemble_weights(logits, rows, metric)
    mix = mix_of(list(runs), weights)
    parts = [
        run.as_part(member.part).weighted(weight / N_BAG_FOLDS)
        for member, weight in mix.items()
        for run in runs[member]
    ]
    total = np.sum([weight * own for weight, own in zip(weights, logits, strict=True)], axis=0)
    return Bag(mix, parts, calibration_for(rows, total))


def _out_of_fold_logits(rows: Rows, runs: Sequence[Repeated]) -> Array:
    folds = bag_folds(rows)
    logits = rows.outputs.blank(len(rows))
    for fold, run in enumerate(runs):
        logits[folds == fold] = run.held_out_logits
    return logits
