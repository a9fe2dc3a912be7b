"""The tasks of the baseline, the interaction stage and finishing, on Ray."""

from collections.abc import Callable, Sequence
from typing import Any

import ray
import torch
from ray.exceptions import RayTaskError

from autoctr.cluster.resources import fair_concurrency, live_nodes, worker_resources
from autoctr.cluster.session import is_embedded
from autoctr.data.prepared.folder import Prepared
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
        self.n_trainers = fair_concurrency(trainer.replace(workers=1))

    def share(self, value: object) -> Any:
        return ray.put(value)

    def share_rows(self, prepared: Prepared) -> Any:
        """On one machine, workers map the prepared files. Other nodes get the rows through Ray."""
        return self.share(prepared.dataset_by_reference if is_embedded() else prepared.dataset)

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
        remote: Any = _run.options(num_cpus=needs["CPU"], num_gpus=needs.get("GPU", 0))
        results = [remote.remote(task, shared, item, int(needs["CPU"])) for item in items]
        # On a cluster, or beside GPUs, the driver's own cores are not ours to fill.
        has_idle_core = is_embedded() and self.trainer.device == "cpu" and len(items) < self.n_trainers
        while has_idle_core and ray.wait(results, num_returns=len(results), timeout=0)[1] and meanwhile():
            pass
        try:
            return ray.get(results)
        except RayTaskError as error:
            if isinstance(error.cause, AutoCTRError):
                raise error.cause from None
            raise
