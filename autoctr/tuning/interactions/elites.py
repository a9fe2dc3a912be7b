"""The elite set: the best crosses so far, from which the policy gets features of each next field."""

from collections.abc import Iterable

import numpy as np

from autoctr.rows import FieldTuple
from autoctr.tasks.task import Array

N_ACTION_FEATURES = 2
_N_ELITES = 4


class Elites:
    """Keeps the best crosses. A network would need many evaluations to learn them, and these take one."""

    def __init__(self, n_fields: int, smallest_saving: float) -> None:
        self._n_fields = n_fields
        self._smallest_saving = smallest_saving
        self._savings: dict[FieldTuple, float] = {}
        self._rank()

    def add(self, crosses: Iterable[FieldTuple], savings: Iterable[float]) -> None:
        self._savings |= self._worth_keeping(dict(zip(crosses, savings, strict=True)))
        self._rank()

    def discount(self, chosen: FieldTuple) -> None:
        """Lower the savings of crosses that overlap a chosen one, since they owed much to it."""
        for cross in self._savings:
            n_shared = len(set(cross) & set(chosen))
            self._savings[cross] /= 4 ** max(0, n_shared - 1)
        self._savings = self._worth_keeping(self._savings)
        self._rank()

    def action_features(self, cross: FieldTuple) -> Array:
        """Return [fields, features]: the relative saving of the best elite that holds each field.

        For the first feature that elite must hold all of `cross` too; for the second it may lack one field.
        """
        n_lacking = len(cross) - self._members[:, list(cross)].sum(axis=1, keepdims=True)
        savings = self._members * self._relative_savings
        features = [np.where(n_lacking <= n_allowed, savings, 0) for n_allowed in range(N_ACTION_FEATURES)]
        return np.stack(features, axis=2).max(axis=0, initial=0)

    def _worth_keeping(self, savings: dict[FieldTuple, float]) -> dict[FieldTuple, float]:
        return {cross: saving for cross, saving in savings.items() if saving > self._smallest_saving}

    def _rank(self) -> None:
        elites = sorted(self._savings, key=self._savings.__getitem__, reverse=True)[:_N_ELITES]
        self._members = np.zeros((len(elites), self._n_fields), np.float32)
        self._relative_savings = np.zeros((len(elites), 1), np.float32)
        for place, cross in enumerate(elites):
            self._members[place, list(cross)] = 1
            self._relative_savings[place] = self._savings[cross] / self._savings[elites[0]]
