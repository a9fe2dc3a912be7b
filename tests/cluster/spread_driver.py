"""Prepares a log and scores a file on the cluster at an address, as if they were large. It notes what ran."""

import json
import os
import sys
from pathlib import Path

import pyarrow as pa
import ray

import autoctr.cluster.mapper as mapper
import autoctr.cluster.spreading as spreading
from autoctr.api.predict import predict_file
from autoctr.api.reading import read_data
from autoctr.cluster.executor import RayExecutor
from autoctr.cluster.session import ray_session
from autoctr.dataset.preparing import prepare
from autoctr.schema import PLAIN
from autoctr.tuning.observer import Observer

address, log, options, model, rows = sys.argv[1:]
spreading.MIN_BYTES = mapper.MIN_TASK_BYTES = 0
pa.set_cpu_count(1)
found, tasks, warnings, driver = {}, set(), [], os.getpid()


class Watched(mapper.RayMapper):
    def runner(self, task, *arguments):
        tasks.add(task.__name__)
        if task.__name__ == "_score":
            found["warnings"] = list(warnings)
            found["doubled"] = list(self.map(dying, 2, range(2), n_bytes=1))
        return super().runner(task, *arguments)


def node_of(shared, item):
    return ray.get_runtime_context().get_node_id()


def dying(factor, item):
    return os._exit(1) if item == 1 and os.getpid() != driver else factor * item


mapper.RayMapper = Watched
reading = read_data(log, json.loads(options), Observer())
with ray_session(address):
    with RayExecutor(address).mapper(reading.source.n_bytes, warnings.append) as on_nodes:
        prepare(reading.source, reading.schema, 0, Path("prepared"), mapper=on_nodes)
        found["n_nodes"] = len(set(on_nodes.map(node_of, None, range(200), n_bytes=1)))
    mapper.n_free_cores = lambda: 2  # Ray is slow to count freed cores.
    predict_file(model, rows, PLAIN, None, [], for_kaggle=False, note=warnings.append, address=address)
Path("found.json").write_text(json.dumps(found | {"tasks": sorted(tasks), "last_warning": warnings[-1]}))
