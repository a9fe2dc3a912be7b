"""Parameter servers: each holds a shard of the table and some dense weights, with their optimiser.

Workers take whole batches and never wait for each other's gradients. This module has both sides, and
`autoctr.cluster` puts the servers and the clock in Ray actors.
"""

import asyncio
from typing import Any

import torch
from torch import Tensor

from autoctr.models.batch import Batch
from autoctr.models.network import TableNetwork
from autoctr.tasks.task import Array
from autoctr.training.modes.sharded import Shard, ShardedStepper
from autoctr.training.optimisers import decay_matrices, optimiser_named, total_norm
from autoctr.training.recipe import Recipe
from autoctr.training.run import Servers
from autoctr.training.stepper import StepContext
from autoctr.training.table_optimisers import table_optimiser

_STEPS_BETWEEN_TALKS = 512


class Server:
    """It runs one call at a time, and so needs no lock."""

    def load(
        self, recipe: Recipe, table: Array, dense: list[Array], state: dict[str, Array], moments: list[Array]
    ) -> None:
        self._table = torch.tensor(table)
        self._dense = list(map(torch.tensor, dense))
        self._moments = list(map(torch.tensor, moments))
        self._weight_decay = recipe.weight_decay
        self._rule = optimiser_named(recipe.optimiser, recipe.l1)
        self._optimiser = table_optimiser(self._table, self._rule, recipe)
        for name, tensor in self._optimiser.state.items():
            tensor.copy_(torch.tensor(state[name]))

    def pull(self, places: Array) -> Array:
        return self._table.numpy()[places]

    def push(
        self,
        places: Array,
        row_gradients: Array,
        gradients: list[Array],
        rate: float,
        step: int,
        n_ahead: int,
    ) -> list[Array]:
        """Returns the dense weights as they will likely be `n_ahead` steps on, when the next gradient comes.

        Momentum makes the coming steps much like this one.
        """
        self._optimiser.step(torch.tensor(places), torch.tensor(row_gradients), rate, step)
        before = [weight.clone() for weight in self._dense]
        if self._dense:
            decay_matrices(self._dense, self._weight_decay, rate)
            self._rule.step(self._dense, list(map(torch.tensor, gradients)), self._moments, rate, step)
        return _arrays([old.lerp_(new, 1 + n_ahead) for old, new in zip(before, self._dense, strict=True)])

    def dense(self) -> list[Array]:
        return _arrays(self._dense)

    def table(self) -> Array:
        self._optimiser.settle(slice(None))
        return self._table.numpy()

    def moments(self) -> list[Array]:
        return _arrays(self._moments)

    def table_state(self) -> dict[str, Array]:
        return {name: tensor.numpy() for name, tensor in self._optimiser.state.items()}


class Clock:
    """Hands out steps, and holds back a worker that is far ahead. To wait in a server would block it."""

    def __init__(self) -> None:
        self._changed = asyncio.Condition()

    async def start(self, n_workers: int) -> None:
        self._last_step = 0
        self._n_done = [0] * n_workers
        self._longest_lead = 0

    async def claim(self, earliest: int) -> int:
        self._last_step = max(self._last_step + 1, earliest)
        return self._last_step

    async def wait(self, rank: int, max_lead: int) -> None:
        async with self._changed:
            await self._changed.wait_for(lambda: self._n_done[rank] - min(self._n_done) < max_lead)

    async def done(self, rank: int) -> None:
        async with self._changed:
            self._n_done[rank] += 1
            self._longest_lead = max(self._longest_lead, self._n_done[rank] - min(self._n_done))
            self._changed.notify_all()

    async def longest_lead(self) -> int:
        return self._longest_lead


