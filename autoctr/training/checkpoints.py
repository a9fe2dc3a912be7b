"""A run's checkpoint: one file or, where the table is divided, one for each shard."""

import io
from typing import Any

import torch
from torch import Tensor

from autoctr.training.modes.sharded import Shard
from autoctr.training.run import Files
from autoctr.training.team import Team

State = dict[str, Any]
_MAIN = "checkpoint.pt"
_TABLE = "embedding.table"


class Checkpoints:
    """The first worker's file is written last and names the others, so a kill leaves the old set whole."""

    def __init__(self, files: Files, team: Team, shard: Shard, by_row: list[str]) -> None:
        """`by_row` names the optimiser's tensors that have an entry for each row of the table."""
        self._names = {"network": [_TABLE], "best": [_TABLE], "optimiser": by_row}
        self._files = files
        self._team = team
        self._shard = shard
        self._folder = ""

    def save(self, state: State) -> None:
        """All workers call this."""
        earlier = self._folder
        if self._shard.count > 1:
            self._folder = "shards-b" if earlier == "shards-a" else "shards-a"
            if self._shard.number > 0:
                self._write(f"{self._folder}/{self._shard.number}.pt", state)
            self._team.wait_for_all()
        if self._team.rank == 0:
            self._write(_MAIN, state | {"shards": (self._folder, self._shard.count)})
            if earlier:
                self._files.delete(earlier)
        if self._shard.count > 1:
            self._team.wait_for_all()

    def load(self, n_shard_rows: int) -> State | None:
        """The state with this worker's rows, however the table was divided when it was saved."""
        state = self._read(_MAIN)
        if state is None:
            return None
        self._folder, count = state.get("shards", ("", 1))
        if (count, self._shard) == (1, Shard()):
            return state
        tensors = {
            place: tensor.new_empty(n_shard_rows, *tensor.shape[1:])
            for place, tensor in self._by_row(state).items()
        }
        for number in range(count):
            other = self._read(f"{self._folder}/{number}.pt") if number else state
            if other is None:  # It was damaged, and the run starts again.
                return None
            for place, tensor in self._by_row(other).items():
                self._shard.copy(tensors[place], tensor, Shard(number, count))
        for (group, name), tensor in tensors.items():
            state[group][name] = tensor.transpose(0, 1) if _has_rows_second(state, name) else tensor
        return state

    def _write(self, name: str, state: State) -> None:
        buffer = io.BytesIO()
        torch.save(state, buffer)
        self._files.write(name, buffer.getvalue())

    def _read(self, name: str) -> State | None:
        content = self._files.read(name)
        return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True) if content else None

    def _by_row(self, state: State) -> dict[tuple[str, str], Tensor]:
        """The tensors that have an entry for each row of the table, with the rows on their first axis."""
        return {
            (group, name): tensor.transpose(0, 1) if _has_rows_second(state, name) else tensor
            for group, names in self._names.items()
            for name in names
            if (tensor := state[group].get(name)) is not None
        }


def _has_rows_second(state: State, name: str) -> bool:
    """Under `l2` the table's moments are stacked as those of a dense weight are."""
    return name == "table.moments" and "table.decay_due" not in state["optimiser"]
