"""Runs a search on Ray. Ray takes seconds to import, so that waits until there is work for it."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from autoctr.cluster.spreading import mapper_for
from autoctr.dataset.prepared import Prepared
from autoctr.mapper import Mapper
from autoctr.tuning.executor import Executor, TrialWorkers
from autoctr.tuning.observer import Observer
from autoctr.tuning.record.manifest import Manifest, Trainer
from autoctr.tuning.record.record import Record


@dataclass(frozen=True)
class RayExecutor(Executor):
    address: str | None = None
    """The cluster to join. Without one, and without `RAY_ADDRESS`, a private Ray is started."""

    def require_room(self, trainer: Trainer) -> None:
        if self.address or os.environ.get("RAY_ADDRESS"):
            from autoctr.cluster.preflight import refuse_if_hopeless
            from autoctr.cluster.session import ray_session

            with ray_session(self.address):
                refuse_if_hopeless(trainer)

    def mapper(self, n_bytes: int, warn: Callable[[str], None]) -> AbstractContextManager[Mapper]:
        return mapper_for(n_bytes, self.address or os.environ.get("RAY_ADDRESS"), warn)

    @contextmanager
    def start(
        self, record: Record, manifest: Manifest, prepared: Prepared, deadline: float, observer: Observer
    ) -> Iterator[TrialWorkers]:
        from autoctr.cluster.devices import settled_trainer
        from autoctr.cluster.preflight import NodeWatch, refuse_if_hopeless
        from autoctr.cluster.resources import announcing_search
        from autoctr.cluster.rows import delete_uploads
        from autoctr.cluster.session import ray_session
        from autoctr.cluster.workers import RayWorkers

        observer.stage(
            "Starting Ray" if self.address is None else f"Joining the Ray cluster at {self.address}"
        )
        with ray_session(self.address), announcing_search():
            refuse_if_hopeless(manifest.trainer)
            watch = NodeWatch(record.shared, deadline, observer.warn)
            watch.wait_for(manifest.trainer)
            with settled_trainer(manifest, prepared.dataset, deadline, observer.warn) as (trainer, pool):
                yield RayWorkers(trainer, pool, watch, record, prepared, manifest.id)
            delete_uploads(record.remote)
