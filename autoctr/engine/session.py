"""A graph in ONNX Runtime. It runs in the caller's thread, so threads run side by side and a fork is safe."""

import os
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from autoctr.engine.cells import Array
from autoctr.host import environment

with environment({"ORT_DISABLE_TELEMETRY": "1"}):  # Or its import starts a thread that reports to its makers.
    import onnxruntime

_CHUNK_ROWS = 512
"""More would only take more memory, and leave the processor's cache."""
_ONLY_ERRORS = 3

_entrance = threading.Lock()
_running: set[int] = set()


class Session:
    def __init__(self, graph: bytes) -> None:
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = _ONLY_ERRORS
        options.enable_mem_pattern = False  # It would keep a pattern for each shape that ever came.
        self._session = _inside_runtime(
            onnxruntime.InferenceSession, graph, options, ["CPUExecutionProvider"]
        )
        self._graph = graph
        self._stateful = [one.name for one in self._session.get_overridable_initializers()]
        self._outputs = [output.name for output in self._session.get_outputs()]
        self._state: dict[str, Array] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._graph,), {"_state": self._state}

    @property
    def has_state(self) -> bool:
        return bool(self._stateful)

    def with_state(self, arrays: Mapping[str, Array]) -> Self:
        """The same graph, which reads these counters and links in place of its own. They are not copied."""
        twin = object.__new__(type(self))
        twin.__dict__ = dict(self.__dict__)
        twin._state = {name: arrays[name] for name in self._stateful}
        return twin

    def run(self, inputs: Mapping[str, Array], n_rows: int, *, is_whole: bool) -> Array:
        """Rows that are compared with each other must go in whole."""
        if is_whole or n_rows <= _CHUNK_ROWS:
            return self._run({**inputs, **self._state})
        spans = (slice(start, start + _CHUNK_ROWS) for start in range(0, n_rows, _CHUNK_ROWS))
        chunks = ({name: values[span] for name, values in inputs.items()} for span in spans)
        return np.concatenate([self._run(chunk | self._state) for chunk in chunks])

    def _run(self, inputs: dict[str, Array]) -> Array:
        return _inside_runtime(self._session.run, self._outputs, inputs)[0]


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
