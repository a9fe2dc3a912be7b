"""How long finishing takes, which is what a time limit must keep for it."""

from collections.abc import Sequence
from statistics import mean

from autoctr.dataset.costs import extension_cost
from autoctr.dataset.prepared import Prepared
from autoctr.training.metrics import Metric
from autoctr.tuning.finishing.cross_validation import CrossValidation
from autoctr.tuning.finishing.retrain import n_afresh_members
from autoctr.tuning.record.summary import TREES, TrialSummary, blended, ranked

USUAL_CROSSES = 10
_CLOSING_SECONDS = 20
"""Choosing, distilling, the report and MLflow, whose work is bounded."""
_SAVED_BYTES_PER_SECOND = 3e6
"""Each of three models has the encoder compiled into its graph."""
_SCORED_CELLS_PER_SECOND = 1.5e6
"""By the winner, the single model, the distilled net and the baseline together."""
_WORKER_START_SECONDS = 4
_SLOWDOWN = 1.3
RETRIEVAL_SLOWDOWN = 2
_N_FUSED = 3
"""Retrieval has no running ensemble. This many of the best stand for its members."""


def closing_seconds(prepared: Prepared) -> float:
    """All but the members' training on the validation rows."""
    scoring = prepared.facts.n_test * len(prepared.rows.fields) / _SCORED_CELLS_PER_SECOND
    saving = prepared.encoder.n_bytes / _SAVED_BYTES_PER_SECOND
    return _CLOSING_SECONDS + saving + extension_cost(prepared, USUAL_CROSSES).seconds + scoring


def wall_seconds(trial: TrialSummary) -> float:
    """A retrieval trial may make several runs, and its curve has only the last."""
    return (trial.finished_at or 0) - trial.started_at


def seconds_for(runs: Sequence[float], n_trainers: int) -> float:
    """To repeat runs that took these seconds, on the validation rows too."""
    return _WORKER_START_SECONDS + _SLOWDOWN * max(sum(runs) / n_trainers, *runs)


def relearning_seconds(
    prepared: Prepared, trials: Sequence[TrialSummary], metric: Metric, n_trainers: int, most: float
) -> float:
    """For the best way that takes at most `most`, at the pace that the likely members had as trials."""
    best = ranked(trials, metric)
    if not best:
        return 0
    members = list(
        {trial.number: trial for trial in (best[0], *(blended(trials) or best[:_N_FUSED]))}.values()
    )
    facts = prepared.facts
    if prepared.dataset.train.items:
        return min(most, RETRIEVAL_SLOWDOWN * max(map(wall_seconds, members)))
    whole = [trial.curve[-1].seconds for trial in members]
    warm = [
        seconds * (1 if trial.architecture == TREES else facts.n_valid / trial.curve[-1].rows_seen)
        for trial, seconds in zip(members, whole, strict=True)
    ]
    n_afresh = n_afresh_members(prepared, len(members))
    afresh = whole[:n_afresh] + warm[n_afresh:]
    folds = CrossValidation()
    n_finalists = folds.n_finalists(prepared, len(trials), len(members))
    n_runs = n_finalists * folds.n_runs(facts.n_train + facts.n_valid)
    in_folds = [mean(whole)] * (n_runs + 1) if n_runs else afresh
    ways = [in_folds, afresh, warm] if n_afresh else [warm]
    return next((needed for runs in ways if (needed := seconds_for(runs, n_trainers)) <= most), most)
