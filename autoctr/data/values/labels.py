"""Reads labels as 0 or 1."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr.data.arrays import Array
from autoctr.data.schema import Column
from autoctr.data.values.categories import respelled_numbers
from autoctr.data.values.keys import MISSING_WORDS
from autoctr.data.values.text import CellError, to_text

POSITIVE_WORDS = ("1", "+1", "true", "yes", "t", "y")
NEGATIVE_WORDS = ("0", "-1", "false", "no", "f", "n")


class LabelError(CellError):
    """A cell that is no label. `explain_label` finds the cause in the rows around it."""


def label_words(cells: pa.Array) -> pa.StringArray:
    words = pc.utf8_lower(pc.utf8_trim_whitespace(to_text(cells)))
    words = pc.replace_substring_regex(words, r"^([+-]?\d+)[.,]0+$", r"\1")
    return pc.coalesce(respelled_numbers(words), words)


def to_labels(cells: pa.Array, column: Column) -> Array:
    distinct = to_text(cells).dictionary_encode(null_encoding="encode")
    words = label_words(distinct.dictionary).to_pylist()
    positive = label_words(pa.array(column.positive)).to_pylist() if column.positive else POSITIVE_WORDS
    codes = distinct.indices.to_numpy()
    for code, word in enumerate(words):
        # With --positive, `none` may be an outcome like any other.
        if word is None or (word in MISSING_WORDS and word != "none"):
            raise CellError(int(np.argmax(codes == code)), "the label is missing")
        if not column.positive and word not in POSITIVE_WORDS + NEGATIVE_WORDS:
            raise LabelError(int(np.argmax(codes == code)), f"{word!r} is not a label")
    return np.array([word in positive for word in words], np.uint8)[codes]
