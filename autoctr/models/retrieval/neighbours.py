"""The baselines of retrieval: item co-occurrence, and recent popularity."""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from autoctr.models.retrieval.finders import Finder, Found, lists_of, recent_shares
from autoctr.rows import HISTORY, ITEM, SEEN, Ragged, Rows
from autoctr.tasks.task import Array

_WINDOW = 5
_NEIGHBOURS = 50
_READ_EVENTS = 10
_SCORED_ROWS = 4096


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

    def own_top(self, rows: Rows, k: int) -> Found:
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
        own = {name: tensor.numpy() for name, tensor in tensors.items()}
        return cls(own["shares"], Ragged(own["offsets"], own["ids"]), own["strengths"], own["decay"].item())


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
