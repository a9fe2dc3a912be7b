"""Takes an open search from wherever it stands to its end. `search` and `resume` share this."""

import os

from autoctr.api.cache import holding
from autoctr.api.driver.invocation import Invocation
from autoctr.api.driver.migration import migrate, refuse_backward_rates
from autoctr.api.driver.preparing import prepared_data
from autoctr.api.driver.running import run_search
from autoctr.api.export import register_model
from autoctr.errors import InputError
from autoctr.io.sources.source import Source
from autoctr.tuning.record.manifest import FORMAT, Manifest
from autoctr.tuning.record.record import MODEL, Record
from autoctr.tuning.record.summary import Summary


def drive(record: Record, manifest: Manifest, source: Source | None, invocation: Invocation) -> Summary:
    """Prepare the data, run the stages that are left, and register the winner if that was asked for."""
    observer = invocation.observer
    _refuse_early(record, manifest, invocation)
    record.save(manifest)
    observer.opened(manifest.name, manifest.storage, invocation.deadline(manifest))
    observer.stage("Preparing the data")
    if source and manifest.format < FORMAT:
        manifest = migrate(record, manifest, source, observer.note)
    with holding(manifest.data_key):
        try:
            prepared = prepared_data(record, manifest, source, observer.warn)
        except InputError:
            if not record.has_begun:
                record.forget(Manifest)
            raise
        refuse_backward_rates(prepared, manifest)
        observer.prepared(prepared)
        for warning in (*prepared.facts.objections, *prepared.facts.warnings):
            observer.warn(warning)
        run_search(record, manifest, prepared, invocation)
    if invocation.register:
        observer.stage("Registering the winner")
        version = register_model(record.folder / MODEL, invocation.register)
        observer.note(f"Registered the winner as {version}")
    return record.summary()


def _refuse_early(record: Record, manifest: Manifest, invocation: Invocation) -> None:
    """What cannot run is refused before the data is prepared, which may take long."""
    if manifest.problem.columns.retrieval and manifest.trainer.divides_table:
        raise InputError("retrieval needs its whole table on each worker; use `strategy: sync` or `local`")
    if not record.has_begun and (invocation.address or os.environ.get("RAY_ADDRESS")):
        from autoctr.cluster.preflight import refuse_if_hopeless
        from autoctr.cluster.session import ray_session

        with ray_session(invocation.address):
            refuse_if_hopeless(manifest.trainer)
