"""Fitting one field, as a task that needs no writer, and writing what it gives."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from autoctr.dataset.prepared import FieldWriter
from autoctr.features.categories import Categorical, Field, Ids, Vocabulary
from autoctr.features.derived import Derivation
from autoctr.features.encoder import FieldEncoder
from autoctr.features.target_encoding import Outcomes
from autoctr.rows import UNKNOWN_ID, FieldRows
from autoctr.tasks.task import Array
from autoctr.values.parsing import Values

BYTES_PER_ROW = 60
"""The memory that fitting a column of ids takes."""


@dataclass(frozen=True)
class FittedField:
    encoder: FieldEncoder
    rows: FieldRows
    unseen: Array
    """The keys of the rows that have no id."""
    unseen_tokens: Array | None

    def write(
        self, writer: FieldWriter, vectors: Array | None = None, derived: Derivation | None = None
    ) -> None:
        writer.append(replace(self.encoder, vectors=vectors, derived=derived), self.rows)
        writer.keep_unseen(self.unseen, self.unseen_tokens)


@dataclass(frozen=True)
class UnfittedField:
    feature: Categorical
    earlier: FieldEncoder | None
    """A warm start's, whose values and clicks are added to."""
    also: Sequence[Vocabulary]
    """Values that get ids though no training row has them."""

    @classmethod
    def of(cls, field: Field, writer: FieldWriter, also: Sequence[Vocabulary] = ()) -> Self:
        """The fields that it is made from must have been written."""
        earlier = writer.earlier(field)
        return cls(writer.linked(earlier.feature if earlier else field.unfitted), earlier, also)

    def fit(self, outcomes: Outcomes, values: Values) -> FittedField:
        return self.encoded(outcomes, values, *self.feature.fit(outcomes, values, self.also))

    def encoded(self, outcomes: Outcomes, values: Values, feature: Categorical, ids: Ids) -> FittedField:
        """The rest of `fit`, once the feature has given the values their ids."""
        encoder, rows = FieldEncoder.fit(feature, ids, outcomes, self.earlier)
        unseen = feature.keys(values[np.flatnonzero(ids.ids == UNKNOWN_ID)])
        lists = feature.lists(values)
        tokens = (
            None if lists is None or ids.tokens is None else lists.values[ids.tokens.values == UNKNOWN_ID]
        )
        return FittedField(encoder, rows, unseen, tokens)


def fit_field(outcomes: Outcomes, item: tuple[UnfittedField, Values]) -> FittedField:
    field, values = item
    return field.fit(outcomes, values)
