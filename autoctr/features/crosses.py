"""Combinations of other fields' values. Their keys are made by `Encoder.cross_keys`."""

from typing import Self

from autoctr.features.categories import Categorical, Vocabulary

MAX_CROSS_VALUES = 2_000_000
"""A cross keeps this many of its most frequent combinations; the rest count as unseen."""


class Cross(Categorical, kind="cross"):
    is_cross = True

    def with_vocabulary(self, vocabulary: Vocabulary) -> Self:
        return super().with_vocabulary(vocabulary.head(MAX_CROSS_VALUES))


class Pair(Categorical, kind="pair"):
    """Two categories together, as in a cross, but with only counters and no ids."""

    def with_vocabulary(self, vocabulary: Vocabulary) -> Self:
        return self
