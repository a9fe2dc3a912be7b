"""Ways to propose the crosses that are scored next."""

from abc import ABC, abstractmethod
from collections.abc import Container, Sequence
from itertools import combinations

import numpy as np

from autoctr.rows import FieldTuple
from autoctr.tuning.record.findings import FoundTuple

PROPOSERS: dict[str, type["Proposer"]] = {}


class Proposer(ABC):
    """A cross is a sorted tuple of field numbers, so that its order of building does not matter."""

    def __init_subclass__(cls, method: str) -> None:
        """Register the proposer under the `method` by which a space names it."""
        PROPOSERS[method] = cls

    def __init__(self, n_fields: int, max_fields: int, seed: int) -> None:
        self.n_fields = n_fields
        self.max_fields = min(max_fields, n_fields)
        self.random = np.random.default_rng(seed)

    @abstractmethod
    def propose(self, n: int, chosen: Sequence[FieldTuple], known: Container[FieldTuple]) -> list[FieldTuple]:
        """Return up to `n` distinct crosses that are not `known`, to go with those already `chosen`."""

    def learn(self, savings: Sequence[float]) -> None:  # noqa: B027
        """Learn from what each of the last proposals saves."""

    def warm_start(self, candidates: Sequence[FoundTuple]) -> None:  # noqa: B027
        """Start from what AutoFIS found, before the first proposal."""


class RandomProposer(Proposer, method="random"):
    def propose(self, n: int, chosen: Sequence[FieldTuple], known: Container[FieldTuple]) -> list[FieldTuple]:
        proposals: dict[FieldTuple, None] = {}
        for _ in range(20 * n):
            size = self.random.integers(2, self.max_fields + 1)
            cross = tuple(sorted(self.random.choice(self.n_fields, size, replace=False).tolist()))
            if cross not in known:
                proposals[cross] = None
            if len(proposals) == n:
                break
        return list(proposals)


class GreedyProposer(Proposer, method="greedy"):
    """AutoCross: join any two members of the set, which starts as the fields alone."""

    def propose(self, n: int, chosen: Sequence[FieldTuple], known: Container[FieldTuple]) -> list[FieldTuple]:
        members = [*((field,) for field in range(self.n_fields)), *chosen]
        joins = {tuple(sorted({*first, *second})) for first, second in combinations(members, 2)}
        fresh = sorted(cross for cross in joins if len(cross) <= self.max_fields and cross not in known)
        return [fresh[index] for index in self.random.permutation(len(fresh))[:n]]
