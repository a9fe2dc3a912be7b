"""Ray's workers: Tune runs the trials, and plain tasks the stages before and after them."""

import tempfile
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import numpy as np
import ray
import torch
from ray.exceptions import NodeDiedError, ObjectLostError, OutOfMemoryError, RayTaskError, WorkerCrashedError

from autoctr.cluster.deaths import MAX_RESTARTS, describe_death, workers_keep_dying
from autoctr.cluster.job import Job
from autoctr.cluster.preflight import NodeWatch
from autoctr.cluster.resources import fair_concurrency, live_nodes, worker_resources
from autoctr.cluster.rows import shared_rows
from autoctr.cluster.session import is_embedded
from autoctr.dataset.prepared import Prepared
from autoctr.errors import AutoCTRError
from autoctr.host import keep_freed_memory, surfacing_stop_signals
from autoctr.models.embedding import number_rows
from autoctr.storage import Store
from autoctr.training.run import RunOptions
from autoctr.tuning.executor import TrialWorkers
from autoctr.tuning.record.manifest import Trainer
from autoctr.tuning.record.record import DATA, Record
from autoctr.tuning.trials.promotion import trial_bytes
from autoctr.tuning.trials.study import Study
from autoctr.tuning.workers import Item, OnProgress, Result, Tasks, no_progress

_POLL_SECONDS = 1
_MAX_WARMED = 10
"""The end of a search seldom has more tasks than this at once."""
_DEATHS = (WorkerCrashedError, OutOfMemoryError, NodeDiedError, ObjectLostError, MemoryError)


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
_ON_GPU: Any = ray.remote(max_calls=1, max_retries=0)(_run)
"""CUDA reads once which card a process has, so a reused worker would keep its first task's."""


class RayWorkers(TrialWorkers):
    def __init__(
        self, trainer: Trainer, watch: NodeWatch, record: Record, prepared: Prepared, search_id: str
    ) -> None:
        super().__init__(trainer)
        self.watch = watch
        self._remote = record.remote
        self._stored_rows = prepared.folder
        """The rows that the search's storage has a copy of."""
        # Ray would make S3 clients of its own, and a path under the driver's home may not be on other nodes.
        self._scratch = Store(tempfile.gettempdir()) / f"autoctr-ray-{search_id}"
        self.size = max(1, int(sum(node.get("CPU", 0) for node in live_nodes())))
        self.n_trainers = fair_concurrency(trainer.replace(workers=1), trial_bytes(prepared.dataset))

    @property
    def concurrency(self) -> int:
        return fair_concurrency(self.trainer)

    def warm_up(self) -> None:
        if is_embedded() and self.trainer.device == "cpu":
            for _ in range(min(self.n_trainers, _MAX_WARMED)):
                _ON_CPU.remote(_import_libraries, None, None, 1)

    def share(self, value: object) -> Any:
        return ray.put(value)

    def share_rows(self, prepared: Prepared) -> Any:
        stored = self._remote / DATA if self._remote and prepared.folder == self._stored_rows else None
        return self.share(shared_rows(prepared, self._remote, stored))

    @contextmanager
    def submit(
        self, task: Callable[[Any, Item], Result], shared: Any, items: Sequence[Item], *, trains: bool = False
    ) -> Iterator[Tasks[Result]]:
        needs = worker_resources(self.trainer) if trains else {"CPU": 1}
        kind = _ON_GPU if "GPU" in needs else _ON_CPU
        remote = kind.options(num_cpus=needs["CPU"], num_gpus=needs.get("GPU", 0))
        starts = [partial(remote.remote, task, shared, item, int(needs["CPU"])) for item in items]
        with closing(_RayTasks(self, starts, self.n_trainers if trains else len(items))) as tasks:
            tasks.start_those_that_fit()
            yield tasks

    def run_trials(self, study: Study, shared: Any, run_options: RunOptions) -> None:
        if not study.has_work:
            return
        from autoctr.cluster.tune import run_trials  # Every worker imports this module, and few need Tune.

        job = Job(
            shared, study.files, self._scratch, self.trainer, run_options, trial_bytes(study.setup.data)
        )
        run_trials(study, job, self.watch)


class _RayTasks(Tasks[Any]):
    """A task whose worker dies is started again, with a warning."""

    def __init__(self, workers: RayWorkers, starts: Sequence[Callable[[], Any]], n_at_once: int) -> None:
        self._workers = workers
        self._starts = starts
        self._n_at_once = n_at_once
        self._waiting = deque(range(len(starts)))
        self._running: dict[Any, int] = {}
        self._results: dict[int, Any] = {}
        self._n_deaths: Counter[int] = Counter()

    def leave_core_idle(self) -> bool:
        workers = self._workers
        # On a cluster, or beside GPUs, the driver's own cores are not ours to fill.
        if not is_embedded() or workers.trainer.device != "cpu" or len(self._starts) >= workers.n_trainers:
            return False
        self._collect(timeout=0)
        return bool(self._running) and not self._n_deaths

    def results(self, progress: OnProgress = no_progress) -> list[Any]:
        while self._running:
            progress(len(self._results), len(self._starts))
            self._collect(_POLL_SECONDS)
        return [self._results[index] for index in range(len(self._starts))]

    def start_those_that_fit(self) -> None:
        while self._waiting and len(self._running) < self._n_at_once:
            index = self._waiting.popleft()
            self._running[self._starts[index]()] = index

    def close(self) -> None:
        for reference in self._running:  # The caller's Ray may outlive the search.
            ray.cancel(reference, force=True)

    def _collect(self, timeout: float) -> None:
        ended, _ = ray.wait(list(self._running), timeout=timeout)
        for reference in ended:
            index = self._running.pop(reference)
            try:
                self._results[index] = _result_of(reference)
            except _DEATHS as error:
                self._on_death(index, error)
        self._workers.watch.look(self._workers.trainer.replace(workers=1))
        self.start_those_that_fit()

    def _on_death(self, index: int, error: BaseException) -> None:
        self._n_deaths[index] += 1
        self._workers.watch.warn(describe_death("A worker", self._n_deaths[index]))
        if self._n_deaths[index] > MAX_RESTARTS:
            raise workers_keep_dying() from error
        self._waiting.appendleft(index)
        # Fewer at once may fit in memory.
        self._n_at_once = max(1, min(self._n_at_once, len(self._starts), self._workers.size) // 2)


def _result_of(reference: Any) -> Any:
    try:
        return ray.get(reference)
    except RayTaskError as error:
        if isinstance(error.cause, AutoCTRError):
            raise error.cause from None
        raise
