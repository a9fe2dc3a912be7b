"""A table that is dealt out among workers: row `n` is on worker `n % W`, at the place `n // W`.

Ids fall by count, so this spreads the busy rows evenly.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from autoctr.models.batch import SCORING_ROWS, Feed
from autoctr.models.embedding import Embedding
from autoctr.models.network import TableNetwork, score
from autoctr.training.optimisers import total_norm
from autoctr.training.stepper import Lookups, StepContext, Stepper
from autoctr.training.table_optimisers import merge_rows_with_torch

_BLOCK_ROWS = 1 << 16


@dataclass(frozen=True)
class Shard:
    """One worker's rows. If its `number` is `count` or more, it has none."""

    number: int = 0
    count: int = 1

    def of(self, first: int, end: int) -> Tensor:
        """Its rows within a range."""
        rows = torch.arange(first, end)
        return rows[rows % self.count == self.number]

    def size(self, n_rows: int) -> int:
        return len(range(self.number, n_rows, self.count)) if self.number < self.count else 0

    def fill(self, embedding: Embedding, seed: int) -> None:
        """Give the embedding these rows. They are drawn by blocks, so that a row is the same in any shard."""
        table = torch.empty(self.size(embedding.n_rows), len(embedding.spreads))
        for first in range(0, embedding.n_rows, _BLOCK_ROWS):
            rows = self.of(first, min(first + _BLOCK_ROWS, embedding.n_rows))
            if len(rows):
                random = torch.Generator().manual_seed(hash((seed, first)) % 2**63)
                block = torch.randn(_BLOCK_ROWS, table.shape[1], generator=random)
                table[rows // self.count] = embedding.spreads * block[rows - first]
        embedding.table = nn.Parameter(table)

    def copy(self, target: Tensor, source: Tensor, held_by: "Shard") -> None:
        """Copy the rows that both shards have. Each tensor has its shard's rows on its first axis."""
        for first in range(0, len(source), _BLOCK_ROWS):
            places = torch.arange(first, min(first + _BLOCK_ROWS, len(source)))
            rows = places * held_by.count + held_by.number
            is_shared = rows % self.count == self.number
            target[rows[is_shared] // self.count] = source[places[is_shared]].to(target.device)


class ShardedStepper(Stepper):
    """A lookup asks each row's owner for it, and the gradients go back the same way."""

    def __init__(self, network: TableNetwork, shard: Shard, context: StepContext) -> None:
        super().__init__(network, context)
        self._shard = shard
        self._lookups = Lookups()
        network.embedding.lookup = self._lookup

    def score(self, feed: Feed) -> Tensor:
        """Every worker must answer every lookup, so one with fewer batches scores a row again."""
        n_batches = math.ceil(len(feed) / SCORING_ROWS)
        n_most = int(self._team.gather(torch.tensor([n_batches])).max())
        logits = score(self._network, feed)
        with torch.no_grad():
            for _ in range(n_most - n_batches):
                self._network(feed.take(slice(1)))
        return logits

    def whole_network(self) -> TableNetwork:
        embedding = self._network.embedding
        if embedding.lookup is not None:
            is_first = self._team.rank == 0
            whole = torch.empty(embedding.n_rows if is_first else 0, self._table.shape[1])
            for first in range(0, embedding.n_rows, _BLOCK_ROWS):
                rows = torch.arange(first, min(first + _BLOCK_ROWS, embedding.n_rows) if is_first else first)
                whole[rows] = self._from_owners(rows.to(self._table.device)).cpu()
            embedding.table = nn.Parameter(whole)
            embedding.lookup = None
        return self._network

    def _lookup(self, rows: Tensor) -> Tensor:
        distinct, places = rows.unique(return_inverse=True)
        return functional.embedding(places, self._lookups.note(distinct, self._fetched(distinct)))

    def _fetched(self, rows: Tensor) -> Tensor:
        return self._from_owners(rows)

    def _from_owners(self, rows: Tensor) -> Tensor:
        order, n_sent, n_received = self._route(rows)
        asked = self._team.exchange(rows[order], n_sent, n_received)
        found = self._team.exchange(self._table.data[asked // self._shard.count], n_received, n_sent)
        return torch.empty_like(found).index_copy_(0, order, found)

    def _route(self, rows: Tensor) -> tuple[Tensor, list[int], list[int]]:
        """The order that sorts rows by owner, how many go to each worker, and how many come from each."""
        owners = rows % self._shard.count
        n_sent = torch.bincount(owners, minlength=self._team.size)
        ones = [1] * self._team.size
        return owners.argsort(stable=True), n_sent.tolist(), self._team.exchange(n_sent, ones, ones).tolist()

    def _row_gradients(self) -> tuple[Tensor, Tensor]:
        return self._lookups.gradients()

    def _merged(self, rows: Tensor, gradients: Tensor) -> tuple[Tensor, Tensor]:
        return merge_rows_with_torch(rows, gradients)  # The kernel would need a slot for every row.

    def _exchanged(self, rows: Tensor, gradients: Tensor) -> tuple[Tensor, Tensor]:
        order, n_sent, n_received = self._route(rows)
        rows = self._team.exchange(rows[order], n_sent, n_received)
        gradients = self._team.exchange(gradients[order], n_sent, n_received)
        return super()._merged(rows // self._shard.count, gradients)

    def _norm(self, gradients: list[Tensor], row_gradients: Tensor) -> Tensor:
        dense = total_norm(gradients)
        return (dense.square() + self._team.sum(row_gradients.square().sum())).sqrt()