class ServerStepper(ShardedStepper):
    """Under `async`, whichever worker is free takes the next step. Under `half-async`, they take turns.

    At a validation or a checkpoint, each worker copies its own server's shard, and is then a sharded one.
    """

    def __init__(self, network: TableNetwork, shard: Shard, servers: Servers, context: StepContext) -> None:
        super().__init__(network, shard, context)
        self._servers = servers
        self._all = range(shard.count)
        self._claimed = 0
        self._pushes: list[object] = []

    @property
    def steps_between_talks(self) -> int:
        return _STEPS_BETWEEN_TALKS

    def begin(self) -> None:
        rank = self._team.rank
        state = {name: tensor.cpu().numpy() for name, tensor in self._table_optimiser.state.items()}
        dense = _arrays(self._dense[rank :: self._shard.count])
        moments = _arrays(self._moments[rank :: self._shard.count])
        calls = [
            self._servers.call(rank, "load", self._recipe, *_arrays([self._table]), dense, state, moments)
        ]
        if rank == 0:
            calls.append(self._servers.call(None, "start", self._team.size))
        self._servers.results(calls)
        self._team.wait_for_all()

    def step(self, batch: Batch, rate: float, step: int) -> Tensor:
        if not self._takes(step):
            return self._table.new_zeros(())
        self._await_pushes()
        loss, rows, row_gradients = self._backward(batch, len(batch), self._n_parts(batch))
        gradients = self._weights.gradients()
        rows, row_gradients = self._merged(rows, row_gradients)
        self._clip(gradients, row_gradients)
        for server in self._all:
            is_its = rows % len(self._all) == server
            sparse = _arrays([rows[is_its] // len(self._all), row_gradients[is_its]])
            dense = _arrays(gradients[server :: len(self._all)])
            n_ahead = self._team.size - 1
            self._pushes.append(self._servers.call(server, "push", *sparse, dense, rate, step, n_ahead))
        if self._runtime.strategy == "half-async":
            self._await_pushes()
            self._servers.call(None, "done", self._team.rank)
        return loss

    def settle(self, step: int) -> None:
        self._await_pushes()
        self._team.wait_for_all()
        self._copy(self._dense, self._from_all("dense"))
        self._table.data.copy_(torch.tensor(self._ask(self._team.rank, "table")))
        self._team.wait_for_all()  # Or a quick worker's next push would reach a slow one's copy.

    def pause(self, step: int) -> None:
        self.settle(step)
        self._copy(self._moments, self._from_all("moments"))
        for name, array in self._ask(self._team.rank, "table_state").items():
            self._table_optimiser.state[name].copy_(torch.tensor(array))
        self._team.wait_for_all()

    def _takes(self, step: int) -> bool:
        if self._runtime.strategy == "async":
            if self._claimed < step:
                self._claimed = self._ask(None, "claim", step)
            return self._claimed == step
        is_own_turn = step % self._team.size == self._team.rank
        if is_own_turn:
            self._ask(None, "wait", self._team.rank, self._runtime.max_lead)
        return is_own_turn

    def _fetched(self, rows: Tensor) -> Tensor:
        if not self._network.training:
            return self._from_owners(rows)
        masks = [rows % len(self._all) == server for server in self._all]
        places = _arrays([rows[mask] // len(self._all) for mask in masks])
        pulls = [self._servers.call(server, "pull", places[server]) for server in self._all]
        found = self._table.new_empty(len(rows), self._table.shape[1])
        for mask, array in zip(masks, self._servers.results(pulls), strict=True):
            found[mask] = torch.tensor(array, device=found.device)
        return found

    def _norm(self, gradients: list[Tensor], row_gradients: Tensor) -> Tensor:
        return total_norm([*gradients, row_gradients])

    def _await_pushes(self) -> None:
        pushes, self._pushes = self._pushes, []
        self._copy(self._dense, self._servers.results(pushes))

    def _copy(self, tensors: list[Any], by_server: list[list[Array]]) -> None:
        for server, arrays in enumerate(by_server):
            for tensor, array in zip(tensors[server :: len(self._all)], arrays, strict=True):
                tensor.data.copy_(torch.tensor(array))

    def _ask(self, server: int | None, method: str, *arguments: object) -> Any:
        return self._servers.results([self._servers.call(server, method, *arguments)])[0]

    def _from_all(self, method: str) -> list[Any]:
        return self._servers.results([self._servers.call(server, method) for server in self._all])


def _arrays(tensors: list[Any]) -> list[Array]:
    """Ray sends arrays with no copy, and tensors by a slow pickle."""
    return [tensor.detach().cpu().numpy() for tensor in tensors]
