"""A search's stages, in order. Each commits its outcome to the record, and is passed over once it has."""

import shutil
from functools import cached_property
from typing import Protocol

from autoctr.dataset.prepared import Prepared
from autoctr.errors import DamagedFileError
from autoctr.host import idle_cores, torch_threads
from autoctr.training.run import RunOptions
from autoctr.tuning.baseline import BASELINE_FILES, BaselineGrid
from autoctr.tuning.executor import Executor, TrialWorkers
from autoctr.tuning.finishing.duration import closing_seconds, relearning_seconds
from autoctr.tuning.forecast import MIN_FORECAST_ROWS, forecast
from autoctr.tuning.interactions.stage import finding_interactions
from autoctr.tuning.observer import Observer
from autoctr.tuning.problem import Problem
from autoctr.tuning.record.findings import (
    AutoFisFindings,
    CrossFindings,
    Findings,
    RangeTest,
    StageOutcome,
    is_due,
)
from autoctr.tuning.record.manifest import Manifest, Trainer
from autoctr.tuning.record.record import Record
from autoctr.tuning.record.summary import TREES, Baseline, Result, Summary, describe_plateau
from autoctr.tuning.record.trials import TrialFiles, Trials
from autoctr.tuning.sizing import scale_of
from autoctr.tuning.space.space import Space
from autoctr.tuning.timing import Timing
from autoctr.tuning.trials.range_test import find_rate
from autoctr.tuning.trials.schedule import rungs_of
from autoctr.tuning.trials.setup import SearchSetup
from autoctr.tuning.trials.study import Study
from autoctr.tuning.trials.upkeep import (
    Restoration,
    discard_damaged_checkpoints,
    plans_of_damaged_finalists,
    restore_files,
)

_WORK_PER_CHECKPOINT = 50
"""A short trial is sooner run again than saved at every validation."""


class SearchTracker(Protocol):
    """Is shown each new state of a search, as MLflow is."""

    def show_search(self, summary: Summary, findings: Findings) -> None: ...
    def show_trials(self, trials: Trials) -> None: ...


