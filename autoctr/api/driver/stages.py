"""The stages of a search after preparing: baseline, interactions, trials and finishing."""

import shutil
import time
from dataclasses import dataclass, replace

from autoctr.api.observer import Observer
from autoctr.cluster.job import Job
from autoctr.cluster.preflight import check_nodes
from autoctr.cluster.resources import announcing_search, fair_concurrency, fit_trainer, live_nodes
from autoctr.cluster.session import is_embedded, ray_session
from autoctr.cluster.tasks import RayWorkers
from autoctr.cluster.tune import run_trials
from autoctr.data.prepared.folder import Prepared
from autoctr.tracking.tracker import Tracker
from autoctr.training.loop import RunOptions
from autoctr.tuning.baseline import tune_baseline
from autoctr.tuning.finishing.finish import finish
from autoctr.tuning.interactions.stage import find_context, find_interactions
from autoctr.tuning.record.folder import Record
from autoctr.tuning.record.manifest import Manifest
from autoctr.tuning.record.summary import Baseline, TrialSummary
from autoctr.tuning.space.definition import Space
from autoctr.tuning.trials.estimate import estimate
from autoctr.tuning.trials.study import Study

_FINISHING_SECONDS = 20
_SCORING_ROWS_PER_SECOND = 30_000
"""For a whole ensemble; on the slow side, since it sets the time kept for finishing."""


@dataclass(frozen=True)
class Stages:
    record: Record
    manifest: Manifest
    tracker: Tracker
    observer: Observer

    def run(self, prepared: Prepared, address: str | None, deadline: float) -> None:
        record, manifest, problem = self.record, self.manifest, self.manifest.problem
        self.observer.stage("Starting Ray" if address is None else f"Joining the Ray cluster at {address}")
        with ray_session(address), announcing_search():
            trainer = fit_trainer(manifest.trainer, live_nodes())
            if not is_embedded():
                check_nodes(record.shared)
            workers, concurrency = RayWorkers(trainer), fair_concurrency(trainer)
            if forecast := estimate(prepared, manifest.budget, concurrency):
                self.observer.estimated(forecast, shutil.disk_usage(record.folder).free)
            reserve = _FINISHING_SECONDS + prepared.facts.n_test / _SCORING_ROWS_PER_SECOND
            run_options = RunOptions(problem.seed, problem.metric, trainer, deadline=deadline - reserve)

            if (baseline := record.read(Baseline)) is None:
                self.observer.stage("Tuning the baseline (logistic regression)")
                baseline = tune_baseline(
                    prepared.dataset,
                    _shared(prepared, workers),
                    workers,
                    record.trials,
                    _part_of(run_options, 0.15),
                )
                record.save(baseline)
            self._publish()  # Not sooner: MLflow's start-up would hold up the first model.

            space, stage = Space.model_validate(problem.space), _part_of(run_options, 0.3)
            find_interactions(
                space.interactions, prepared.dataset, baseline, record, workers, stage, self.observer.stage
            )
            find_context(prepared.dataset, record)
            self._publish()
            findings = record.findings()
            fitted = space.fitted(prepared.dataset, findings)
            if left_out := space.left_out(fitted):
                self.observer.note(f"Left out as too costly for this data: {', '.join(left_out)}")
            if crosses := findings.crosses.offered[: fitted.max_crosses]:
                self.observer.stage("Encoding the crosses")
                prepared = prepared.with_crosses(crosses)

            self.observer.stage("Running trials")
            study = Study(
                record,
                manifest,
                prepared,
                findings,
                run_options.deadline,
                concurrency,
                self._show_trials,
            )
            job = Job(_shared(prepared, workers), record.trials, record.shared / "ray", trainer, run_options)
            run_trials(study, job)
            self.observer.stage("Choosing the winner")
        finish(record, manifest, prepared, study.trials, deadline - reserve / 2)

    def _publish(self) -> None:
        summary = self.record.summary().replace(state="running")
        self.tracker.show_search(summary, self.record.findings())
        self.observer.searched(summary)

    def _show_trials(self, trials: tuple[TrialSummary, ...]) -> None:
        self.tracker.show_trials(trials)
        self.observer.trials(trials)


def _shared(prepared: Prepared, workers: RayWorkers) -> object:
    """On one machine, workers map the prepared files. Other nodes get the rows through Ray."""
    return workers.share(prepared.dataset_by_reference if is_embedded() else prepared.dataset)


def _part_of(run_options: RunOptions, share: float) -> RunOptions:
    """With a deadline that leaves the rest of the time to later stages."""
    now = time.time()
    return replace(run_options, deadline=now + share * (run_options.deadline - now))
