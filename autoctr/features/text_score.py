"""A linear score of a text, from the TF-IDF of its words and from its vector if it has one."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import sparse

from autoctr.features.built import Built
from autoctr.features.categories import Vocabulary
from autoctr.features.text_statistics import presence
from autoctr.rows import UNKNOWN_ID, Ragged
from autoctr.tasks.task import Array
from autoctr.values.texts import Texts

if TYPE_CHECKING:
    from autoctr.features.sentence_encoder import TextVectors
    from autoctr.features.target_encoding import Outcomes

_MIN_TEXTS = 2
_MAX_TERMS = 200_000
_VECTOR_SCALE = 0.6
"""The length of a text's vector, where that of its TF-IDF is 1."""


class TextScore(Built, kind="text_score"):
    """What the text adds to the log-odds of a click. A training row's is fitted without its fold."""

    def fit(self, outcomes: "Outcomes", *inputs: Any) -> tuple[Self, Array]:
        from autoctr.features.ridge import cross_fitted  # Scoring needs no solver.

        texts = Texts.cast(inputs[0])
        codes = texts.codes[: len(outcomes)]
        trained = texts.terms[np.unique(codes)]
        found = Vocabulary.fit(trained.values)
        terms = found.head(min(_MAX_TERMS, int(np.count_nonzero(found.counts >= _MIN_TEXTS))))
        blank = self.with_arrays(terms.arrays("terms") | {"n_texts": np.array([len(trained)])})  # type: ignore[operator]
        weights, out_of_fold = cross_fitted(blank._blocks(*inputs), codes, outcomes)
        fitted = self.with_arrays({**blank.arrays, "weights": weights})
        scores = fitted.apply(*inputs)
        scores[: len(outcomes)] = out_of_fold
        return fitted, scores

    def apply(self, values: Array, vectors: "TextVectors | None" = None) -> Array:
        from autoctr.features.ridge import product

        return product(self._blocks(values, vectors), self.arrays["weights"])[Texts.cast(values).codes]

    def _blocks(self, values: Array, vectors: "TextVectors | None" = None) -> Sequence[Any]:
        """Matrices with a row for each distinct text."""
        lists = Texts.cast(values).terms
        counts = presence(Ragged(lists.offsets, self._terms.lookup(lists.values)), len(self._terms) + 1)
        weighed = counts @ sparse.diags_array(self._rarities)
        lengths = np.sqrt(weighed.power(2).sum(axis=1))
        words = sparse.diags_array(1 / np.maximum(lengths, 1)) @ weighed
        return [words] if vectors is None else [words, _VECTOR_SCALE * vectors.vectors]

    def with_arrays(self, arrays: Any) -> Self:
        fitted = super().with_arrays(arrays)
        fitted._terms = Vocabulary.from_arrays(arrays, "terms")
        rarities = 1 + np.log1p(arrays["n_texts"] / fitted._terms.counts)
        fitted._rarities = np.insert(rarities, UNKNOWN_ID, 0).astype(np.float32)
        return fitted
