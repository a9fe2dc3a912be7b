"""A linear score of a text, from its words and word pairs, and its vector if it has one."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import sparse

from autoctr.features.built import Built
from autoctr.features.categories import NO_VALUES, Vocabulary
from autoctr.features.feature import Arrays
from autoctr.features.ridge import Blocks, cross_fitted, product
from autoctr.features.text_statistics import presence
from autoctr.features.words import shared_terms
from autoctr.rows import UNKNOWN_ID, Ragged
from autoctr.tasks.task import Array
from autoctr.values.texts import Texts

if TYPE_CHECKING:
    from autoctr.features.sentence_encoder import TextVectors
    from autoctr.features.target_encoding import Outcomes

_MAX_TERMS = 200_000
VECTOR_SCALE = 0.5
"""The length of a text's vector, where its words and word pairs together have 1."""


class TextScore(Built, kind="text_score"):
    """What the text adds to the log-odds of a click. A training row's is fitted without its fold."""

    is_log_odds = True
    _terms = NO_VALUES

    def fit(self, outcomes: "Outcomes", *inputs: Any) -> tuple[Self, Array]:
        texts = Texts.cast(inputs[0])
        codes = texts.codes[: len(outcomes)]
        terms = shared_terms(texts.terms[np.unique(codes)]).head(_MAX_TERMS).arrays("terms")
        blocks = self.with_arrays(terms)._blocks(*inputs)
        weights, out_of_fold = cross_fitted(blocks, codes, outcomes)
        fitted = self.with_arrays({**terms, "weights": weights})
        return fitted, np.append(out_of_fold, fitted.apply(*inputs)[len(outcomes) :])

    def apply(self, values: Array, vectors: "TextVectors | None" = None) -> Array:
        blocks = self._blocks(values, vectors, np.float64)  # So that the order of a sum cannot show.
        return product(blocks, self.arrays["weights"])[Texts.cast(values).codes]

    def with_arrays(self, arrays: Arrays) -> Self:
        fitted = super().with_arrays(arrays)
        fitted._terms = Vocabulary.from_arrays(arrays, "terms")
        return fitted

    def _blocks(self, values: Array, vectors: "TextVectors | None" = None, dtype: Any = np.float32) -> Blocks:
        texts = Texts.cast(values)
        ids = Ragged(texts.terms.offsets, self._terms.lookup(texts.terms.values))
        terms = presence(ids, len(self._terms) + 1)[:, UNKNOWN_ID + 1 :].astype(dtype)
        terms = sparse.diags_array(np.maximum(terms.sum(axis=1), 1) ** -0.5) @ terms
        return [terms] if vectors is None else [terms, VECTOR_SCALE * vectors.vectors.astype(dtype)]
