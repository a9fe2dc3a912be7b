"""The tasks of the baseline and the interaction stage, on Ray."""

from collections.abc import Callable, Sequence
from typing import Any

import ray
import torch
from ray.exceptions import RayTaskError

from autoctr.cluster.resources import live_nodes, worker_resources
from autoctr.errors import AutoCTRError
from autoctr.training.allocator import keep_freed_memory
from autoctr.tuning.record.trainer import Trainer
from autoctr.tuning.workers import Item, Result, Workers


@ray.remote(max_calls=0)
def _run(task: Callable[[Any, Item], Result], shared: Any, item: Item, n_threads: int) -> Result:
    torch.set_num_threads(n_threads)
    keep_freed_memory()
    return task(shared, item)


class RayWorkers(Workers):
    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer
        self.size = int(sum(node.get("CPU", 0) for node in live_nodes()))

    def share(self, value: object) -> Any:
        return ray.put(value)

    def map(
        self, task: Callable[[Any, Item], Result], shared: Any, items: Sequence[Item], *, trains: bool = False
    ) -> list[Result]:
        needs = worker_resources(self.trainer) if trains else {"CPU": 1}
        remote: Any = _run.options(num_cpus=needs["CPU"], num_gpus=needs.get("GPU", 0))
        try:
            return ray.get([remote.remote(task, shared, item, int(needs["CPU"])) for item in items])
        except RayTaskError as error:
            if isinstance(error.cause, AutoCTRError):
                raise error.cause from None
            raise
