"""The time, memory and disk that a long search will take, from a brief rehearsal of its trials."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from autoctr.dataset.costs import crosses_cost, extension_cost, preparing_bytes, stored_bytes
from autoctr.rows import Dataset, sample_of
from autoctr.training.learners import NetworkLearner
from autoctr.training.metrics import N_VALIDATIONS
from autoctr.training.run import RunOptions
from autoctr.tuning.finishing.duration import USUAL_CROSSES, closing_seconds
from autoctr.tuning.record.summary import TrialSummary
from autoctr.tuning.sizing import MAX_MEMBERS, scale_of, trial_bytes
from autoctr.tuning.space.growth import grown
from autoctr.tuning.space.settings import TrialSettings
from autoctr.tuning.space.space import Space
from autoctr.tuning.trials.schedule import Rung, rungs_of
from autoctr.tuning.trials.setup import SearchSetup
from autoctr.tuning.workers import Workers

MIN_FORECAST_ROWS = 1_000_000
"""Of fewer rows, the display's own forecast comes soon enough."""
_REHEARSED_VALID_ROWS = 1000
_HARMLESS_RATE = 1e-6
_WARM_UP_VALIDATIONS = 2
_SCORING_SHARE = 0.27
"""Scoring a row takes this share of the time of training on it."""
_WITH_CROSSES = 1.3
"""Trials take this much longer than a rehearsal, which has no crosses and writes no checkpoint."""
_OPENING_SECONDS = 30
"""The search for interactions, whose work is bounded."""
_BASELINE_PASSES = 1.0
"""Tuning the baseline takes about as long as this many passes of a first rung's network."""
_DRIVER_BYTES = 1.5e9
"""With Ray's own processes."""
_TABLES_ON_DISK = 12
"""The finalists' weights, the checkpoints of running trials, and the winner."""
_ENCODERS_ON_DISK = 4
"""The model's own, and one in each of three graphs. MLflow's copies of the winner are as large again."""
_ENCODER_OF_CROSS = 0.1
"""As a share of the encoder of all plain fields."""
_IDS_OF_CROSS = 0.3
"""As a share of the ids of all plain fields."""


@dataclass(frozen=True)
class Forecast:
    seconds: float
    """From now to the end. It is infinite if a time limit will decide."""
    memory_bytes: float
    """At the peak, without the pages of mapped files, which the system may drop."""
    disk_bytes: float
    """At the peak, with the prepared data."""
    more_disk_bytes: float
    """The part of that which is yet to be written."""
    rungs: tuple[Rung, ...]


def forecast(
    setup: SearchSetup, trials: Sequence[TrialSummary], workers: Workers, options: RunOptions
) -> Forecast:
    prepared, data = setup.prepared, setup.data
    rungs = rungs_of(len(data.train), setup.manifest.budget)
    # The crosses are yet to be found.
    n_crosses = min(USUAL_CROSSES, Space.model_validate(setup.manifest.problem.space).max_crosses)
    crosses, extension = crosses_cost(prepared, n_crosses), extension_cost(prepared, n_crosses)
    table = (1 + _IDS_OF_CROSS * n_crosses) * setup.table_bytes
    encoder = (1 + _ENCODER_OF_CROSS * n_crosses) * prepared.encoder.n_bytes
    model = _ENCODERS_ON_DISK * encoder
    # The extended rows are deleted before MLflow gets its copies.
    more = crosses.disk_bytes + encoder + _TABLES_ON_DISK * table + model + max(extension.disk_bytes, model)
    in_trials = workers.n_trainers * trial_bytes(table)
    # Workers hold no table while the rows are extended.
    in_extending = extension.memory_bytes + workers.n_trainers * trial_bytes(0)
    is_limited = math.isfinite(options.deadline)
    return Forecast(
        seconds=math.inf
        if is_limited
        else crosses.seconds + _seconds(setup, rungs, trials, workers, options),
        memory_bytes=max(preparing_bytes(len(prepared.rows)), _DRIVER_BYTES + max(in_trials, in_extending)),
        disk_bytes=stored_bytes(prepared) + more,
        more_disk_bytes=more,
        rungs=tuple(rungs),
    )


def _seconds(
    setup: SearchSetup,
    rungs: Sequence[Rung],
    trials: Sequence[TrialSummary],
    workers: Workers,
    options: RunOptions,
) -> float:
    data, n_trainers = setup.data, workers.n_trainers
    learners = [_typical_learner(setup, rung.n_rows) for rung in rungs]
    tasks = [(learner, options) for learner in learners]
    paces = workers.map(_seconds_per_row, workers.share_rows(setup.prepared), tasks, trains=True)
    total = _OPENING_SECONDS + closing_seconds(setup.prepared)
    total += _BASELINE_PASSES * paces[0] * len(data.train) / n_trainers
    n_done = sum(trial.state != "running" for trial in trials)
    for rung, learner, pace in zip(rungs, learners, paces, strict=True):
        n_left, n_done = max(0, rung.n_trials - n_done), max(0, n_done - rung.n_trials)
        n_rows = learner.recipe.epochs * len(data.train) + _SCORING_SHARE * N_VALIDATIONS * len(data.valid)
        total += _WITH_CROSSES * pace * n_rows * math.ceil(n_left / n_trainers)
    n_members = min(MAX_MEMBERS, sum(rung.n_trials for rung in rungs[-2:]))
    return total + paces[-1] * setup.prepared.facts.n_valid * math.ceil(n_members / n_trainers)


def _typical_learner(setup: SearchSetup, n_rows: int) -> NetworkLearner:
    """The first network of median work, as it would be on a rung of this many rows."""
    space = setup.space
    on_rung = (
        grown(trial, space.growth, scale_of(n_rows)) | {"max_rows": n_rows}
        for trial in space.first_networks()
    )
    learners = [setup.learner_of(TrialSettings.from_parameters(trial)) for trial in on_rung]
    median = sorted(learners, key=lambda learner: learner.work())[len(learners) // 2]
    assert isinstance(median, NetworkLearner)
    return median


def _seconds_per_row(data: Dataset, task: tuple[NetworkLearner, RunOptions]) -> float:
    """Of the fewest steps that a run takes, less the first, which are slow."""
    learner, options = task
    brief = learner.replace(
        recipe=learner.recipe.replace(epochs=1 / len(data.train), learning_rate=_HARMLESS_RATE)
    )
    run = brief.run_on(
        data.train, sample_of(data.valid, _REHEARSED_VALID_ROWS), replace(options, metric="logloss")
    )
    run.finish()
    first, last = run.history[_WARM_UP_VALIDATIONS - 1], run.history[-1]
    return (last.seconds - first.seconds) / (last.rows_seen - first.rows_seen)
