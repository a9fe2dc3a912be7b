"""The stages of a search after preparing: baseline, interactions, trials and finishing."""

import shutil
import tempfile
import time
from dataclasses import dataclass, replace

from autoctr.api.driver.publishing import Publisher
from autoctr.api.driver.timing import Timing
from autoctr.api.observer import Observer
from autoctr.cluster.job import Job
from autoctr.cluster.preflight import NodeWatch, refuse_if_hopeless, usable_trainer
from autoctr.cluster.resources import announcing_search, fair_concurrency
from autoctr.cluster.rows import delete_uploads
from autoctr.cluster.session import ray_session
from autoctr.cluster.tasks import RayWorkers
from autoctr.cluster.tune import run_trials
from autoctr.dataset.prepared import Prepared
from autoctr.errors import DamagedFileError
from autoctr.storage import Store
from autoctr.training.run import RunOptions
from autoctr.tuning.baseline import BASELINE_FILES, tune_baseline
from autoctr.tuning.finishing.clicks import finish
from autoctr.tuning.finishing.retrieval import finish_retrieval
from autoctr.tuning.interactions.stage import find_interactions
from autoctr.tuning.record.findings import AutoFisFindings, CrossFindings, RangeTest, is_due
from autoctr.tuning.record.manifest import Manifest
from autoctr.tuning.record.record import Record
from autoctr.tuning.record.summary import Baseline, Result
from autoctr.tuning.record.trials import TrialFiles, Trials
from autoctr.tuning.sizing import is_large
from autoctr.tuning.space.space import Space
from autoctr.tuning.trials.estimate import estimate, trial_bytes
from autoctr.tuning.trials.opening import Opening
from autoctr.tuning.trials.rate_finding import find_rate
from autoctr.tuning.trials.setup import SearchSetup
from autoctr.tuning.trials.study import Study
from autoctr.tuning.trials.upkeep import (
    Retraining,
    discard_damaged_checkpoints,
    plans_of_damaged_finalists,
    retrain,
)

_BASELINE_SHARE = 0.15
_INTERACTIONS_SHARE = 0.3
"""Each stage may take this share of the time that is left when it starts."""


@dataclass(frozen=True)
class Stages:
    record: Record
    manifest: Manifest
    timing: Timing
    observer: Observer
    publisher: Publisher
    opening: Opening

    def run(self, prepared: Prepared, address: str | None) -> None:
        problem = self.manifest.problem
        space = Space.model_validate(problem.space)
        discard_damaged_checkpoints(self.record.trials, self.observer.warn)
        self.observer.stage("Starting Ray" if address is None else f"Joining the Ray cluster at {address}")
        with ray_session(address), announcing_search():
            refuse_if_hopeless(self.manifest.trainer)
            watch = NodeWatch(self.record.shared, self.timing.trials_end_at, self.observer.warn)
            watch.wait_for(self.manifest.trainer)
            trainer = usable_trainer(self.manifest.trainer, is_large(prepared.dataset), self.observer.warn)
            workers = RayWorkers(trainer, watch, self.record, prepared.folder, trial_bytes(prepared.dataset))
            forecast = estimate(prepared, self.manifest.budget, fair_concurrency(trainer))
            if forecast:
                self.observer.estimated(forecast, shutil.disk_usage(self.record.folder).free)
            run_options = RunOptions(
                problem.seed, problem.metric, trainer.alone, deadline=self.timing.trials_end_at
            )
            baseline = self._baseline(prepared, workers, _part_of(run_options, _BASELINE_SHARE))
            self.publisher.show_search()  # Not sooner: MLflow's start-up would hold up the baseline.
            self._test_rates(space, prepared, workers, run_options)
            find_interactions(
                space.interactions,
                prepared.dataset,
                baseline,
                self.record,
                workers,
                _part_of(run_options, _INTERACTIONS_SHARE),
                self.observer.stage,
                self.timing.seconds_allowed,
                meanwhile=self.opening.run_another,
            )
            self.publisher.show_search()
            setup = self._set_up_trials(space, prepared)
            trials = self._trials(setup, workers, watch, run_options)
            self.observer.stage("Choosing the winner, and training it on the validation rows too")
            self.record.forget(Result)  # It describes the model that is about to be replaced.
            finishing = replace(run_options, deadline=self.timing.training_ends_at)
            finisher = finish_retrieval if prepared.rows.items else finish
            finisher(self.record, self.manifest, setup.prepared, trials, workers, finishing)
            delete_uploads(self.record.remote)

    def _baseline(self, prepared: Prepared, workers: RayWorkers, run_options: RunOptions) -> Baseline:
        record = self.record
        earlier = record.read(Baseline)
        if earlier and not is_due(earlier, self.timing.seconds_allowed) and self._has_baseline_files():
            return earlier
        self.observer.stage("Tuning the baseline")
        record.forget(Result)
        if earlier and earlier.was_cut_short:
            # Interactions are judged against the baseline's recipe, so they are searched again too.
            for findings in (record.read(AutoFisFindings), record.read(CrossFindings)):
                if findings:
                    record.save(findings.replace(was_cut_short=True, seconds_allowed=earlier.seconds_allowed))
        record.forget(Baseline)
        shared = workers.share_rows(prepared)
        baseline = tune_baseline(prepared.dataset, shared, workers, record.trials, run_options)
        record.save(baseline.made_within(self.timing.seconds_allowed))
        return baseline

    def _test_rates(self, space: Space, prepared: Prepared, workers: RayWorkers, options: RunOptions) -> None:
        if space.strategy.range_test and self.record.read(RangeTest) is None:
            self.observer.stage("Testing learning rates")
            [found] = workers.map(find_rate, workers.share_rows(prepared), [(space, options)], trains=True)
            self.record.save(found)
            self.observer.note(f"The range test centres the learning rate on {found.rate:.2g}.")

    def _has_baseline_files(self) -> bool:
        try:
            TrialFiles(self.record.trials, BASELINE_FILES).check()
        except DamagedFileError as error:
            self.observer.warn(f"{error}. The baseline is tuned again.")
            return False
        return True

    def _set_up_trials(self, space: Space, prepared: Prepared) -> SearchSetup:
        setup = SearchSetup.of(self.manifest, prepared, self.record.findings())
        if left_out := space.left_out(setup.space):
            self.observer.note(f"Left out as too costly for this data: {', '.join(left_out)}")
        if setup.space.max_crosses:
            self.observer.stage("Encoding the crosses")
        return setup.with_crosses()

    def _trials(
        self, setup: SearchSetup, workers: RayWorkers, watch: NodeWatch, run_options: RunOptions
    ) -> Trials:
        self.observer.stage("Running trials")
        store = self.record.trials
        concurrency = fair_concurrency(workers.trainer)
        study = Study(self.record, setup, run_options.deadline, concurrency, self.publisher.show_trials)
        shared = workers.share_rows(setup.prepared)
        damaged = plans_of_damaged_finalists(store, study.trials, setup, self.observer.warn)
        workers.map(retrain, shared, [Retraining(plan, store, run_options) for plan in damaged], trains=True)
        # Ray would make S3 clients of its own, and a path under the driver's home may not be on other nodes.
        scratch = Store(tempfile.gettempdir()) / f"autoctr-ray-{self.manifest.id}"
        run_trials(
            study, Job(shared, store, scratch, workers.trainer, run_options, trial_bytes(setup.data)), watch
        )
        return study.trials


def _part_of(run_options: RunOptions, share: float) -> RunOptions:
    """The same options, with a deadline that leaves the rest of the time to later stages."""
    now = time.time()
    return replace(run_options, deadline=now + share * (run_options.deadline - now))
