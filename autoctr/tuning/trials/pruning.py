"""Stops a trial early, but only where this search's own trials show that early scores foretell final ones."""

from collections.abc import Callable, Sequence

import numpy as np

from autoctr.training.metrics import N_VALIDATIONS, Metric, Progress
from autoctr.tuning.record.summary import TREES, TrialSummary

MIN_AGREEMENT = 0.7
_MIN_TRIALS = 8
_FIRST_VALIDATION = 2
_GAIN_TO_COME = 0.25
"""Of what a run gained in its second half."""


def agreement(trials: Sequence[TrialSummary], validation: int, metric: Metric) -> float | None:
    """The rank correlation, over complete trials, between the best score so far and the final one."""
    curves = _complete_curves(trials)
    if len(curves) < _MIN_TRIALS:
        return None
    losses = np.array([[_best(curve[:end], metric) for curve in curves] for end in (validation, None)])
    return float(np.corrcoef(losses.argsort().argsort()).min())


def is_hopeless(curve: Sequence[Progress], trials: Sequence[TrialSummary], metric: Metric) -> bool:
    """Whether it lags behind the median trial at this point, and behind all that ended in the top third.

    It must do so both where it is and where it is heading.
    """
    point = len(curve)
    if (
        not _FIRST_VALIDATION <= point < N_VALIDATIONS
        or (agreement(trials, point, metric) or 0) < MIN_AGREEMENT
    ):
        return False
    by_result = sorted(_complete_curves(trials), key=lambda other: _best(other, metric))

    def lags_in(judge: Callable[[Sequence[Progress], Metric], float]) -> bool:
        early = [judge(other[:point], metric) for other in by_result]
        return judge(curve, metric) > max(float(np.median(early)), *early[: len(early) // 3])

    return lags_in(_best) and lags_in(heading)


def heading(curve: Sequence[Progress], metric: Metric) -> float:
    """The best loss so far, less a part of what it has lately gained."""
    best = _best(curve, metric)
    return best - _GAIN_TO_COME * (_best(curve[: max(1, len(curve) // 2)], metric) - best)


def is_comparable(trial: TrialSummary) -> bool:
    """Trees stop by themselves, and report only then. A promoted trial has other rows than the rest."""
    return trial.architecture != TREES and trial.promoted_from is None


def _complete_curves(trials: Sequence[TrialSummary]) -> list[Sequence[Progress]]:
    complete = (trial for trial in trials if trial.state == "complete" and is_comparable(trial))
    return [trial.curve for trial in complete if len(trial.curve) == N_VALIDATIONS]


def _best(curve: Sequence[Progress], metric: Metric) -> float:
    return min(point.scores.loss(metric) for point in curve)
