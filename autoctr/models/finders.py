"""Trained models that list items: networks, item co-occurrence and popularity, and their lists' fusion."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from autoctr.jit import kernel
from autoctr.models.batch import Feed
from autoctr.models.predictor import Predictor, text_in
from autoctr.models.retrievers import TOP, Retriever, Sasrec, Tdm, Top, TwoTowers
from autoctr.models.spec import NetworkSpec
from autoctr.rows import HISTORY, ITEM, SEEN, USER_TRAITS, Ragged, Rows
from autoctr.tasks.task import Array

RETRIEVERS: dict[str, type[Retriever]] = {"two_towers": TwoTowers, "sasrec": Sasrec, "tdm": Tdm}
FUSED_PLACES = 50
"""An ensemble reads at least this many places of each member's list."""
_RANK_OFFSET = 5
_RECENT_SHARE = 0.1
Found = tuple[Array, Array]
"""Each row's best ids and their scores, [rows, places]. A place that no item fills has the id 0."""
_WINDOW = 5
_NEIGHBOURS = 50
_READ_EVENTS = 10
_SCORED_ROWS = 4096


def recent_shares(train: Rows) -> Array:
    """Each id's share of the latest tenth of the events, or of all if they have no time. All break ties."""
    assert train.items is not None
    ids = train.fields[ITEM].ids
    recent = ids[int((1 - _RECENT_SHARE) * len(ids)) :] if train.items.is_timed else ids
    counts = [np.bincount(part, minlength=len(train.items) + 1) for part in (recent, ids)]
    return ((counts[0] + counts[1] / (len(ids) + 1)) / (len(recent) + 1)).astype(np.float32)


def lists_of(rows: Rows, field: int) -> Ragged:
    lists = rows.fields[field].tokens
    assert lists is not None
    return lists


class Finder(Predictor):
    """Where its own items run out, as for a user with no events, the popular ones follow."""

    network: Retriever | None = None

    def __init__(self, shares: Array) -> None:
        self.shares = shares
        self._popular = 1 + np.argsort(-shares[1:], kind="stable")

    @abstractmethod
    def scored_top(self, rows: Rows, k: int) -> Found: ...

    def top(self, rows: Rows, k: int) -> Found:
        """An item that is listed only for being popular has no score."""
        ids, scores = self.scored_top(rows, k)
        ids[lists_of(rows, HISTORY).lengths == 0] = 0
        scores[ids == 0] = np.nan
        seen = lists_of(rows, SEEN)
        for row in np.flatnonzero(ids[:, -1] == 0):
            found = ids[row, ids[row] > 0]
            taken = np.append(found, seen.values[seen.offsets[row] : seen.offsets[row + 1]])
            popular = self._popular[: k + len(taken)]
            added = popular[~np.isin(popular, taken)][: k - len(found)]
            ids[row, len(found) : len(found) + len(added)] = added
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
    network: Retriever

    def __init__(self, network: Retriever) -> None:
        super().__init__(network.recent_shares.numpy())
        self.network = network

    @torch.no_grad()
    def scored_top(self, rows: Rows, k: int) -> Found:
        top = Top.joined([self.network.top(batch, k) for batch in Feed(rows, self.network.spec).in_order()])
        return top.ids.numpy(), top.scores.numpy()

    def to_tensors(self) -> dict[str, Tensor]:
        return self.network.to_tensors()

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> Self:
        settings = NetworkSpec.model_validate_json(text_in(tensors["spec"])).retrieval
        assert settings is not None
        return cls(RETRIEVERS[settings.family].from_tensors(tensors))


def fused(lists: Sequence[Array], weights: Sequence[float], k: int) -> Found:
    """Reciprocal rank fusion (Cormack et al., 2009), which needs no common scale of scores."""
    ids = np.hstack(lists).astype(np.int64)
    places = [np.arange(listed.shape[1]) for listed in lists]
    votes = [weight / (_RANK_OFFSET + place) for place, weight in zip(places, weights, strict=True)]
    return _fuse(ids, np.hstack(votes).astype(np.float32), k)


@kernel(nogil=True)
def _fuse(ids: Array, votes: Array, k: int) -> Found:
    best = np.zeros((len(ids), k), np.int64)
    scores = np.full((len(ids), k), np.nan, np.float32)
    totals = np.zeros(ids.max() + 1, np.float32)
    for row, listed in enumerate(ids):
        for place, item in enumerate(listed):
            totals[item] += votes[place]
        totals[0] = 0
        n_taken = 0
        for item in listed[np.argsort(-totals[listed], kind="mergesort")]:
            if totals[item] > 0 and n_taken < k:
                best[row, n_taken] = item
                scores[row, n_taken] = totals[item]
                n_taken += 1
            totals[item] = 0
    return best, scores


