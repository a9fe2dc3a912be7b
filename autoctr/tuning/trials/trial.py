"""One trial, as a worker runs it. It knows nothing of what schedules it."""

import math
import traceback
from collections.abc import Generator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from autoctr.config import Config
from autoctr.errors import AutoCTRError, DamagedFileError, StorageError, TrainingError
from autoctr.models.predictor import Predictor
from autoctr.models.spec import NetworkSpec
from autoctr.rows import Dataset, FieldTuple
from autoctr.storage import Store
from autoctr.training.learners import Learner
from autoctr.training.metrics import Progress
from autoctr.training.run import RunOptions
from autoctr.tuning.interactions.autofis import search_gates
from autoctr.tuning.interactions.settings import AutoFisSettings
from autoctr.tuning.record.summary import Footprint
from autoctr.tuning.record.tracebacks import cause_in, describe_error
from autoctr.tuning.record.trials import TrialFiles
from autoctr.tuning.trials.footprints import own_footprint

_MAX_TRACEBACK_LENGTH = 20_000


class TrialPlan(Config):
    number: int
    seed: int
    learner: Learner
    gate_search: AutoFisSettings | None = None
    parent: int | None = None
    """The trial whose weights it goes on from."""
    deadline: float = math.inf


class Completed(Config):
    n_pairs: int
    n_triples: int
    was_cut_short: bool
    fallback: str | None = None
    footprint: Footprint
    """The predictor's own footprint, without the encoder's part."""


class Failed(Config):
    reason: str
    traceback: str | None = None
    stops_search: bool = False
    """Set where the fault is the storage's: the trial stays running, to go on after a resume."""
    is_unforeseen: bool = False
    """Set where the error is a library's, so that the fault may be the machine's."""

    @classmethod
    def of(cls, error: Exception) -> "Failed":
        is_ours = isinstance(error, AutoCTRError)
        return cls(
            reason=cause_in(str(error)) if is_ours else describe_error(error),
            traceback="".join(traceback.format_exception(error))[-_MAX_TRACEBACK_LENGTH:],
            stops_search=isinstance(error, StorageError),
            is_unforeseen=not is_ours,
        )


Event = Progress | Completed | Failed
Events = Generator[Event, None, None]


def run_trial(plan: TrialPlan, data: Dataset, trials: Store, run_options: RunOptions) -> Events:
    """Yields each validation, then `Completed` or `Failed`. Closing it early is how a trial is pruned."""
    files = TrialFiles(trials, plan.number)
    deadline = min(run_options.deadline, plan.deadline)
    run_options = replace(run_options, seed=plan.seed, checkpoints=files.checkpoints, deadline=deadline)
    try:
        if parent := _parent_of(plan, trials):
            learner, start = plan.learner.grown_from(parent, data, plan.seed)
        else:
            learner, start = _with_selected_tuples(plan, data, run_options), None
        training = learner.run_on(data.train, data.valid, run_options, start)
        yield from training.run()
        logits = training.valid_logits()
        if np.ptp(logits, axis=0).max() < 1e-6:
            raise TrainingError("the model is constant: it gives every validation row the same prediction")
        predictor = training.predictor
        if is_first := run_options.team.rank == 0:
            files.save(predictor, logits)
    except (TrainingError, StorageError) as error:
        yield Failed.of(error)
        return
    yield Completed(
        n_pairs=sum(len(fields) == 2 for fields in learner.tuples),
        n_triples=sum(len(fields) == 3 for fields in learner.tuples),
        was_cut_short=training.was_cut_short,
        fallback=training.fallback,
        footprint=own_footprint(predictor, data.valid) if is_first else Footprint(latency_ms=0, size_mb=0),
    )


def _parent_of(plan: TrialPlan, trials: Store) -> Predictor | None:
    """A trial whose parent's weights are gone starts from nothing."""
    with suppress(DamagedFileError):
        return None if plan.parent is None else TrialFiles(trials, plan.parent).predictor()
    return None


def _with_selected_tuples(plan: TrialPlan, data: Dataset, run_options: RunOptions) -> Learner:
    if (settings := plan.gate_search) is None:
        return plan.learner

    def open_tuples(spec: NetworkSpec) -> list[FieldTuple]:
        searches, _ = search_gates(spec, data, settings, run_options)
        return searches[-1].open_tuples if searches else []

    return plan.learner.with_tuples(open_tuples)
