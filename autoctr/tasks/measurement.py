"""A score together with how sure it is."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from autoctr.tasks.task import Array, Labelled

_ERRORS_95 = 1.96


@dataclass(frozen=True)
class Measurement:
    """A score, with each row's or group's influence on it. Their squares sum to its variance."""

    value: float
    influences: Array
    clusterings: tuple[Array, ...] = ()
    """Ways in which the rows may depend on each other."""

    @classmethod
    def of_mean(cls, values: Array, weights: Array | None, clusterings: tuple[Array, ...] = ()) -> Self:
        shares = 1 / len(values) if weights is None else weights / weights.sum(dtype=np.float64)
        mean = float(np.sum(values * shares))
        return cls(mean, (values - mean) * shares, clusterings)

    def __sub__(self, other: Self) -> Self:
        """The paired difference of two scores on the same rows."""
        return replace(self, value=self.value - other.value, influences=self.influences - other.influences)

    @property
    def standard_error(self) -> float:
        """The largest of the errors over rows, over whole requests and over whole groups."""
        sums = [np.bincount(clusters, self.influences) for clusters in self.clusterings]
        return float(max(np.linalg.norm(terms) for terms in (self.influences, *sums)))

    @property
    def interval(self) -> tuple[float, float]:
        margin = _ERRORS_95 * self.standard_error
        return self.value - margin, self.value + margin


def clusterings_of(rows: Labelled) -> tuple[Array, ...]:
    keys = [keys for keys in (rows.units, rows.groups) if keys is not None]
    return tuple(np.unique(clusters, return_inverse=True)[1] for clusters in keys)
