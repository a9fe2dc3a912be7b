"""Reads free text: as a category's keys, which keep their cells, and as words.

Saved models hold the keys of words: a change to how text is cut is a change of format.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self, SupportsIndex, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from autoctr.engine.words import MAX_CHARACTERS, marked_words
from autoctr.rows import MISSING_KEY, Memo, Ragged, cross_keys
from autoctr.schema import Column
from autoctr.tasks.task import Array
from autoctr.values.cells import to_text
from autoctr.values.keys import repaired, to_categories, to_keys

Known = TypeVar("Known")


class Texts(np.ndarray[Any, Any]):
    """To whatever reads categories, it is their keys. Indexing keeps the cells, and nothing else does."""

    distinct: Sequence[str]
    """Each text once. A missing one is empty."""
    codes: Array
    """Each row's place in `distinct`."""
    _memo: Memo | None = None
    """None in what NumPy computes from it, which has only the class."""

    @classmethod
    def of(cls, keys: Array, codes: Array, distinct: Sequence[str], memo: Memo | None = None) -> Self:
        texts = keys.view(cls)
        texts.codes, texts.distinct, texts._memo = codes, distinct, memo or Memo()
        return texts

    @classmethod
    def cast(cls, keys: Array) -> "Texts":
        """Plain keys, such as those of made-up rows, stand for texts with no words."""
        if isinstance(keys, Texts) and keys._memo:
            return keys
        return cls.of(np.asarray(keys), np.zeros(len(keys), np.intp), [""])

    @classmethod
    def joined(cls, parts: Sequence[Array]) -> Self:
        known: dict[str, int] = {}
        codes = np.concatenate([cls.cast(part).codes_in(known) for part in parts])
        return cls.of(np.concatenate(list(map(np.asarray, parts))), codes, list(known))

    def codes_in(self, known: dict[str, int]) -> Array:
        """Each row's place among the `known` texts, to which those of these rows are added."""
        rows, used = pd.factorize(self.codes)
        return np.array([known.setdefault(self.distinct[code], len(known)) for code in used], np.int32)[rows]

    def __getitem__(self, rows: Any) -> Any:
        keys = np.asarray(self)[rows]
        if self._memo is None or np.ndim(keys) != 1:
            return keys
        return self.of(keys, self.codes[rows], self.distinct, self._memo)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """NumPy's own pickle would drop the cells."""
        if self._memo is None:
            return np.asarray(self).__reduce_ex__(protocol)
        return self.of, (np.asarray(self), self.codes, self.distinct)

    def once(self, key: Hashable, work_out: Callable[[Sequence[str]], Known]) -> Known:
        """Something of each distinct text, which all parts of these rows then share."""
        assert self._memo is not None
        return self._memo.recall(key, lambda: work_out(self.distinct))

    @property
    def lengths(self) -> Array:
        """Of each distinct text, in characters."""
        return np.array(list(map(len, self.distinct)), np.float32)

    @property
    def words(self) -> Ragged:
        """The keys of each distinct text's words."""
        return self.once("words", _word_keys)

    @property
    def terms(self) -> Ragged:
        """Those and the keys of its word pairs."""
        return self.once("terms", lambda _: _with_pairs(self.words))


def to_texts(cells: pa.Array, column: Column) -> Texts:
    encoded = to_text(cells).fill_null("").dictionary_encode()
    codes, keys = encoded.indices.to_numpy(), to_categories(encoded.dictionary, column)
    present = pc.if_else(keys == MISSING_KEY, "", encoded.dictionary)
    heads = pc.utf8_slice_codeunits(pc.utf8_trim_whitespace(repaired(present)), 0, MAX_CHARACTERS)
    return Texts.of(keys[codes], codes, [" ".join(head.split()) for head in heads.to_pylist()])


def _word_keys(texts: Sequence[str]) -> Ragged:
    lists = list(map(marked_words, texts))
    keys = to_keys(pa.array([word for words in lists for word in words], pa.string()))
    return Ragged.from_lengths(np.array(list(map(len, lists)), np.int64), keys)


def _with_pairs(words: Ragged) -> Ragged:
    """A text's first word pairs with its start, and its last with its end."""
    filled = np.flatnonzero(words.lengths)
    before = np.insert(words.values, words.offsets[filled], MISSING_KEY)
    after = np.insert(words.values, words.offsets[filled + 1], MISSING_KEY)
    owners = np.repeat(np.arange(len(words)), words.lengths)
    owners = np.append(owners, np.insert(owners, words.offsets[filled], filled))
    keys = np.append(words.values, cross_keys([before, after]))
    return Ragged.from_lengths(
        np.bincount(owners, minlength=len(words)), keys[np.argsort(owners, kind="stable")]
    )
