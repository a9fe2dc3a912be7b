"""What `search` and `resume` share: all that the driver does around a search's stages."""

from autoctr.api.cache import holding
from autoctr.api.export import register_model
from autoctr.api.migration import migrate, refuse_backward_rates
from autoctr.api.search_data import prepared_data
from autoctr.api.services import Services
from autoctr.dataset.prepared import Prepared
from autoctr.errors import InputError
from autoctr.io.sources.source import Source
from autoctr.tuning.executor import Executor
from autoctr.tuning.observer import Observer
from autoctr.tuning.problem import Problem
from autoctr.tuning.record.manifest import Manifest
from autoctr.tuning.record.record import MODEL, Record
from autoctr.tuning.record.summary import Summary
from autoctr.tuning.search import Search


def drive(
    record: Record,
    manifest: Manifest,
    source: Source | None,
    observer: Observer,
    address: str | None,
    register: str | None,
) -> Summary:
    """Prepare the data, run the stages that are left, and register the winner if that was asked for."""
    services = Services.current()
    executor = services.executor_at(address)
    # What cannot run is refused before the data is prepared, which may take long.
    Problem.of(manifest.problem.columns).require_trainable(manifest.trainer)
    if not record.has_begun:
        executor.require_room(manifest.trainer)
    record.save(manifest)
    deadline = observer.deadline(manifest.time_limit)
    observer.opened(manifest.name, manifest.storage, deadline, manifest.is_budget_open)

    observer.stage("Preparing the data")
    manifest = migrate(record, manifest, source, observer.note)
    with holding(manifest.data_key):
        prepared = _prepare(record, manifest, source, executor, observer)
        manifest = _with_budget_for_its_trials(record, manifest, observer)
        with services.tracking.of_search(record, manifest, observer) as tracker:
            Search(
                record,
                manifest,
                prepared,
                executor=executor,
                tracker=tracker,
                observer=observer,
                baseline_grid=services.baseline_grid,
            ).run()
            observer.stage("Writing the report")
            _write_report(record)
    if register:
        observer.stage("Registering the winner")
        observer.note(f"Registered the winner as {register_model(record.folder / MODEL, register)}")
    return record.summary()


def _prepare(
    record: Record, manifest: Manifest, source: Source | None, executor: Executor, observer: Observer
) -> Prepared:
    try:
        prepared = prepared_data(record, manifest, source, executor, observer.warn)
    except InputError:
        if not record.has_begun:
            record.forget(Manifest)
        raise
    refuse_backward_rates(prepared, manifest)
    observer.prepared(prepared)
    for warning in (*prepared.facts.objections, *prepared.facts.warnings):
        observer.warn(warning)
    return prepared


def _with_budget_for_its_trials(record: Record, manifest: Manifest, observer: Observer) -> Manifest:
    n_trials = len(record.summary().trials)
    if manifest.budget < n_trials and not manifest.is_budget_open:
        observer.note(f"The search already has {n_trials} trials, so that is its budget.")
        manifest = manifest.replace(budget=n_trials)
        record.save(manifest)
    return manifest


def _write_report(record: Record) -> None:
    from autoctr.reporting.page import REPORT_FILE, render_report  # Matplotlib would hold up the first model.

    record.local.write(REPORT_FILE, render_report(record, record.summary()))