class Search:
    def __init__(
        self,
        record: Record,
        manifest: Manifest,
        prepared: Prepared,
        *,
        executor: Executor,
        tracker: SearchTracker,
        observer: Observer,
        baseline_grid: BaselineGrid,
    ) -> None:
        self._record = record
        self._manifest = manifest
        self._prepared = prepared
        self._executor = executor
        self._tracker = tracker
        self._observer = observer
        self._baseline_grid = baseline_grid
        self._problem = Problem.of(manifest.problem.columns)
        self._timing = Timing.until(observer.deadline(manifest.time_limit), closing_seconds(prepared))
        self._driver = TrialWorkers(Trainer(device="cpu"))
        """This process, for the trials that need not wait for the executor."""
        self._has_told_of_plateau = False

    def run(self) -> None:
        """Take the search from wherever it stands to its end."""
        if self._has_work():
            discard_damaged_checkpoints(self._record.trials, self._observer.warn)
            self._train_first_model()
            with self._executor.start(
                self._record, self._manifest, self._prepared, self._timing.trials_end_at, self._observer
            ) as workers:
                self._forecast(workers)
                baseline = self._tune_baseline(workers)
                self._show_search()  # Not sooner: MLflow's start-up would hold up the baseline.
                self._test_learning_rates(workers)
                self._find_interactions(workers, baseline)
                self._show_search()
                setup = self._encode_crosses()
                trials = self._run_trials(workers, setup)
                self._finish(workers, setup.prepared, trials)
        if self._hurried_stages():
            self._observer.note(
                "The time limit cut the baseline or the interaction search short. To complete them, run "
                f"`autoctr resume {self._manifest.name}` with a longer --time."
            )

    def _has_work(self) -> bool:
        summary = self._record.summary()
        can_complete = any(is_due(stage, self._timing.seconds_allowed) for stage in self._hurried_stages())
        return summary.state != "finished" or len(summary.trials) < self._manifest.budget or can_complete

    def _train_first_model(self) -> None:
        """A new search may open with trees, which are done sooner than Ray would be up."""
        if self._next_opening_trial() == 0 and self._opening_setup.space.start[0]["model"] == TREES:
            self._observer.stage("Training a first model")
            self._observer.searched(self._record.summary())
            with torch_threads(idle_cores()):
                self._run_opening_trial()

    def _forecast(self, workers: TrialWorkers) -> None:
        if self._problem.has_forecast and self._prepared.facts.n_train >= MIN_FORECAST_ROWS:
            trials = self._record.trial_summaries(self._manifest.problem.metric)
            options = self._run_options(workers, self._timing.trials_end_at)
            found = forecast(self._opening_setup, trials, workers, options)
            self._observer.foresaw(found, shutil.disk_usage(self._record.folder).free)

    def _tune_baseline(self, workers: TrialWorkers) -> Baseline:
        record = self._record
        earlier = record.read(Baseline)
        if earlier and not is_due(earlier, self._timing.seconds_allowed) and self._has_baseline_files():
            return earlier
        self._observer.stage("Tuning the baseline")
        record.forget(Result)
        if earlier and earlier.was_cut_short:
            # Interactions are judged against the baseline's recipe, so they are searched again too.
            for findings in (record.read(AutoFisFindings), record.read(CrossFindings)):
                if findings:
                    record.save(findings.replace(was_cut_short=True, seconds_allowed=earlier.seconds_allowed))
        record.forget(Baseline)
        options = self._run_options(workers, self._timing.baseline_deadline())
        baseline = self._problem.baseline(
            self._prepared, workers, record.trials, options, self._baseline_grid
        )
        record.save(baseline.made_within(self._timing.seconds_allowed))
        return baseline

    def _test_learning_rates(self, workers: TrialWorkers) -> None:
        if self._space.strategy.range_test and self._record.read(RangeTest) is None:
            self._observer.stage("Testing learning rates")
            task = (self._space, self._run_options(workers, self._timing.trials_end_at))
            [found] = workers.map(find_rate, workers.share_rows(self._prepared), [task], trains=True)
            self._record.save(found)
            self._observer.note(f"The range test centres the learning rate on {found.rate:.2g}.")

    def _find_interactions(self, workers: TrialWorkers, baseline: Baseline) -> None:
        trainer = self._manifest.trainer
        with finding_interactions(
            self._problem.interactions(self._space),
            self._prepared.dataset,
            baseline,
            self._record,
            workers,
            self._run_options(workers, self._timing.interactions_deadline()),
            self._observer,
            self._timing.seconds_allowed,
        ) as autofis:
            # AutoFIS keeps only one worker busy, but a longer trial would hold up the search for crosses.
            fits_beside = trainer.workers == 1 and scale_of(self._prepared.facts.n_train) == 1
            while fits_beside and autofis.leave_core_idle() and self._next_opening_trial() is not None:
                with torch_threads(trainer.cpus):
                    self._run_opening_trial()

    def _encode_crosses(self) -> SearchSetup:
        setup = SearchSetup.of(self._manifest, self._prepared, self._record.findings())
        if left_out := self._space.left_out(setup.space):
            self._observer.note(f"Left out as too costly for this data: {', '.join(left_out)}")
        if setup.space.max_crosses:
            self._observer.stage("Encoding the crosses")
        return setup.with_crosses()

    def _run_trials(self, workers: TrialWorkers, setup: SearchSetup) -> Trials:
        self._observer.stage("Running trials")
        options = self._run_options(workers, self._timing.trials_end_at)

        def kept_seconds(trials: Trials) -> float:
            most = self._timing.most_relearning_seconds
            return relearning_seconds(setup.prepared, trials, setup.metric, workers.n_trainers, most)

        study = Study(self._record, setup, options.deadline, self._show_trials, kept_seconds)
        shared = workers.share_rows(setup.prepared)
        damaged = plans_of_damaged_finalists(study.files, study.trials, setup, self._observer.warn)
        workers.map(
            restore_files,
            shared,
            [Restoration(plan, study.files, options) for plan in damaged],
            trains=True,
            uses_card=lambda task: task.plan.learner.uses_card,
        )
        workers.run_trials(study, shared, options)
        return study.trials

    def _finish(self, workers: TrialWorkers, prepared: Prepared, trials: Trials) -> None:
        self._observer.stage("Choosing the winner")
        workers.warm_up()
        self._record.forget(Result)  # It describes the model that is about to be replaced.
        options = self._run_options(workers, self._timing.training_ends_at)
        self._problem.finish(self._record, self._manifest, prepared, trials, workers, options, self._observer)

    @cached_property
    def _space(self) -> Space:
        return Space.model_validate(self._manifest.problem.space)

    @cached_property
    def _opening_setup(self) -> SearchSetup:
        """The opening trials ask for no interaction. Whichever are left when it is time, the workers run."""
        return SearchSetup.of(self._manifest, self._prepared, Findings())

    @cached_property
    def _opening_study(self) -> Study:
        return Study(
            self._record, self._opening_setup, self._timing.trials_end_at, on_change=self._show_trials
        )

    def _next_opening_trial(self) -> int | None:
        """Its number, if one is left and there is time for it."""
        data = self._prepared.dataset
        first_rung = rungs_of(len(data.train), self._manifest.budget)[0]
        n_opening = min(self._space.n_opening_trials(data), first_rung.n_trials)
        trials = self._record.trial_summaries(self._manifest.problem.metric)
        number = next((trial.number for trial in trials if trial.state == "running"), len(trials))
        is_left = number < n_opening and len(trials) <= n_opening
        return number if is_left and self._opening_study.has_work else None

    def _run_opening_trial(self) -> None:
        options = self._run_options(self._driver, self._timing.trials_end_at)
        self._driver.run_next_trial(self._opening_study, self._prepared.dataset, options)

    def _run_options(self, workers: TrialWorkers, deadline: float) -> RunOptions:
        terms = self._manifest.problem
        return RunOptions(
            terms.seed,
            terms.metric,
            workers.trainer.alone,
            work_per_checkpoint=_WORK_PER_CHECKPOINT,
            deadline=deadline,
        )

    def _hurried_stages(self) -> list[StageOutcome]:
        record = self._record
        outcomes = (record.read(Baseline), record.read(AutoFisFindings), record.read(CrossFindings))
        return [outcome for outcome in outcomes if outcome and outcome.was_cut_short]

    def _has_baseline_files(self) -> bool:
        try:
            TrialFiles(self._record.trials, BASELINE_FILES).check()
        except DamagedFileError as error:
            self._observer.warn(f"{error}. The baseline is tuned again.")
            return False
        return True

    def _show_search(self) -> None:
        summary = self._record.summary().replace(state="running")
        self._tracker.show_search(summary, self._record.findings())
        self._observer.searched(summary)

    def _show_trials(self, trials: Trials) -> None:
        self._tracker.show_trials(trials)
        self._observer.trials(trials)
        if not self._has_told_of_plateau and (
            plateau := describe_plateau(trials, self._manifest.problem.metric)
        ):
            self._observer.note(plateau)
            self._has_told_of_plateau = True
