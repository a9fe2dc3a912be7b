"""Maps a function over independent items, on this machine's cores. `autoctr.cluster` has the form for Ray."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Result = TypeVar("Result")
Tag = TypeVar("Tag")

MIN_TASK_BYTES = 1 << 20
"""A smaller task spends its time in Python, where threads only wait for each other."""
_MEMORY_SHARE = 0.25
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


class Runner(NamedTuple):
    """Runs the tasks of one map."""

    start: Callable[[Any], Callable[[], Any]]
    """Starts an item's task, and returns what waits for its result."""
    n_ahead: int
    """How many tasks may be started before the oldest one's result is taken."""


class Mapper:
    """A task changes none of its arguments and touches no file, so it may run on any thread or node.

    It is a module's function, and all that it takes and gives can be pickled.
    """

    def map(
        self,
        task: Callable[[Shared, Item], Result],
        shared: Shared,
        items: Iterable[Item],
        *,
        n_bytes: int,
        is_threaded: bool = False,
    ) -> Iterator[Result]:
        """Gives `task(shared, item)` for each item. Results and errors come in the order of a plain loop.

        Items are drawn only a few ahead. `n_bytes` is about the memory that one task needs.
        A task that `is_threaded` uses all of its process's cores by itself.
        """
        tagged = ((None, item) for item in items)
        pairs = self.map_tagged(task, shared, tagged, n_bytes=n_bytes, is_threaded=is_threaded)
        return (result for _, result in pairs)

    def map_tagged(
        self,
        task: Callable[[Shared, Item], Result],
        shared: Shared,
        tagged: Iterable[tuple[Tag, Item]],
        *,
        n_bytes: int,
        is_threaded: bool = False,
    ) -> Iterator[tuple[Tag, Result]]:
        """As `map`. Each item has a tag, which stays in this process and comes back with the result."""
        started: deque[tuple[Tag, Callable[[], Result]]] = deque()

        def oldest() -> tuple[Tag, Result]:
            tag, wait = started.popleft()
            return tag, wait()

        with self.runner(task, shared, n_bytes, is_threaded) as runner:
            coming = iter(tagged)
            while True:
                try:
                    tag, item = next(coming)
                except Exception as error:
                    while started:
                        yield oldest()
                    if isinstance(error, StopIteration):
                        return
                    raise
                started.append((tag, runner.start(item)))
                del item  # It may be a whole column.
                if len(started) > runner.n_ahead:
                    yield oldest()

    @contextmanager
    def runner(
        self, task: Callable[[Any, Any], Any], shared: Any, n_bytes: int, is_threaded: bool
    ) -> Iterator[Runner]:
        """Leaving the block drops the tasks that have not begun."""
        n_threads = 1 if is_threaded or n_bytes < MIN_TASK_BYTES else _n_that_fit(n_bytes)
        if n_threads == 1:
            yield Runner(lambda item: partial(task, shared, item), 0)
            return
        pool = ThreadPoolExecutor(n_threads)
        try:
            yield Runner(lambda item: pool.submit(task, shared, item).result, n_threads)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


IN_PROCESS = Mapper()


def _n_that_fit(n_bytes: int) -> int:
    import psutil

    memory = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # It is absent, or says "max".
        memory = min(memory, int(_CONTAINER_LIMIT.read_text(encoding="utf-8")))
    return max(1, min(pa.cpu_count(), int(_MEMORY_SHARE * memory / n_bytes)))
