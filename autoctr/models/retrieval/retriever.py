"""The contract of a network that retrieves, and what all of them share: the vectors of items and users."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from autoctr.models.batch import PADDING, Batch
from autoctr.models.block import Dropout
from autoctr.models.embedding import Embedding, Places
from autoctr.models.network import TableNetwork
from autoctr.models.spec import FieldSize, NetworkSpec
from autoctr.rows import HISTORY, ITEM, SEEN, USER_TRAITS

TOP = 10
"""The length of the lists by which a search is scored."""
ITEMS, _USER_TRAITS, _ITEM_TRAITS, NODES = range(4)
"""The sections of the table."""
_CHUNK_ITEMS = 1 << 16
NOTHING = -torch.inf
"""The score of what must not be recommended."""


@dataclass(frozen=True)
class Top:
    """Each row's best items, [rows, places]. A place that no item fills has the id 0."""

    ids: Tensor
    scores: Tensor

    @classmethod
    def of(cls, ids: Tensor, scores: Tensor, k: int) -> "Top":
        """The best `k` of each row's candidates."""
        scores, places = scores.topk(min(k, scores.shape[1]))
        ids = ids.expand(len(scores), -1).gather(1, places).masked_fill(scores == NOTHING, 0)
        filling = (0, k - scores.shape[1])
        return cls(nn.functional.pad(ids, filling), nn.functional.pad(scores, filling, value=NOTHING))

    @classmethod
    def joined(cls, parts: list["Top"], dim: int = 0) -> "Top":
        return cls(torch.cat([top.ids for top in parts], dim), torch.cat([top.scores for top in parts], dim))


class Retriever(TableNetwork):
    """Called on a batch, it gives the ids of each row's top ten, as a `Network` gives logits."""

    traits: Tensor
    shares: Tensor
    """Each item's share of the training events."""
    recent_shares: Tensor
    """The same among the latest events, by which a user with no events is served."""
    _keys: Tensor | None

    def __init__(self, spec: NetworkSpec, n_nodes: int = 1) -> None:
        super().__init__(spec)
        assert spec.retrieval is not None
        self.settings = spec.retrieval
        self.register_buffer("_keys", None, persistent=False)  # A buffer, to leave a GPU with the weights.
        self.n_items = spec.fields[ITEM].ids - 1
        sizes = [self.n_items + 1, spec.fields[USER_TRAITS].tokens, spec.retrieval.n_item_traits + 1, n_nodes]
        self.embedding = Embedding(tuple(FieldSize(ids=size) for size in sizes), spec.embedding_size, 0)
        self.dropout = Dropout(spec.retrieval.dropout)
        self.register_buffer(
            "traits", torch.zeros(self.n_items + 1, spec.retrieval.trait_places, dtype=torch.int32)
        )
        self.register_buffer("shares", torch.zeros(self.n_items + 1))
        self.register_buffer("recent_shares", torch.zeros(self.n_items + 1))

    def loss(self, batch: Batch) -> Tensor:
        """The loss of a mean event."""
        raise NotImplementedError

    def top(self, batch: Batch, k: int) -> Top:
        """Each row's best items, less those that it lists as seen."""
        raise NotImplementedError

    def _all_keys(self) -> Tensor:
        raise NotImplementedError

    @torch.no_grad()
    def all_keys(self) -> Tensor:
        """The vectors of all that a search may score. They are kept until the network trains again."""
        if self._keys is None:
            self._keys = self._all_keys()
        return self._keys

    def train(self, mode: bool = True) -> Self:
        self._keys = None
        return super().train(mode)

    def item_chunks(self) -> tuple[Tensor, ...]:
        return torch.arange(1, self.n_items + 1, device=self.shares.device).split(_CHUNK_ITEMS)

    def forward(self, batch: Batch) -> Tensor:
        has_events = batch.tokens[HISTORY][:, :1] != PADDING
        ids = torch.arange(1, self.n_items + 1, device=has_events.device)
        popular = Top.of(ids, self.recent_shares[None, 1:], TOP)
        return torch.where(has_events, self.top(batch, TOP).ids, popular.ids)

    def items(self, ids: Tensor) -> Tensor:
        """[ids, size + 1]: each item's vector, and then its bias. An item adds the mean of its traits."""
        rows = self.embedding.rows(ids, ITEMS)
        if not self.traits.shape[1]:
            return rows
        traits = self.traits[torch.where(ids > self.n_items, 0, ids)]
        places = Places.of(traits.masked_fill(traits == 0, PADDING))
        return rows + places.mean(self.embedding.rows(places.packed(traits), _ITEM_TRAITS))

    def events(self, batch: Batch) -> tuple[Tensor, Places]:
        """The vectors of all rows' earlier events, end to end, and where each belongs."""
        places = Places.of(batch.tokens[HISTORY])
        return self.items(places.packed(batch.tokens[HISTORY]))[:, :-1], places

    def users(self, batch: Batch) -> Tensor:
        """The mean of each user's traits. A user's id has no vector, so a new user is like any other."""
        places = Places.of(batch.tokens[USER_TRAITS])
        traits = self.embedding.rows(places.packed(batch.tokens[USER_TRAITS]), _USER_TRAITS)
        return places.mean(traits)[:, :-1]


def is_seen(ids: Tensor, batch: Batch) -> Tensor:
    """Whether each of a row's candidates is one that it has seen."""
    seen = batch.tokens[SEEN].long().sort(dim=1).values
    return seen.gather(1, torch.searchsorted(seen, ids).clamp(max=seen.shape[1] - 1)) == ids
