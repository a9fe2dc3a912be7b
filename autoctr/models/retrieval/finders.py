"""Trained models that list items, and the fusion of their lists."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from autoctr.jit import kernel
from autoctr.models.feed import Feed
from autoctr.models.predictor import Predictor
from autoctr.models.retrieval.retriever import Retriever
from autoctr.models.retrieval.tdm import Tdm
from autoctr.models.retrieval.towers import Sasrec, TwoTowers
from autoctr.models.spec import NetworkSpec
from autoctr.rows import HISTORY, ITEM, SEEN, USER_TRAITS, Ragged, Rows
from autoctr.tasks.retrieval import TOP
from autoctr.tasks.task import Array

RETRIEVERS: dict[str, type[Retriever]] = {"two_towers": TwoTowers, "sasrec": Sasrec, "tdm": Tdm}
FUSED_PLACES = 50
"""An ensemble reads at least this many places of each member's list."""
_RANK_OFFSET = 5
_RECENT_SHARE = 0.1

Found = tuple[Array, Array]
"""Each row's best ids and their scores, [rows, places]. A place that no item fills has the id 0."""


def recent_shares(train: Rows) -> Array:
    """Each id's share of the latest tenth of the events, or of all if they have no time. All break ties."""
    assert train.items is not None
    ids = train.fields[ITEM].ids
    recent = ids[int((1 - _RECENT_SHARE) * len(ids)) :] if train.items.is_timed else ids
    counts = [np.bincount(own, minlength=len(train.items) + 1) for own in (recent, ids)]
    return ((counts[0] + counts[1] / (len(ids) + 1)) / (len(recent) + 1)).astype(np.float32)


def lists_of(rows: Rows, field: int) -> Ragged:
    lists = rows.fields[field].tokens
    assert lists is not None
    return lists


class Finder(Predictor):
    """Where its own items run out, as for a user with no events, the popular ones follow."""

    def __init__(self, shares: Array) -> None:
        self.shares = shares
        self._popular = 1 + np.argsort(-shares[1:], kind="stable")

    @abstractmethod
    def own_top(self, rows: Rows, k: int) -> Found: ...

    def top(self, rows: Rows, k: int) -> Found:
        """An item that is listed only for being popular has no score."""
        ids, scores = self.own_top(rows, k)
        ids[lists_of(rows, HISTORY).lengths == 0] = 0
        scores[ids == 0] = np.nan
        seen = lists_of(rows, SEEN)
        for row in np.flatnonzero(ids[:, -1] == 0):
            own = ids[row, ids[row] > 0]
            taken = np.append(own, seen.values[seen.offsets[row] : seen.offsets[row + 1]])
            popular = self._popular[: k + len(taken)]
            added = popular[~np.isin(popular, taken)][: k - len(own)]
            ids[row, len(own) : len(own) + len(added)] = added
        return ids, scores

    def logits(self, rows: Rows) -> Array:
        return self.top(rows, TOP)[0]

    @property
    def n_fields(self) -> int:
        return USER_TRAITS + 1

    @property
    def n_bytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.to_tensors().values())


class NetworkFinder(Finder, kind="retriever"):
    def __init__(self, network: Retriever) -> None:
        super().__init__(network.recent_shares.numpy())
        self.network = network

    @torch.no_grad()
    def own_top(self, rows: Rows, k: int) -> Found:
        tops = [self.network.top(batch, k) for batch in Feed(rows, self.network.spec).in_order()]
        return torch.cat([own.ids for own in tops]).numpy(), torch.cat([own.scores for own in tops]).numpy()

    def to_tensors(self) -> dict[str, Tensor]:
        return self.network.to_tensors()

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> Self:
        settings = NetworkSpec.model_validate_json(tensors["spec"].numpy().tobytes()).retrieval
        assert settings is not None
        return cls(RETRIEVERS[settings.family].from_tensors(tensors))


def fused(lists: Sequence[Array], weights: Sequence[float], k: int) -> Found:
    """Reciprocal rank fusion (Cormack et al., 2009), which needs no common scale of scores."""
    ids = np.hstack(lists).astype(np.int64)
    votes = np.hstack(
        [
            weight / (_RANK_OFFSET + np.arange(own.shape[1]))
            for own, weight in zip(lists, weights, strict=True)
        ]
    )
    return _fuse(ids, votes.astype(np.float32), k)


@kernel(nogil=True)
def _fuse(ids: Array, votes: Array, k: int) -> Found:
    best = np.zeros((len(ids), k), np.int64)
    scores = np.full((len(ids), k), np.nan, np.float32)
    totals = np.zeros(ids.max() + 1, np.float32)
    for row, own in enumerate(ids):
        for place, item in enumerate(own):
            totals[item] += votes[place]
        totals[0] = 0
        n_taken = 0
        for item in own[np.argsort(-totals[own], kind="mergesort")]:
            if totals[item] > 0 and n_taken < k:
                best[row, n_taken] = item
                scores[row, n_taken] = totals[item]
                n_taken += 1
            totals[item] = 0
    return best, scores
