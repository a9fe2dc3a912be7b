"""Ray's workers: Tune runs the trials, and plain tasks the stages before and after them.

On GPUs, both hand their networks to the `CardPool`.
"""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import ray
import torch
from ray.exceptions import (
    NodeDiedError,
    ObjectLostError,
    OutOfMemoryError,
    RayActorError,
    RayTaskError,
    WorkerCrashedError,
)

from autoctr.cluster.deaths import MAX_RESTARTS, describe_death, workers_keep_dying
from autoctr.cluster.job import Job
from autoctr.cluster.pool import CardPool, Seat
from autoctr.cluster.preflight import NodeWatch
from autoctr.cluster.resources import fair_concurrency, live_nodes
from autoctr.cluster.rows import shared_rows
from autoctr.cluster.session import is_embedded
from autoctr.dataset.prepared import Prepared
from autoctr.errors import AutoCTRError, WorkerError
from autoctr.host import keep_freed_memory, surfacing_stop_signals
from autoctr.models.embedding import number_rows
from autoctr.storage import Store
from autoctr.training.run import RunOptions
from autoctr.tuning.executor import TrialWorkers
from autoctr.tuning.record.manifest import Trainer
from autoctr.tuning.record.record import DATA, Record
from autoctr.tuning.record.tracebacks import describe_error
from autoctr.tuning.sizing import table_bytes, trial_bytes
from autoctr.tuning.trials.study import Study
from autoctr.tuning.workers import MOST_TASKS, Item, OnProgress, Result, Tasks, always, no_progress

_POLL_SECONDS = 1
_DEATHS = (WorkerCrashedError, RayActorError, OutOfMemoryError, NodeDiedError, ObjectLostError, MemoryError)


def _run(task: Callable[[Any, Item], Result], shared: Any, item: Item, n_threads: int) -> Result:
    torch.set_num_threads(n_threads)
    keep_freed_memory()
    with surfacing_stop_signals():
        return task(shared, item)


def _import_libraries(shared: None, item: None) -> None:
    """Unpickling this function imports the libraries, and Numba sets itself up on a kernel's first call."""
    number_rows(np.zeros(0, np.int32), np.zeros(0, np.int32))


# Ray would retry in silence, and without end after its own kills for memory.
_ON_CPU: Any = ray.remote(max_calls=0, max_retries=0)(_run)


class RayWorkers(TrialWorkers):
    def __init__(
        self,
        trainer: Trainer,
        pool: CardPool | None,
        watch: NodeWatch,
        record: Record,
        prepared: Prepared,
        search_id: str,
    ) -> None:
        super().__init__(trainer)
        self.pool = pool
        self.watch = watch
        self.on_cores = trainer.replace(device="cpu", workers=1)
        """What a task needs of the cores, be it for itself or for the pool's process."""
        self._remote = record.remote
        self._stored_rows = prepared.folder
        """The rows that the search's storage has a copy of."""
        # Ray would make S3 clients of its own, and a path under the driver's home may not be on other nodes.
        self._scratch = Store(tempfile.gettempdir()) / f"autoctr-ray-{search_id}"
        self.size = max(1, int(sum(node.get("CPU", 0) for node in live_nodes())))
        self._n_on_cores = fair_concurrency(self.on_cores, trial_bytes(table_bytes(prepared.dataset)))
        self.n_trainers = pool.size if pool else self._n_on_cores

    def warm_up(self) -> None:
        if self.pool:
            self.pool.look()
        elif is_embedded():
            for _ in range(min(self.n_trainers, MOST_TASKS)):
                _ON_CPU.remote(_import_libraries, None, None, 1)

    def share(self, value: object) -> Any:
        return ray.put(value)

    def share_rows(self, prepared: Prepared) -> Any:
        stored = self._remote / DATA if self._remote and prepared.folder == self._stored_rows else None
        return self.share(shared_rows(prepared, self._remote, stored))

    @contextmanager
    def submit(
        self,
        task: Callable[[Any, Item], Result],
        shared: Any,
        items: Sequence[Item],
        *,
        trains: bool = False,
        uses_card: Callable[[Item], bool] = always,
    ) -> Iterator[Tasks[Result]]:
        n_cpus = self.trainer.cpus if trains else 1
        pool = self.pool if trains else None
        calls = [_Call(task, shared, item, n_cpus, pool if uses_card(item) else None) for item in items]
        with closing(_RayTasks(self, calls, self._n_on_cores if trains else len(items))) as tasks:
            tasks.start_those_that_fit()
            yield tasks

    def run_trials(self, study: Study, shared: Any, run_options: RunOptions) -> None:
        if not study.has_work:
            return
        from autoctr.cluster.tune import run_trials  # Every worker imports this module, and few need Tune.

        pool = self.pool
        if pool and self.trainer.workers > 1:
            pool.close()  # Train reserves whole cards for its own workers.
            pool = None
        trainer = self.on_cores if pool else self.trainer
        job = Job(
            shared, study.files, self._scratch, trainer, run_options, trial_bytes(study.setup.table_bytes)
        )
        run_trials(study, job, self.watch, pool)


