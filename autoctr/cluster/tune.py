"""Ray Tune runs what the study proposes. Each start is a fresh Tuner: the journal holds all state."""

import sys
import uuid
import warnings
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import ray
import torch
from ray import tune
from ray.exceptions import OutOfMemoryError, RayActorError
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler, TrialScheduler

from autoctr.cluster import ray_internals
from autoctr.cluster.deaths import MAX_RESTARTS, TrialDeaths
from autoctr.cluster.job import Job
from autoctr.cluster.pool import CardPool, Seat, run_trial_on_card
from autoctr.cluster.preflight import NodeWatch
from autoctr.cluster.resources import fair_concurrency, worker_resources
from autoctr.errors import AutoCTRError, WorkerError
from autoctr.host import keep_freed_memory, surfacing_stop_signals
from autoctr.rows import Dataset
from autoctr.tuning.record.manifest import Trainer
from autoctr.tuning.trials.study import Study
from autoctr.tuning.trials.trial import Events, Failed, run_trial

_TOKEN_MEMORY = 1e6
_DELEGATES_DEATHS = (WorkerError, RayActorError, OutOfMemoryError)
"""A process that works for a trial's actor has died, which counts as that actor's death."""


def run_trials(study: Study, job: Job, watch: NodeWatch | None = None, pool: CardPool | None = None) -> None:
    """With a `pool`, a trial's actor grows trees itself, and has a process of the pool train a network."""
    deaths = TrialDeaths(study, job.trials, watch.warn if watch else warnings.warn)
    try:
        # A Tuner ends early when this search's share of the cluster changes.
        while study.has_work:
            _run_tuner(study, job, _concurrency(study, job), deaths, watch, _Seats(pool))
        deaths.on_last_trial()
    finally:
        job.scratch.delete("")


def _concurrency(study: Study, job: Job) -> int:
    return min(fair_concurrency(job.trainer, job.trial_bytes), study.most_at_once)


