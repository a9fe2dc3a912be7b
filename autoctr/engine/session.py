"""A graph in ONNX Runtime. It runs in the caller's thread, so threads run side by side and a fork is safe."""

import os
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

from autoctr.engine.cells import Array
from autoctr.host import environment

with environment({"ORT_DISABLE_TELEMETRY": "1"}):  # Or its import starts a thread that reports to its makers.
    import onnxruntime

_ONLY_ERRORS = 3

_entrance = threading.Lock()
_running: set[int] = set()


class Session:
    def __init__(self, graph: bytes | Path, *, has_few_shapes: bool = False) -> None:
        """The runtime keeps bytes beside its own copy of them, and nothing of a file."""
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = _ONLY_ERRORS
        options.enable_mem_pattern = has_few_shapes  # It keeps a pattern for each shape that ever came.
        self._session = _inside_runtime(
            onnxruntime.InferenceSession, graph, options, ["CPUExecutionProvider"]
        )
        self._graph = graph
        self._stamp = _stamp_of(graph)
        self.n_bytes = graph.stat().st_size if isinstance(graph, Path) else len(graph)
        self.has_few_shapes = has_few_shapes
        self._stateful = [one.name for one in self._session.get_overridable_initializers()]
        self._state: dict[str, Array] = {}

    @property
    def has_state(self) -> bool:
        return bool(self._stateful)

    @property
    def can_be_copied(self) -> bool:
        """The runtime gives no graph back, so a file must still be as it was."""
        return _stamp_of(self._graph) == self._stamp

    def __reduce__(self) -> tuple[object, ...]:
        graph = self._graph.read_bytes() if isinstance(self._graph, Path) else self._graph
        return partial(Session, has_few_shapes=self.has_few_shapes), (graph,), {"_state": self._state}

    def with_state(self, arrays: Mapping[str, Array]) -> Self:
        """The same graph, which reads these counters and links in place of its own. They are not copied."""
        twin = object.__new__(type(self))
        twin.__dict__ = dict(self.__dict__)
        twin._state = {name: arrays[name] for name in self._stateful}
        return twin

    def run(self, inputs: Mapping[str, Array], outputs: list[str] | None = None) -> list[Array]:
        return _inside_runtime(self._session.run, outputs, {**inputs, **self._state})


def _stamp_of(graph: bytes | Path) -> tuple[int, int] | None:
    if isinstance(graph, Path):
        with suppress(OSError):
            return (facts := graph.stat()).st_size, facts.st_mtime_ns
    return None


def _inside_runtime(function: Callable[..., Any], *arguments: Any) -> Any:
    thread = threading.get_ident()
    try:
        with _entrance:
            _running.add(thread)
        return function(*arguments)
    finally:
        _running.discard(thread)


def _wait_for_runs() -> None:
    """A child must not begin with a lock that another thread holds inside the runtime."""
    _entrance.acquire()
    while _running - {threading.get_ident()}:
        time.sleep(0.0005)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_wait_for_runs, after_in_parent=_entrance.release, after_in_child=_entrance.release
    )