@dataclass(eq=False)
class _Call:
    """One task, which runs in the `pool` if it has one."""

    task: Callable[[Any, Any], Any]
    shared: Any
    item: Any
    n_cpus: int
    pool: CardPool | None
    seat: Seat | None = None
    n_deaths: int = 0
    has_failed: bool = False

    def start(self) -> Any:
        """A reference to its result, or None while the pool has no seat for it."""
        if self.pool is None:
            return _ON_CPU.options(num_cpus=self.n_cpus).remote(
                self.task, self.shared, self.item, self.n_cpus
            )
        self.seat = self.pool.take()
        return self.seat and self.seat.actor.run.remote(self.task, self.shared, self.item)

    def leave_seat(self, is_spoilt: bool) -> None:
        if self.pool and self.seat:
            if is_spoilt:
                self.pool.restart(self.seat)
            self.seat.is_taken = False


class _RayTasks(Tasks[Any]):
    """A task whose worker dies is started again, with a warning. So is one that a card fails, once."""

    def __init__(self, workers: RayWorkers, calls: Sequence[_Call], n_at_once: int) -> None:
        self._workers = workers
        self._calls = calls
        self._n_at_once = n_at_once
        self._waiting = list(calls)
        self._running: dict[Any, _Call] = {}
        self._results: dict[_Call, Any] = {}

    def leave_core_idle(self) -> bool:
        workers = self._workers
        # On a cluster the driver's own cores are not ours to fill, and a network is sooner done on a GPU.
        if not is_embedded() or workers.pool or len(self._calls) >= workers.n_trainers:
            return False
        self._collect(timeout=0)
        return bool(self._running) and not any(call.n_deaths for call in self._calls)

    def results(self, progress: OnProgress = no_progress) -> list[Any]:
        while self._running or self._waiting:
            progress(len(self._results), len(self._calls))
            self._collect(_POLL_SECONDS)
        return [self._results[call] for call in self._calls]

    def start_those_that_fit(self) -> None:
        for call in list(self._waiting):
            if len(self._running) < self._n_at_once and (reference := call.start()):
                self._waiting.remove(call)
                self._running[reference] = call

    def close(self) -> None:
        for reference, call in self._running.items():  # The caller's Ray may outlive the search.
            if call.pool:
                call.pool.close()
            else:
                ray.cancel(reference, force=True)

    def _collect(self, timeout: float) -> None:
        pool = self._workers.pool
        # A process of the pool that comes up can take a waiting task.
        ended, _ = ray.wait([*self._running, *(pool.starting if pool else ())], timeout=timeout)
        for reference in ended:
            if call := self._running.pop(reference, None):
                self._on_end(call, reference)
        if pool:
            pool.look()
        self._workers.watch.look(self._workers.on_cores)
        self.start_those_that_fit()

    def _on_end(self, call: _Call, reference: Any) -> None:
        try:
            self._results[call] = ray.get(reference)
        except _DEATHS as error:
            self._on_death(call, error)
        except RayTaskError as error:
            if isinstance(error.cause, AutoCTRError):
                raise error.cause from None
            if call.pool is None or isinstance(error.cause, OSError):
                raise
            self._on_card_error(call, error)
        is_done = call in self._results
        call.leave_seat(is_spoilt=not is_done)
        if not is_done:
            self._waiting.insert(0, call)

    def _on_death(self, call: _Call, error: BaseException) -> None:
        call.n_deaths += 1
        self._workers.watch.warn(describe_death("A worker", call.n_deaths))
        if call.n_deaths > MAX_RESTARTS:
            raise workers_keep_dying() from error
        # Fewer at once may fit in memory.
        self._n_at_once = max(1, min(self._n_at_once, len(self._calls), self._workers.size) // 2)

    def _on_card_error(self, call: _Call, error: RayTaskError) -> None:
        """Earlier work may have spoilt the process."""
        if call.has_failed:
            raise WorkerError(
                f"training on the GPU fails ({describe_error(error)}); try --trainer cpu"
            ) from error
        call.has_failed = True
        self._workers.watch.warn(f"Training on the GPU failed ({describe_error(error)}). Trying once more.")
