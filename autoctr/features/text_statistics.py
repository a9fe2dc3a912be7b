"""Numbers of a row's texts that need no label: the length of one, and how alike two are."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from autoctr.features.built import Built
from autoctr.rows import Ragged
from autoctr.tasks.task import Array
from autoctr.values.texts import Texts

if TYPE_CHECKING:
    from autoctr.features.sentence_encoder import TextVectors

_PAIRS_AT_ONCE = 20_000


class TextLength(Built, kind="text_length"):
    """In characters."""

    def apply(self, values: Array) -> Array:
        texts = Texts.cast(values)
        return texts.lengths[texts.codes]


class WordOverlap(Built, kind="word_overlap"):
    """The share of the first text's words that the second has too."""

    def apply(self, first: Array, second: Array) -> Array:
        ours, theirs = Texts.cast(first), Texts.cast(second)
        columns, keys = pd.factorize(np.append(ours.words.values, theirs.words.values))
        left, right = (
            presence(Ragged(texts.words.offsets, part), len(keys))
            for texts, part in zip((ours, theirs), np.split(columns, [len(ours.words.values)]), strict=True)
        )
        return _products(left, ours.codes, right, theirs.codes) / left.sum(axis=1)[ours.codes]


class TextLikeness(Built, kind="text_likeness"):
    """The cosine of two texts' vectors."""

    def apply(self, first: "TextVectors", second: "TextVectors") -> Array:
        cosines = _products(first.vectors.astype(np.float64), first.codes, *second)
        return np.where(cosines == 0, np.nan, cosines)


def presence(lists: Ragged, n_columns: int) -> Any:
    """A sparse matrix with a row for each list, which is 1 in the columns that the list holds."""
    ones = np.ones(len(lists.values), np.float32)
    matrix = sparse.csr_array((ones, lists.values, lists.offsets), (len(lists), n_columns), copy=True)
    matrix.sum_duplicates()
    matrix.data[:] = 1
    return matrix


def _products(left: Any, left_rows: Array, right: Any, right_rows: Array) -> Array:
    """The inner products of these rows of two matrices, each pair once."""
    n_right = max(1, right.shape[0])
    places, pairs = pd.factorize(left_rows.astype(np.int64) * n_right + right_rows)
    parts = np.array_split(pairs, 1 + len(pairs) // _PAIRS_AT_ONCE)
    return np.concatenate([(left[part // n_right] * right[part % n_right]).sum(axis=1) for part in parts])[
        places
    ]
