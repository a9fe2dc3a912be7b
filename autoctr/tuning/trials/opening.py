"""The first trials need no interactions, so the driver runs them while it waits for those."""

from collections.abc import Callable
from contextlib import closing

from autoctr.dataset.prepared import Prepared
from autoctr.host import surfacing_stop_signals, torch_threads
from autoctr.training.recipe import Runtime
from autoctr.training.run import RunOptions
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.record.manifest import Manifest
from autoctr.tuning.record.record import Record
from autoctr.tuning.record.summary import TREES
from autoctr.tuning.record.trials import Trials
from autoctr.tuning.sizing import is_large
from autoctr.tuning.space.space import Space
from autoctr.tuning.trials.setup import SearchSetup
from autoctr.tuning.trials.study import Study
from autoctr.tuning.trials.trial import Failed, run_trial


class Opening:
    """These are ordinary trials of the study. Whichever are left when it is time, the workers run."""

    def __init__(
        self,
        record: Record,
        manifest: Manifest,
        prepared: Prepared,
        deadline: float,
        on_change: Callable[[Trials], None],
    ) -> None:
        problem = manifest.problem
        self._record = record
        self._setup = SearchSetup.of(manifest, prepared, Findings())
        self._run_options = RunOptions(problem.seed, problem.metric, Runtime(device="cpu"), deadline=deadline)
        self._on_change = on_change
        self._size = min(
            Space.model_validate(problem.space).n_opening_trials(prepared.dataset), manifest.budget
        )

    @property
    def has_first_model_to_train(self) -> bool:
        """Whether the search is new, and opens with trees, which are done sooner than Ray would be up."""
        is_trees = self._size > 0 and self._setup.space.start[0]["model"] == TREES
        return is_trees and self._next_number() == 0

    def train_first_model(self) -> None:
        self._run_next()

    def run_another(self) -> bool:
        """Run the next trial on one core, if there is one for the driver. Returns whether there was."""
        trainer = self._setup.manifest.trainer
        if self._next_number() is None or is_large(self._setup.data) or trainer.workers > 1:
            return False
        with torch_threads(trainer.cpus):
            return self._run_next()

    def _next_number(self) -> int | None:
        trials = self._record.trial_summaries(self._setup.metric)
        number = next((trial.number for trial in trials if trial.state == "running"), len(trials))
        return number if number < self._size and len(trials) <= self._size else None

    def _run_next(self) -> bool:
        study = Study(self._record, self._setup, self._run_options.deadline, on_change=self._on_change)
        plan = study.next_plan()
        if plan is None:
            return False
        with closing(run_trial(plan, self._setup.data, self._record.trials, self._run_options)) as events:
            while True:
                try:
                    with surfacing_stop_signals():
                        event = next(events)
                except Exception as error:
                    event = Failed.of(error)
                if not study.on_trial_event(plan.number, event):
                    return True
