"""Mappers that do with small tasks what a large machine or a cluster does with large ones."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from ray.cloudpickle import dumps, loads

from autoctr.mapper import Mapper, Runner


class Threads(Mapper):
    @contextmanager
    def runner(self, task, shared, n_bytes, is_threaded):
        with ThreadPoolExecutor(3) as pool:
            yield Runner(lambda item: pool.submit(task, shared, item).result, 3)


class Nodes(Mapper):
    """Runs each task as soon as its item is drawn, on copies. It keeps the tasks' names."""

    def __init__(self):
        self.names = []

    @contextmanager
    def runner(self, task, shared, n_bytes, is_threaded):
        task, shared = loads(dumps((task, shared)))

        def start(item):
            self.names.append(task.__name__)
            result = dumps(task(shared, loads(dumps(item))))
            return lambda: loads(result)

        yield Runner(start, 5)


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
