"""Where a search's work runs. `autoctr.cluster` has the executor that runs it on Ray."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext
from typing import Any

from autoctr.dataset.prepared import Prepared
from autoctr.host import surfacing_stop_signals, torch_threads
from autoctr.mapper import IN_PROCESS, Mapper
from autoctr.rows import Dataset
from autoctr.training.run import RunOptions
from autoctr.tuning.observer import Observer
from autoctr.tuning.record.manifest import Manifest, Trainer
from autoctr.tuning.record.record import Record
from autoctr.tuning.trials.study import Study
from autoctr.tuning.trials.trial import Failed, run_trial
from autoctr.tuning.workers import Workers


class TrialWorkers(Workers):
    """Workers that run a study's trials too. These run them in this process, one after another."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer

    def run_trials(self, study: Study, shared: Any, run_options: RunOptions) -> None:
        """Run all that the study has left. `shared` is the handle to its rows."""
        with torch_threads(self.trainer.cpus):
            while study.has_work:
                self.run_next_trial(study, shared, run_options)

    def run_next_trial(self, study: Study, data: Dataset, run_options: RunOptions) -> None:
        plan = study.next_plan()
        if plan is None:
            return
        with closing(run_trial(plan, data, study.files, run_options)) as events:
            goes_on = True
            while goes_on:
                try:
                    with surfacing_stop_signals():
                        event = next(events)
                except Exception as error:
                    event = Failed.of(error)
                goes_on = study.on_trial_event(plan.number, event)


class Executor(ABC):
    def require_room(self, trainer: Trainer) -> None:  # noqa: B027
        """Refuse a trainer whose trials could never run, if that can be told before the data is prepared."""

    def mapper(self, n_bytes: int, warn: Callable[[str], None]) -> AbstractContextManager[Mapper]:
        """What files of this size are prepared on, for the length of a block."""
        return nullcontext(IN_PROCESS)

    @abstractmethod
    def start(
        self, record: Record, manifest: Manifest, prepared: Prepared, deadline: float, observer: Observer
    ) -> AbstractContextManager[TrialWorkers]:
        """The workers of this search, for the length of a block. None is awaited beyond `deadline`."""


class InProcessExecutor(Executor):
    """Runs everything on this process's CPU, and so needs no time to start."""

    def start(
        self, record: Record, manifest: Manifest, prepared: Prepared, deadline: float, observer: Observer
    ) -> AbstractContextManager[TrialWorkers]:
        return nullcontext(TrialWorkers(manifest.trainer.replace(device="cpu")))
