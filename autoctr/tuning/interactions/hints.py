"""What the best crosses so far say about each next field, for the policy to read."""

from collections.abc import Iterable

import numpy as np

from autoctr.data.arrays import Array, FieldTuple

N_HINTS = 2
_N_LEADERS = 4


class Hints:
    """A network needs many evaluations to learn which crosses lead; it is told after one."""

    def __init__(self, n_fields: int, smallest_saving: float) -> None:
        self._n_fields, self._smallest_saving = n_fields, smallest_saving
        self._savings: dict[FieldTuple, float] = {}
        self._rank()

    def add(self, crosses: Iterable[FieldTuple], savings: Iterable[float]) -> None:
        self._savings |= {c: s for c, s in zip(crosses, savings, strict=True) if s > self._smallest_saving}
        self._rank()

    def discount(self, chosen: FieldTuple) -> None:
        """Crosses that overlap a chosen one owed much of their savings to it."""
        self._savings = {c: s / 4 ** max(0, len({*c} & {*chosen}) - 1) for c, s in self._savings.items()}
        self._savings = {c: s for c, s in self._savings.items() if s > self._smallest_saving}
        self._rank()

    def for_next_field(self, cross: FieldTuple) -> Array:
        """[fields, hints]: the best leader with the field, and with all the cross or all but one field."""
        n_outside = len(cross) - self._leaders[:, list(cross)].sum(axis=1, keepdims=True)
        followed = [self._leaders * self._merits * (n_outside <= n_allowed) for n_allowed in range(N_HINTS)]
        return np.stack(followed, axis=2).max(axis=0, initial=0)

    def _rank(self) -> None:
        leaders = sorted(self._savings, key=self._savings.__getitem__, reverse=True)[:_N_LEADERS]
        self._leaders = np.zeros((len(leaders), self._n_fields), np.float32)
        self._merits = np.zeros((len(leaders), 1), np.float32)
        for place, cross in enumerate(leaders):
            self._leaders[place, list(cross)] = 1
            self._merits[place] = self._savings[cross] / self._savings[leaders[0]]
