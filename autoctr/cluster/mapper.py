"""The map over independent items, as Ray's tasks. Items and results travel by value, so no disk is shared."""

import pickle
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np
import ray
from ray import cloudpickle
from ray.exceptions import RayError

import autoctr
from autoctr.errors import WorkerError
from autoctr.host import keep_freed_memory
from autoctr.mapper import MIN_TASK_BYTES, Mapper, Runner
from autoctr.tasks.task import Array

_MAX_AHEAD = 128
"""The driver holds something of each task that has started."""
_POLL_SECONDS = 1
_N_REMEMBERED = 4
"""Maps feed each other, so a worker has tasks of several."""

_remembered: dict[str, tuple[Callable[[Any, Any], Any], Any]] = {}
"""In a worker: the task and the shared value of the latest maps. A model takes long to unpickle."""


def _packed(value: object) -> Array:
    """Ray's own pickles give read-only views of its store, which would not outlast the connection."""
    return np.frombuffer(cloudpickle.dumps(value, pickle.HIGHEST_PROTOCOL), np.uint8)


def _unpacked(content: Array) -> Any:
    return pickle.loads(content.data)


def _run(version: str, name: str, work: Array, item: Array) -> Array:
    if version != autoctr.__version__:
        raise WorkerError(f"it has autoctr {autoctr.__version__}, but the driver has {version}")
    keep_freed_memory()
    _remembered[name] = task, shared = _remembered.pop(name, None) or _unpacked(work)
    if len(_remembered) > _N_REMEMBERED:
        del _remembered[next(iter(_remembered))]
    return _packed(task(shared, _unpacked(item)))


# Ray would retry without end after its own kills for memory.
_ON_NODE: Any = ray.remote(max_calls=0, max_retries=0)(_run)


class RayMapper(Mapper):
    """The driver does what the nodes cannot. So bad input raises the error that it would on one machine."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._has_warned = False

    @contextmanager
    def runner(
        self, task: Callable[[Any, Any], Any], shared: Any, n_bytes: int, is_threaded: bool
    ) -> Iterator[Runner]:
        if n_bytes < MIN_TASK_BYTES or not (n_slots := _n_slots(n_bytes)):
            with super().runner(task, shared, n_bytes, is_threaded) as runner:
                yield runner
            return
        name, running = uuid.uuid4().hex, set()
        work = cache(lambda: ray.put(_packed((task, shared))))
        on_node = _ON_NODE.options(memory=n_bytes)

        def start(item: object) -> Callable[[], Any]:
            sent = ray.put(_packed(item))
            running.add(result := on_node.remote(autoctr.__version__, name, work(), sent))
            return partial(wait, sent, result)

        def wait(sent: Any, result: Any) -> Any:
            try:
                while not ray.wait([result], timeout=_POLL_SECONDS)[0]:
                    if not _n_slots(n_bytes):
                        ray.cancel(result)
                running.remove(result)
                return _unpacked(ray.get(result))
            except RayError as error:
                failure = error
            found = task(shared, _unpacked(ray.get(sent)))
            self._warn_once(failure)
            return found

        try:
            # A second task for each core is on its way while the first runs.
            yield Runner(start, min(2 * n_slots, _MAX_AHEAD))
        finally:
            if ray.is_initialized():  # The caller's Ray may outlive the map, or the map Ray.
                for result in running:
                    ray.cancel(result)

    def _warn_once(self, error: RayError) -> None:
        if not self._has_warned:
            self._has_warned = True
            cause = getattr(error, "cause", None) or error
            reason = str(cause).strip().partition("\n")[0].rstrip(".") or type(cause).__name__
            self._warn(f"A node failed at a task, so the driver does such tasks itself: {reason}.")


def _n_slots(n_bytes: int) -> int:
    nodes = (node["Resources"] for node in ray.nodes() if node["Alive"])
    return int(sum(min(node.get("CPU", 0), node.get("memory", 0) // n_bytes) for node in nodes))


def n_free_cores() -> float:
    return ray.available_resources().get("CPU", 0)
