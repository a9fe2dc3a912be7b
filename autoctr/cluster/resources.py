"""How many trials a cluster holds, and this search's share of them."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import ray

from autoctr.cluster.session import is_embedded
from autoctr.errors import InputError
from autoctr.tuning.record.trainer import Trainer

Node = dict[str, float]
_PRESENCE = "autoctr-search-"


def live_nodes() -> list[Node]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def fit_trainer(trainer: Trainer, nodes: Sequence[Node]) -> Trainer:
    """Settle `device: auto`, and refuse a request that would wait for ever."""
    if trainer.device == "auto":
        on_gpu = trainer.replace(device="gpu")
        trainer = on_gpu if n_slots(on_gpu, nodes) else trainer.replace(device="cpu")
    if not n_slots(trainer, nodes):
        n_cpus = sum(node.get("CPU", 0) for node in nodes)
        n_gpus = sum(node.get("GPU", 0) for node in nodes)
        each = " and ".join(f"{amount:g} {kind}" for kind, amount in worker_resources(trainer).items())
        raise InputError(
            f"a trial needs {trainer.workers} worker(s) with {each} each, but Ray has {n_cpus:g} CPU and "
            f"{n_gpus:g} GPU on {len(nodes)} node(s); choose a smaller --trainer, or add nodes"
        )
    return trainer


def worker_resources(trainer: Trainer) -> dict[str, float]:
    return {"CPU": trainer.cpus} | ({"GPU": trainer.gpus} if trainer.device == "gpu" else {})


def n_slots(trainer: Trainer, nodes: Sequence[Node]) -> int:
    def n_workers(node: Node) -> int:
        by_cpus = int(node.get("CPU", 0) // trainer.cpus)
        if trainer.device != "gpu":
            return by_cpus
        # A worker's fraction cannot span two cards.
        return min(by_cpus, int(node.get("GPU", 0)) * int(1 / trainer.gpus + 1e-9))

    return sum(map(n_workers, nodes)) // trainer.workers


def fair_concurrency(trainer: Trainer) -> int:
    """The cluster's slots, divided among the searches that are running on it now."""
    actors = ray.util.list_named_actors(all_namespaces=True)
    n_searches = max(1, len([actor for actor in actors if actor["name"].startswith(_PRESENCE)]))
    share = max(1, n_slots(trainer, live_nodes()) // n_searches)
    return min(share, trainer.max_concurrent or share)


@contextmanager
def announcing_search() -> Iterator[None]:
    """Tells other searches that this one is there, by a named actor that dies with its driver."""
    if is_embedded():
        yield
        return

    class Presence:
        """Defined here, so that it travels by value and starts without importing torch."""

    actor: Any = (
        ray.remote(Presence).options(name=_PRESENCE + uuid.uuid4().hex, num_cpus=0, max_restarts=-1).remote()
    )
    try:
        yield
    finally:
        ray.kill(actor)
