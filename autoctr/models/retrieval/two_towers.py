"""Retrieval by the product of a user's vector and an item's: two towers, and a causal Transformer."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from autoctr.models.batch import HIDDEN, PADDING, Batch
from autoctr.models.retrieval.retriever import NOTHING, Retriever, Top
from autoctr.models.sequences import ENCODERS, TransformerXl
from autoctr.models.spec import NetworkSpec
from autoctr.rows import HISTORY, ITEM, SEEN

_SCORED_ROWS = 256
_LENGTH_GROUPS = (4, 8, 20)
"""Most histories are short, so those of like length pass through the Transformer together."""


class ProductRetriever(Retriever):
    block_items = 1 << 14
    """How many items are scored at a time."""

    def user_vectors(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def queries(self, users: Tensor) -> Tensor:
        """What multiplies `keys` to give the scores."""
        if self.settings.temperature:
            users = functional.normalize(users, dim=1) / self.settings.temperature
        return functional.pad(users, (0, 1), value=1.0)

    def keys(self, ids: Tensor) -> Tensor:
        items = self.items(ids)
        if not self.settings.temperature:
            return items
        return torch.cat([functional.normalize(items[:, :-1], dim=1), items[:, -1:]], dim=1)

    def _all_keys(self) -> Tensor:
        """From id 1 on."""
        return torch.cat(list(map(self.keys, self.item_chunks())))

    def softmax_loss(self, users: Tensor, chosen: Tensor) -> Tensor:
        """Over all items, or over the batch's own and uniform draws, each less the log of its chance.

        Without that correction (Yi et al., 2019), a model would learn the lift over popularity.
        """
        n_drawn = self.settings.negatives
        queries = self.queries(users)
        if not 0 < n_drawn < self.n_items:
            ids = torch.arange(1, self.n_items + 1, device=chosen.device)
            return functional.cross_entropy(queries @ self.keys(ids).T, chosen - 1)
        drawn = torch.randint(1, self.n_items + 1, (n_drawn,), device=chosen.device)
        ids, places = torch.cat([chosen, drawn]).unique(return_inverse=True)
        # Each item is a candidate once, so what counts is its chance of being there at all.
        chances = -torch.expm1(-len(chosen) * self.shares[ids] - n_drawn / self.n_items)
        keys = self.keys(ids) - functional.pad(chances.log().unsqueeze(1), (queries.shape[1] - 1, 0))
        return functional.cross_entropy(queries @ keys.T, places[: len(chosen)])

    def top(self, batch: Batch, k: int) -> Top:
        queries = self.queries(self.user_vectors(batch)).split(_SCORED_ROWS)
        seen = batch.tokens[SEEN].split(_SCORED_ROWS)
        return Top.joined([self._exact(*part, k) for part in zip(queries, seen, strict=True)])

    def _exact(self, queries: Tensor, seen: Tensor, k: int) -> Top:
        """Scores all items a block at a time, and keeps the best of each block."""
        rows, places = (seen > 0).nonzero().T
        seen = seen[rows, places].long() - 1
        best = []
        for number, keys in enumerate(self.all_keys().split(self.block_items)):
            first = number * self.block_items
            scores = queries @ keys.T
            is_here = (first <= seen) & (seen < first + len(keys))
            scores[rows[is_here], seen[is_here] - first] = NOTHING
            best.append(Top.of(first + 1 + torch.arange(len(keys), device=keys.device), scores, k))
        candidates = Top.joined(best, dim=1)
        return Top.of(candidates.ids, candidates.scores, k)


class TwoTowers(ProductRetriever):
    """A history encoder reads the events. It sees no candidate, so the user's traits ask in its place."""

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__(spec)
        assert spec.history is not None
        size = spec.embedding_size
        self.encoder = ENCODERS[spec.history.encoder](spec.history.replace(auxiliary=0), size)
        self.query = nn.Parameter(torch.zeros(size))
        self.norm = nn.LayerNorm(size, eps=1e-8)
        self.layers = nn.Sequential(nn.Linear(size, 2 * size), nn.ReLU(), nn.Linear(2 * size, size))

    def user_vectors(self, batch: Batch) -> Tensor:
        events, places = self.events(batch)
        users = self.users(batch)
        interests = self.norm(self.encoder(self.dropout(events), places, users + self.query)[0] + users)
        return interests + self.dropout(self.layers(interests))

    def loss(self, batch: Batch) -> Tensor:
        return self.softmax_loss(self.user_vectors(batch), batch.ids[:, ITEM].long() % HIDDEN)


class Sasrec(ProductRetriever):
    """Each event's state predicts the next event (Kang and McAuley, 2018), so a row trains its past too."""

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__(spec)
        history = spec.history
        assert history is not None
        size = spec.embedding_size
        self.norm_before = nn.LayerNorm(size, eps=1e-8)
        self.layers = TransformerXl(
            size, math.gcd(history.heads, size), history.depth, history.length, 0, 1, self.settings.dropout
        )
        self.norm_after = nn.LayerNorm(size)

    def states(self, batch: Batch) -> Tensor:
        """[rows, places, size]"""
        events, places = self.events(batch)
        events = self.dropout(self.norm_before(events + self.users(batch)[places.rows]))
        padded = places.padded(events)
        lengths = places.mask.sum(dim=1)
        groups = torch.bucketize(lengths, torch.tensor(_LENGTH_GROUPS, device=lengths.device))
        states = torch.zeros_like(padded)
        for group in groups.unique():
            rows = (groups == group).nonzero()[:, 0]
            length = max(1, int(lengths[rows].max()))
            states[rows, :length] = self.layers(padded[:, :length][rows]).to(states.dtype)
        return states

    def user_vectors(self, batch: Batch) -> Tensor:
        lengths = (batch.tokens[HISTORY] != PADDING).sum(dim=1)
        return self.norm_after(self.states(batch)[torch.arange(len(batch)), (lengths - 1).clamp(min=0)])

    def loss(self, batch: Batch) -> Tensor:
        history = batch.tokens[HISTORY]
        is_event = history != PADDING
        following = functional.pad(history[:, 1:], (0, 1), value=PADDING)
        following = torch.where(following == PADDING, batch.ids[:, ITEM, None], following)
        users = self.norm_after(self.states(batch)[is_event])
        return self.softmax_loss(users, following[is_event].long() % HIDDEN)
