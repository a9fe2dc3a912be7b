"""The tasks of the baseline, the interaction stage and finishing, on Ray."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import ray
import torch
from ray.exceptions import RayTaskError

from autoctr.cluster.nodes import live_nodes
from autoctr.cluster.preflight import NodeWatch
from autoctr.cluster.resources import fair_concurrency, worker_resources
from autoctr.cluster.rows import shared_rows
from autoctr.cluster.session import is_embedded
from autoctr.data.prepared.folder import Prepared
from autoctr.errors import AutoCTRError
from autoctr.training.allocator import keep_freed_memory
from autoctr.tuning.record.folder import DATA, Record
from autoctr.tuning.record.trainer import Trainer
from autoctr.tuning.workers import Item, Result, Workers

_POLL_SECONDS = 1


def _run(task: Callable[[Any, Item], Result], shared: Any, item: Item, n_threads: int) -> Result:
    torch.set_num_threads(n_threads)
    keep_freed_memory()
    return task(shared, item)


_ON_CPU: Any = ray.remote(max_calls=0)(_run)
_ON_GPU: Any = ray.remote(max_calls=1)(_run)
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
        results: list[Any] = []
        pending: list[Any] = []
        while pending or len(results) < len(items):
            for item in items[len(results) : len(results) + n_at_once - len(pending)]:
                results.append(remote.remote(task, shared, item, int(needs["CPU"])))
                pending.append(results[-1])
            has_idle_core = has_idle_core and meanwhile()
            _, pending = ray.wait(pending, timeout=0 if has_idle_core else _POLL_SECONDS)
            self._watch.look(self.trainer.replace(workers=1))
        try:
            return ray.get(results)
        except RayTaskError as error:
            if isinstance(error.cause, AutoCTRError):
                raise error.cause from None
            raise