class Neighbours(Finder, kind="neighbours"):
    """Item co-occurrence: the neighbours of a user's latest items. With none, it is recent popularity."""

    def __init__(self, shares: Array, neighbours: Ragged, strengths: Array, decay: float) -> None:
        super().__init__(shares)
        self._neighbours = neighbours
        self._strengths = Ragged(neighbours.offsets, strengths)
        self._decay = decay

    @classmethod
    def popularity(cls, train: Rows) -> Self:
        shares = recent_shares(train)
        none = Ragged.from_lengths(np.zeros(len(shares), np.int64), np.zeros(0, np.int32))
        return cls(shares, none, np.zeros(0, np.float32), 0)

    @classmethod
    def fit(cls, train: Rows, decay: float, damping: float) -> Self:
        """A pair counts less by `decay` for each event between, and by its items' counts to the `damping`."""
        shares = recent_shares(train)
        earlier, weights, rows = _weighed_events(train, _WINDOW, decay)
        ids = train.fields[ITEM].ids
        later = ids[rows].astype(np.int64)
        pairs, places = np.unique(
            np.append(earlier * len(shares) + later, later * len(shares) + earlier), return_inverse=True
        )
        first, second = np.divmod(pairs, len(shares))
        counts = 1.0 + np.bincount(ids, minlength=len(shares))
        strengths = (
            np.bincount(places, np.append(weights, weights / 2)) / (counts[first] * counts[second]) ** damping
        )
        kept = _best_of_each(first, strengths, _NEIGHBOURS)[0]
        neighbours = Ragged.from_lengths(
            np.bincount(first[kept], minlength=len(shares)), second[kept].astype(np.int32)
        )
        return cls(shares, neighbours, strengths[kept].astype(np.float32), decay)

    def scored_top(self, rows: Rows, k: int) -> Found:
        parts = [
            self._top(rows[start : start + _SCORED_ROWS], k) for start in range(0, len(rows), _SCORED_ROWS)
        ]
        return np.concatenate([ids for ids, _ in parts]), np.concatenate([scores for _, scores in parts])

    def _top(self, rows: Rows, k: int) -> Found:
        n_ids = len(self.shares)
        events, weights, owners = _weighed_events(rows, _READ_EVENTS, self._decay)
        found = self._neighbours[events]
        pairs, places = np.unique(
            np.repeat(owners, found.lengths) * n_ids + found.values, return_inverse=True
        )
        totals = np.bincount(places, np.repeat(weights, found.lengths) * self._strengths[events].values)
        seen = lists_of(rows, SEEN)
        is_new = ~np.isin(pairs, np.repeat(np.arange(len(rows)), seen.lengths) * n_ids + seen.values)
        owners, items = np.divmod(pairs[is_new], n_ids)
        kept, ranks = _best_of_each(owners, totals[is_new], k)
        ids, scores = np.zeros((len(rows), k), np.int64), np.zeros((len(rows), k), np.float32)
        ids[owners[kept], ranks] = items[kept]
        scores[owners[kept], ranks] = totals[is_new][kept]
        return ids, scores

    def to_tensors(self) -> dict[str, Tensor]:
        lists = {"offsets": self._neighbours.offsets, "ids": self._neighbours.values}
        numbers = {
            "shares": self.shares,
            "strengths": self._strengths.values,
            "decay": np.array([self._decay]),
        }
        return {name: torch.tensor(array) for name, array in (lists | numbers).items()}

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> Self:
        arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
        neighbours = Ragged(arrays["offsets"], arrays["ids"])
        return cls(arrays["shares"], neighbours, arrays["strengths"], arrays["decay"].item())


def _weighed_events(rows: Rows, n_latest: int, decay: float) -> tuple[Array, Array, Array]:
    """The rows' latest events, end to end: each one's item, its weight and its row."""
    events = lists_of(rows, HISTORY).latest(slice(None), n_latest)
    owners = np.repeat(np.arange(len(rows)), events.lengths)
    ages = events.offsets[1:][owners] - 1 - np.arange(len(owners))
    return events.values.astype(np.int64), float(decay) ** ages, owners


def _best_of_each(owners: Array, scores: Array, k: int) -> tuple[Array, Array]:
    """The places of each owner's `k` best, and their ranks from 0."""
    order = np.lexsort([-scores, owners])
    ranks = np.arange(len(order)) - np.searchsorted(owners[order], owners[order])
    return order[ranks < k], ranks[ranks < k]
