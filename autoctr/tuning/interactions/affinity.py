"""How well each two fields have done together, as a hint that the policy reads."""

from collections.abc import Iterable

import numpy as np

from autoctr.data.arrays import Array
from autoctr.tuning.interactions.findings import FieldTuple

_FORGETTING = 0.5
"""What remains of old evidence each time the set grows."""


class Affinity:
    """A network needs many evaluations to learn this much; a table of means has it after one."""

    N_HINTS = 2

    def __init__(self, n_fields: int) -> None:
        self._sums = np.zeros((n_fields, n_fields), np.float32)
        self._counts = np.zeros_like(self._sums)

    def add(self, crosses: Iterable[FieldTuple], advantages: Iterable[float]) -> None:
        for cross, advantage in zip(crosses, advantages, strict=True):
            self._sums[np.ix_(cross, cross)] += advantage
            self._counts[np.ix_(cross, cross)] += 1

    def age(self, chosen: FieldTuple) -> None:
        """What these fields saved together is now in the set."""
        for table in (self._sums, self._counts):
            table *= _FORGETTING
        self._sums[np.ix_(chosen, chosen)] *= _FORGETTING

    def hints(self, cross: FieldTuple) -> Array:
        """[fields, hints]: how each field has done at all, and how with the fields of this cross."""
        rows = list(cross)
        alone = self._sums.diagonal() / (self._counts.diagonal() + 1)
        together = (self._sums[rows] / (self._counts[rows] + 1)).sum(axis=0) / max(1, len(rows))
        return np.stack([alone, together], axis=1)
