"""The tasks of the baseline, the interaction stage and finishing, on Ray."""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import ray
import torch
from ray.exceptions import NodeDiedError, ObjectLostError, OutOfMemoryError, RayTaskError, WorkerCrashedError

from autoctr.cluster.deaths import MAX_RESTARTS, describe_death, workers_keep_dying
from autoctr.cluster.nodes import live_nodes
from autoctr.cluster.preflight import NodeWatch
from autoctr.cluster.resources import fair_concurrency, worker_resources
from autoctr.cluster.rows import shared_rows
from autoctr.cluster.session import is_embedded
from autoctr.dataset.prepared import Prepared
from autoctr.errors import AutoCTRError
from autoctr.host import keep_freed_memory, surfacing_stop_signals
from autoctr.tuning.record.manifest import Trainer
from autoctr.tuning.record.record import DATA, Record
from autoctr.tuning.workers import Item, Result, Workers

_POLL_SECONDS = 1
_DEATHS = (WorkerCrashedError, OutOfMemoryError, NodeDiedError, ObjectLostError, MemoryError)


def _run(task: Callable[[Any, Item], Result], shared: Any, item: Item, n_threads: int) -> Result:
    torch.set_num_threads(n_threads)
    keep_freed_memory()
    with surfacing_stop_signals():
        return task(shared, item)


# Ray would retry in silence, and without end after its own kills for memory.
_ON_CPU: Any = ray.remote(max_calls=0, max_retries=0)(_run)
_ON_GPU: Any = ray.remote(max_calls=1, max_retries=0)(_run)
"""CUDA reads once which card a process has, so a reused worker would keep its first task's."""


class RayWorkers(Workers):
    def __init__(
        self, trainer: Trainer, watch: NodeWatch, record: Record, own_rows: Path, trial_bytes: float = 0
    ) -> None:
        """`own_rows` is the folder of the prepared data that the record's storage has a copy of."""
        self.trainer = trainer
        self._watch = watch
        self._record = record
        self._own_rows = own_rows
        self.size = max(1, int(sum(node.get("CPU", 0) for node in live_nodes())))
        self.n_trainers = fair_concurrency(trainer.replace(workers=1), trial_bytes)

    def share(self, value: object) -> Any:
        return ray.put(value)

    def share_rows(self, prepared: Prepared) -> Any:
        remote = self._record.remote
        stored = remote / DATA if remote and prepared.folder == self._own_rows else None
        return self.share(shared_rows(prepared, remote, stored))

    def map(
        self,
        task: Callable[[Any, Item], Result],
        shared: Any,
        items: Sequence[Item],
        *,
        trains: bool = False,
        meanwhile: Callable[[], bool] = lambda: False,
    ) -> list[Result]:
        needs = worker_resources(self.trainer) if trains else {"CPU": 1}
        kind = _ON_GPU if "GPU" in needs else _ON_CPU
        remote = kind.options(num_cpus=needs["CPU"], num_gpus=needs.get("GPU", 0))
        # On a cluster, or beside GPUs, the driver's own cores are not ours to fill.
        has_idle_core = is_embedded() and self.trainer.device == "cpu" and len(items) < self.n_trainers
        n_at_once = self.n_trainers if trains else len(items)
        waiting = deque(range(len(items)))
        running: dict[Any, int] = {}
        results: dict[int, Result] = {}
        n_deaths: Counter[int] = Counter()
        try:
            while waiting or running:
                while waiting and len(running) < n_at_once:
                    index = waiting.popleft()
                    running[remote.remote(task, shared, items[index], int(needs["CPU"]))] = index
                has_idle_core = has_idle_core and meanwhile()
                ended, _ = ray.wait(list(running), timeout=0 if has_idle_core else _POLL_SECONDS)
                for reference in ended:
                    index = running.pop(reference)
                    try:
                        results[index] = _result_of(reference)
                    except _DEATHS as error:
                        n_deaths[index] += 1
                        self._watch.warn(describe_death("A worker", n_deaths[index]))
                        if n_deaths[index] > MAX_RESTARTS:
                            raise workers_keep_dying() from error
                        # Fewer at once may fit in memory.
                        waiting.appendleft(index)
                        n_at_once = max(1, min(n_at_once, len(items), self.size) // 2)
                        has_idle_core = False
                self._watch.look(self.trainer.replace(workers=1))
        finally:
            for reference in running:  # The caller's Ray may outlive the search.
                ray.cancel(reference, force=True)
        return [results[index] for index in range(len(items))]


def _result_of(reference: Any) -> Any:
    try:
        return ray.get(reference)
    except RayTaskError as error:
        if isinstance(error.cause, AutoCTRError):
            raise error.cause from None
        raise
