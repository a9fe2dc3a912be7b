"""Runs what is left of a search, and keeps MLflow up to date whether it ends well or not."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from autoctr.api.driver.invocation import Invocation
from autoctr.api.driver.publishing import Publisher
from autoctr.api.driver.timing import Timing
from autoctr.api.home import home
from autoctr.api.observer import Observer
from autoctr.dataset.prepared import Prepared
from autoctr.errors import AutoCTRError
from autoctr.tracking.tracker import Tracker
from autoctr.tuning.record.findings import AutoFisFindings, CrossFindings, Findings, StageOutcome, is_due
from autoctr.tuning.record.manifest import Manifest
from autoctr.tuning.record.record import Record
from autoctr.tuning.record.summary import Baseline
from autoctr.tuning.trials.opening import Opening

_TRACKER_PATIENCE = 120.0
_TRACKER_PATIENCE_WHEN_STOPPED = 2.0


def run_search(record: Record, manifest: Manifest, prepared: Prepared, invocation: Invocation) -> None:
    observer = invocation.observer
    deadline = invocation.deadline(manifest)
    timing = Timing.until(deadline, prepared.facts)
    summary = record.summary()
    if manifest.budget < len(summary.trials):
        observer.note(f"The search already has {len(summary.trials)} trials, so that is its budget.")
        manifest = manifest.replace(budget=len(summary.trials))
        record.save(manifest)
        summary = record.summary()
    has_trials_left = len(summary.trials) < manifest.budget
    can_complete = any(is_due(stage, timing.seconds_allowed) for stage in _hurried_stages(record))
    with _tracking(record, manifest, deadline, observer) as tracker:
        if summary.state != "finished" or has_trials_left or can_complete:
            publisher = Publisher(record, manifest.problem.metric, tracker, observer)
            opening = Opening(record, manifest, prepared, timing.trials_end_at, publisher.show_trials)
            if opening.has_first_model_to_train:
                observer.stage("Training a first model")
                observer.searched(summary)
                opening.train_first_model()
            from autoctr.api.driver.stages import Stages  # Ray is imported only when there is work for it.

            Stages(record, manifest, timing, observer, publisher, opening).run(prepared, invocation.address)
        if _hurried_stages(record):
            observer.note(
                "The time limit cut the baseline or the interaction search short. To complete them, run "
                f"`autoctr resume {manifest.name}` with a longer --time."
            )
        observer.stage("Writing the report")
        _write_report(record)


def _write_report(record: Record) -> None:
    from autoctr.reporting.page import REPORT_FILE, render_report  # Matplotlib would hold up the first model.

    record.local.write(REPORT_FILE, render_report(record, record.summary()))


def _hurried_stages(record: Record) -> list[StageOutcome]:
    outcomes = (record.read(Baseline), record.read(AutoFisFindings), record.read(CrossFindings))
    return [outcome for outcome in outcomes if outcome and outcome.was_cut_short]


@contextmanager
def _tracking(record: Record, manifest: Manifest, deadline: float, observer: Observer) -> Iterator[Tracker]:
    def draw(findings: Findings, folder: Path) -> None:
        from autoctr.reporting.charts import draw_interactions
        from autoctr.reporting.page import REPORT_FILE

        draw_interactions(findings, folder)
        shutil.copy(record.folder / REPORT_FILE, folder)

    tracker = Tracker(home(), manifest, draw, observer.warn)
    try:
        yield tracker
    except BaseException:
        if tracker.is_started:
            with suppress(AutoCTRError):
                tracker.show_search(record.summary().replace(state="interrupted"), record.findings())
            tracker.close(_TRACKER_PATIENCE_WHEN_STOPPED)
        raise
    observer.stage("Logging to MLflow")
    tracker.show_search(record.summary(), record.findings())
    if not tracker.close(min(_TRACKER_PATIENCE, max(1.0, deadline - time.time() - 1)), deadline - 1):
        observer.warn(f"MLflow is not up to date; `autoctr resume {manifest.name}` fills in the rest.")