class _TrialActor(tune.Trainable):
    """Runs one trial after another, so that torch is imported once.

    An error that nothing foresaw may have spoilt the process, as a CUDA fault does. The actor reports it,
    and then fails its next step, which is how Tune is made to replace an actor.
    """

    job: Job
    _events: Events
    _is_reused = False
    _is_spoilt = False

    def setup(self, config: dict[str, Any]) -> None:
        torch.set_num_threads(self.job.trainer.cpus)
        keep_freed_memory()
        self._begin(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self._is_reused = True
        self._begin(new_config)
        return True

    def step(self) -> dict[str, Any]:
        if self._is_spoilt:
            raise RuntimeError("this actor has had an error, and asks to be replaced")
        try:
            with surfacing_stop_signals():
                event = next(self._events)
        except _DELEGATES_DEATHS:
            raise
        except Exception as error:
            event = Failed.of(error)
            self._is_spoilt = True
        return {"event": event, "is_spoilt": self._is_spoilt, "is_reused": self._is_reused}

    def cleanup(self) -> None:
        self._events.close()

    @cached_property
    def _data(self) -> Dataset:
        return ray.get(self.job.data)

    def _begin(self, config: dict[str, Any]) -> None:
        job = self.job
        plan = config["plan"]
        if card_actor := config.get("card_actor"):
            self._is_reused = True  # The pool's processes are.
            self._events = run_trial_on_card(plan, job, card_actor)
        elif job.trainer.workers > 1:
            from autoctr.cluster.train import run_distributed_trial  # Train takes seconds to import.

            self._events = run_distributed_trial(plan, job)
        else:
            self._events = run_trial(plan, self._data, job.trials, job.run_options)


class _DriverOnly:
    """A Tuner pickles its parts for `Tuner.restore`, which is never used. The study stays out of that."""

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def __deepcopy__(self, memo: Any) -> Self:
        return self


class _Seats:
    """The seats that trials have in the pool, by Tune's ids."""

    def __init__(self, pool: CardPool | None) -> None:
        self.pool = pool
        self._taken: dict[str, tuple[Seat, int]] = {}

    def next_config(self, trial_id: str, study: Study) -> dict[str, Any] | None:
        """No trial is drawn until a network could start, so that each learns from all that have ended."""
        seat = self.pool and self.pool.take()
        if self.pool and not seat:
            return None
        plan = study.next_plan()
        if seat and plan and plan.learner.uses_card:
            self._taken[trial_id] = seat, plan.number
            return {"plan": plan, "card_actor": seat.name}
        if seat:
            seat.is_taken = False
        return {"plan": plan} if plan else None

    def on_error(self, trial: Trial) -> None:
        if self.pool and trial.trial_id in self._taken:
            seat, _ = self._taken[trial.trial_id]
            self.pool.restart(seat)
            trial.config["card_actor"] = seat.name

    def on_end(self, trial_id: str) -> None:
        if trial_id in self._taken:
            seat, number = self._taken.pop(trial_id)
            seat.actor.end_trial.remote(number)
            seat.is_taken = False


class _Searcher(_DriverOnly, tune.search.Searcher):
    def __init__(self, study: Study, job: Job, concurrency: int, deaths: TrialDeaths, seats: _Seats) -> None:
        super().__init__()
        self._deaths = deaths
        self._study = study
        self._job = job
        self._concurrency = concurrency
        self._seats = seats

    def suggest(self, trial_id: str) -> Any:
        if not self._study.has_work or _concurrency(self._study, self._job) != self._concurrency:
            return self.FINISHED
        config = self._seats.next_config(trial_id, self._study)
        if config is None:
            self._deaths.on_waiting()
        return config

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The scheduler has told the study already."""
        self._seats.on_end(trial_id)

    def save(self, checkpoint_path: str) -> None:
        """There is nothing to save."""


class _Scheduler(_DriverOnly, FIFOScheduler):
    def __init__(self, study: Study, deaths: TrialDeaths, seats: _Seats) -> None:
        super().__init__()
        self._study = study
        self._deaths = deaths
        self._seats = seats
        self._spoilt: set[int] = set()
        """The trials whose actors are about to fail on purpose."""

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        number = trial.config["plan"].number
        if not result["is_spoilt"]:
            goes_on = self._study.on_trial_event(number, result["event"])
            if not goes_on:
                self._deaths.on_trial_end()
            return TrialScheduler.CONTINUE if goes_on else TrialScheduler.STOP
        self._spoilt.add(number)
        # An earlier trial may be to blame, and then this one gets a second chance in another actor.
        if not result["is_reused"] or trial.num_failures > 0:
            self._study.on_trial_event(number, result["event"])
            trial.max_failures = 0
        return TrialScheduler.CONTINUE

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        number = trial.config["plan"].number
        self._seats.on_error(trial)
        if number in self._spoilt:
            self._spoilt.remove(number)
            return
        details = Path(trial.error_file).read_text(encoding="utf-8") if trial.error_file else None
        self._deaths.on_death(number, max(1, trial.num_failures), details)  # Tune counts no pre-emption.


class _Silence(tune.ProgressReporter):
    """In a notebook, Tune's own reporter wipes the cell's output, even when it has nothing to show."""

    def should_report(self, trials: list[Any], done: bool = False) -> bool:
        return False

    def report(self, trials: list[Any], done: bool, *sys_info: Any) -> None:
        pass


class _ClusterWatch(_DriverOnly, tune.Callback):
    """Keeps an eye on the nodes and the cards, and frees what dead trials had reserved."""

    def __init__(
        self, trainer: Trainer, deaths: TrialDeaths, nodes: NodeWatch | None, pool: CardPool | None
    ) -> None:
        self._trainer = trainer
        self._deaths = deaths
        self._nodes = nodes
        self._pool = pool

    def on_step_begin(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        if self._nodes:
            self._nodes.look(self._trainer)
        if self._pool:
            self._pool.look()
        if self._trainer.workers > 1 and self._deaths.has_any:
            ray_internals.remove_orphaned_groups([worker_resources(self._trainer)] * self._trainer.workers)


def _run_tuner(
    study: Study, job: Job, concurrency: int, deaths: TrialDeaths, watch: NodeWatch | None, seats: _Seats
) -> None:
    name = f"autoctr_{uuid.uuid4().hex[:12]}"  # Tune's registry is shared by all who use the cluster.
    # Train reserves a distributed trial's workers itself, and Tune refuses an actor that needs nothing.
    needs = worker_resources(job.trainer) if job.trainer.workers == 1 else {"memory": _TOKEN_MEMORY}
    tuner = tune.Tuner(
        tune.with_resources(type(name, (_TrialActor,), {"job": job}), tune.PlacementGroupFactory([needs])),
        tune_config=tune.TuneConfig(
            search_alg=_Searcher(study, job, concurrency, deaths, seats),
            scheduler=_Scheduler(study, deaths, seats),
            num_samples=-1,
            max_concurrent_trials=concurrency,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name=name,
            storage_path=job.scratch.address,
            verbose=0,
            progress_reporter=_Silence() if "ipykernel" in sys.modules else None,
            callbacks=[_ClusterWatch(job.trainer, deaths, watch, seats.pool)],
            failure_config=tune.FailureConfig(max_failures=MAX_RESTARTS),
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        ),
    )
    try:
        with warnings.catch_warnings(action="ignore"):
            tuner.fit()
    except tune.TuneError as error:
        # Tune wraps what the study raises in a traceback of its own.
        cause: BaseException | None = error
        while cause and not isinstance(cause, AutoCTRError | OSError):
            cause = cause.__cause__ or cause.__context__
        raise cause or error from None
