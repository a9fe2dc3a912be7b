"""How long finishing takes, which is what a time limit must keep for it."""

from collections.abc import Sequence

from autoctr.dataset.costs import extension_cost
from autoctr.dataset.prepared import Prepared
from autoctr.tuning.finishing.cross_validation import CrossValidation
from autoctr.tuning.record.summary import TREES, TrialSummary, blended
from autoctr.tuning.sizing import scale_of

USUAL_CROSSES = 10
_CLOSING_SECONDS = 18
"""Choosing, distilling, compiling and the report, whose work is bounded."""
_SCORED_CELLS_PER_SECOND = 1.5e6
"""By the winner, the single model, the distilled net and the baseline together."""
_WORKER_START_SECONDS = 3


def closing_seconds(prepared: Prepared) -> float:
    """All but the members' training on the validation rows."""
    scoring = prepared.facts.n_test * len(prepared.rows.fields) / _SCORED_CELLS_PER_SECOND
    return _CLOSING_SECONDS + extension_cost(prepared, USUAL_CROSSES).seconds + scoring


def relearning_seconds(prepared: Prepared, trials: Sequence[TrialSummary], n_trainers: int) -> float:
    """For the members of the running ensemble, at the pace that their trials had."""
    facts = prepared.facts
    n_rows = facts.n_train + facts.n_valid

    def seconds_of(trial: TrialSummary) -> float:
        last = trial.curve[-1]
        if (
            scale_of(prepared.facts.n_train) == 1
            or trial.architecture == TREES
            or prepared.dataset.train.items
        ):
            return last.seconds * n_rows / facts.n_train
        return last.seconds * min(1, facts.n_valid / last.rows_seen)

    seconds = list(map(seconds_of, blended(trials)))
    if not seconds:
        return 0
    folds = CrossValidation()
    if n_finalists := folds.n_finalists(prepared, len(trials)):
        seconds = [sum(seconds) / len(seconds)] * n_finalists * (folds.n_folds(n_rows) + 1)
    return _WORKER_START_SECONDS + max(sum(seconds) / n_trainers, *seconds)
