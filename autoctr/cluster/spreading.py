"""Chooses where a pass over some files runs. Ray takes seconds to import, so small files never load it."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pyarrow as pa

from autoctr.mapper import IN_PROCESS, Mapper

MIN_BYTES = 64 << 20
"""One machine is done with smaller files before a cluster's workers have started."""


@contextmanager
def mapper_for(n_bytes: int, address: str | None, warn: Callable[[str], None]) -> Iterator[Mapper]:
    """That of the cluster, if one is given and has more free cores than this machine has in all."""
    is_joined = (ray := sys.modules.get("ray")) is not None and ray.is_initialized()
    if n_bytes < MIN_BYTES or not (is_joined or address not in (None, "", "local")):
        yield IN_PROCESS
        return
    from autoctr.cluster.mapper import RayMapper, n_free_cores
    from autoctr.cluster.resources import announcing_search
    from autoctr.cluster.session import ray_session

    with ray_session(address):
        if n_free_cores() <= pa.cpu_count():
            yield IN_PROCESS
            return
        with announcing_search():  # Or other searches' trials would take every core that comes free.
            yield RayMapper(warn)
