"""TDM (Zhu et al., 2018): one network scores a tree's nodes for a user, and a beam descends it."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from autoctr.jit import kernel
from autoctr.models.batch import HIDDEN, Batch
from autoctr.models.retrieval.retriever import NODES, NOTHING, Retriever, Top, is_seen
from autoctr.models.sequences import MASKED
from autoctr.models.spec import NetworkSpec
from autoctr.rows import ITEM
from autoctr.tasks.task import Array

_FIRST_LEVEL = 7
"""A beam would keep every node above this level, so those are never scored."""
_HIDDEN_UNITS = 8
_LEAF_DRAWS = 16
_SCORED_PAIRS = 1 << 15
_CHUNK_NODES = 1 << 16
History = tuple[Tensor, Tensor]
"""The events' mean and then each from the latest back, [rows, places, size]; and their recency."""
_ROUNDS = 6


class Tdm(Retriever):
    """Node `n` has the children `2n` and `2n + 1`, and the root is 1. A leaf has its item's own vector."""

    leaves: Tensor
    """Each item's leaf."""
    leaf_items: Tensor
    """Each leaf's item, from the first leaf on, or 0 where it has none."""

    def __init__(self, spec: NetworkSpec) -> None:
        assert spec.history is not None
        depth = depth_for(spec.fields[ITEM].ids - 1)
        super().__init__(spec, n_nodes=2**depth)
        size = spec.embedding_size
        self.depth = depth
        self._levels = range(min(_FIRST_LEVEL, depth), depth + 1)
        self.by_age = nn.Parameter(-torch.arange(1.0, spec.history.length + 1).log())
        self.event_layer = nn.Linear(size, size, bias=False)
        nn.init.zeros_(self.event_layer.weight)
        self.sharpness = nn.Parameter(torch.tensor(0.3))
        self.scorer = nn.Parameter(0.1 * torch.randn(_HIDDEN_UNITS, spec.history.length + 1))
        self.head = nn.Parameter(torch.zeros(1, _HIDDEN_UNITS))
        self.register_buffer("leaves", torch.zeros(self.n_items + 1, dtype=torch.long))
        self.register_buffer("leaf_items", torch.zeros(2**depth, dtype=torch.long))

    @torch.no_grad()
    def item_vectors(self) -> Tensor:
        return torch.cat([self.items(part)[:, :-1] for part in self.item_chunks()])

    @torch.no_grad()
    def plant(self, vectors: Tensor, seed: int) -> None:
        """Cluster the items by these vectors. Each inner node starts again from the mean of its leaves."""
        places = torch.from_numpy(clustered_leaves(vectors.cpu().numpy(), seed))
        self.leaves[1:] = 2**self.depth + places
        self.leaf_items.zero_()
        self.leaf_items[places] = torch.arange(1, self.n_items + 1)
        nodes = self.embedding.table.data[int(self.embedding.offsets[NODES]) :]
        weights = self.shares[1:, None] + 0.1 / self.n_items
        sums = torch.zeros(2**self.depth, nodes.shape[1])
        sums[places] = weights * functional.pad(self.item_vectors(), (0, 1), value=1.0)
        for level in reversed(range(self.depth)):
            sums = sums[0::2] + sums[1::2]
            nodes[2**level : 2 ** (level + 1), :-1] = sums[:, :-1] / sums[:, -1:]
        nodes[:, -1] = 0

    def loss(self, batch: Batch) -> Tensor:
        """On each level, the chosen item's ancestor competes in a softmax with nodes drawn there."""
        history = self._history(batch)
        leaves = self.leaves[batch.ids[:, ITEM].long() % HIDDEN]
        n_inner = self.settings.level_negatives
        losses = []
        for level in self._levels:
            chosen = leaves >> (self.depth - level)
            if level == self.depth:
                drawn = torch.randint(1, self.n_items + 1, (_LEAF_DRAWS * n_inner,), device=chosen.device)
                others = self.leaves[drawn]
            else:
                others = torch.randint(2**level, 2 ** (level + 1), (n_inner,), device=chosen.device)
            chosen_scores = self._scores(history, self._nodes(chosen, level).unsqueeze(1))
            scores = self._scores(history, self._nodes(others, level).unsqueeze(0))
            scores = scores.masked_fill(others == chosen.unsqueeze(1), MASKED)
            scores = torch.cat([chosen_scores, scores], dim=1)
            losses.append(-scores.log_softmax(dim=1)[:, 0].mean())
        return (torch.stack(losses).mean() + losses[-1]) / 2  # The leaves decide the order.

    def top(self, batch: Batch, k: int, beam: int | None = None) -> Top:
        """A beam as wide as the tree scores every leaf."""
        beam = min(max(beam or self.settings.beam, k), 2**self.depth)
        n_rows = max(1, _SCORED_PAIRS // (2 * beam))
        starts = range(0, len(batch), n_rows)
        return Top.joined([self._descend(batch[start : start + n_rows], k, beam) for start in starts])

    def _descend(self, batch: Batch, k: int, beam: int) -> Top:
        history = self._history(batch)
        first = min(self.depth, max(self._levels[0], beam.bit_length()))
        nodes = torch.arange(2**first, 2 ** (first + 1), device=self.leaves.device).unsqueeze(0)
        keys = self.all_keys()
        for _ in range(first, self.depth):
            scores = self._scores(history, functional.embedding(nodes, keys))
            kept = nodes.expand_as(scores).gather(1, scores.topk(beam, sorted=False).indices)
            nodes = torch.cat([2 * kept, 2 * kept + 1], dim=1)
        scores = self._scores(history, functional.embedding(nodes, keys))
        ids = self.leaf_items[nodes - 2**self.depth].expand_as(scores).contiguous()
        return Top.of(ids, scores.masked_fill((ids == 0) | is_seen(ids, batch), NOTHING), k)

    def _all_keys(self) -> Tensor:
        """A row for each node's number."""
        nodes = torch.arange(2**self.depth, device=self.leaves.device)
        leaves = [self._nodes(part, self.depth) for part in (2**self.depth + nodes).split(_CHUNK_NODES)]
        return torch.cat([self._nodes(nodes, 0), *leaves])

    def _nodes(self, nodes: Tensor, level: int) -> Tensor:
        if level == self.depth:
            rows = self.items(self.leaf_items[nodes - 2**level])
        else:
            rows = self.embedding.rows(nodes, NODES)
        vectors = functional.normalize(rows[:, :-1], dim=1) / (self.settings.temperature or 0.1)
        return torch.cat([vectors, rows[:, -1:]], dim=1)

    def _history(self, batch: Batch) -> History:
        events, places = self.events(batch)
        events = self.dropout(functional.normalize(events + self.users(batch)[places.rows], dim=1))
        ages = places.packed(places.mask.sum(dim=1, keepdim=True) - places.mask.long().cumsum(dim=1))
        by_age = events.new_zeros(len(batch), len(self.by_age), events.shape[1])
        by_age[places.rows, ages] = (events + self.event_layer(events)).to(events.dtype)
        # A history fills its first places both by age and in order, so one mask serves.
        recency = self.by_age.masked_fill(~places.mask, MASKED).unsqueeze(2)
        whole = functional.normalize((recency.softmax(dim=1) * by_age).sum(dim=1, keepdim=True), dim=2)
        return torch.cat([whole, by_age], dim=1), functional.pad(recency, (0, 0, 1, 0))

    def _scores(self, history: History, nodes: Tensor) -> Tensor:
        """As in DIN, each node weighs the events for itself, and a small net reads its likeness to each.

        `nodes` is [rows or 1, nodes, size + 1], and the scores are [rows, nodes].
        """
        events, recency = history
        likeness = events @ nodes[:, :, :-1].transpose(1, 2)
        attention = (self.sharpness * likeness + recency).softmax(dim=1)
        hidden = (self.scorer @ likeness).relu()
        return (attention * likeness).sum(dim=1) + (self.head @ hidden).squeeze(1) + nodes[:, :, -1]


def depth_for(n_items: int) -> int:
    return max(1, (n_items - 1).bit_length())


def clustered_leaves(vectors: Array, seed: int) -> Array:
    """Each item's leaf, from 0 to `2 ** depth`, by halving with 2-means again and again."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12
    order = np.random.default_rng(seed).permutation(len(vectors))
    return _halved((vectors / lengths).astype(np.float32), order, depth_for(len(vectors)))


@kernel(nogil=True, fastmath=True)
def _halved(vectors: Array, order: Array, depth: int) -> Array:
    leaves = np.zeros(len(order), np.int64)
    spans = [(0, len(order), 0)]
    while spans:
        start, end, level = spans.pop()
        if level == depth or start == end:
            continue
        half = (end - start + 1) // 2
        members = order[start:end]
        if len(members) > 2:
            _sort_by_side(vectors, members, half)
        for place, item in enumerate(members):
            leaves[item] = 2 * leaves[item] + (place >= half)
        spans.append((start, start + half, level + 1))
        spans.append((start + half, end, level + 1))
    return leaves


@kernel(nogil=True, fastmath=True)
def _sort_by_side(vectors: Array, members: Array, half: int) -> None:
    """Sorted by how much nearer they are to one centre, and cut at the median, the halves stay even."""
    direction = vectors[members[-1]] - vectors[members[0]]
    sides = np.empty(len(members), np.float32)
    for _ in range(_ROUNDS):
        for place, item in enumerate(members):
            side = np.float32(0)
            for column in range(len(direction)):
                side += vectors[item, column] * direction[column]
            sides[place] = side
        members[:] = members[np.argsort(sides, kind="mergesort")]
        direction[:] = 0
        for place, item in enumerate(members):
            share = -1 / half if place < half else 1 / (len(members) - half)
            for column in range(len(direction)):
                direction[column] += share * vectors[item, column]
