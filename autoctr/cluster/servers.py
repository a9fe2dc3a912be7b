"""Parameter servers and their clock as Ray actors. Each belongs to a worker, and ends with it."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray
import torch

from autoctr.cluster.resources import on_this_node
from autoctr.training.modes.servers import Clock, Server
from autoctr.training.team import Team


class _ServerActor(Server):
    def __init__(self) -> None:
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)


class RayServers:
    def __init__(self, actors: dict[int | None, Any]) -> None:
        self._actors = actors

    def call(self, server: int | None, method: str, *arguments: object) -> object:
        return getattr(self._actors[server], method).remote(*arguments)

    def results(self, futures: list[Any]) -> list[Any]:
        return ray.get(futures)


@contextmanager
def servers_of(team: Team) -> Iterator[RayServers]:
    """A server shares its worker's node and reservation.

    A dead one is not restarted, since a repeated push would count twice. Its workers fail instead, and all
    start again from one checkpoint.
    """
    prefix = team.broadcast_from_first(uuid.uuid4().hex)
    kinds: dict[int | None, type] = {team.rank: _ServerActor} | ({None: Clock} if team.rank == 0 else {})
    actors: list[Any] = [
        ray.remote(kind)
        .options(name=f"{prefix}-{number}", num_cpus=0, scheduling_strategy=on_this_node())
        .remote()
        for number, kind in kinds.items()
    ]
    team.wait_for_all()
    try:
        yield RayServers(
            {number: ray.get_actor(f"{prefix}-{number}") for number in (None, *range(team.size))}
        )
    finally:
        for actor in actors:
            ray.kill(actor)
