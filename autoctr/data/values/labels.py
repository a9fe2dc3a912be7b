"""Reads labels."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr.data.arrays import Array
from autoctr.data.schema import Column
from autoctr.data.values.categories import respelled_numbers
from autoctr.data.values.keys import MISSING_WORDS
from autoctr.data.values.text import CellError, to_text


class LabelError(CellError):
    """A cell that is no label. `explain_label` finds the cause in the rows around it."""


def label_words(cells: pa.Array) -> pa.StringArray:
    words = pc.utf8_lower(pc.utf8_trim_whitespace(to_text(cells)))
    words = pc.replace_substring_regex(words, r"^([+-]?\d+)[.,]0+$", r"\1")
    return pc.coalesce(respelled_numbers(words), words)


def to_labels(cells: pa.Array, column: Column) -> Array:
    task = column.task
    distinct = to_text(cells).dictionary_encode(null_encoding="encode")
    words = label_words(distinct.dictionary).to_pylist()
    positive = label_words(pa.array(column.positive)).to_pylist() if column.positive else []
    codes = distinct.indices.to_numpy()
    labels = []
    for code, word in enumerate(words):
        # With --positive, `none` may be an outcome like any other.
        if word is None or (word in MISSING_WORDS and word != "none"):
            raise CellError(int(np.argmax(codes == code)), "the label is missing")
        labels.append(task.label_of(word, positive))
        if labels[-1] is None:
            raise LabelError(int(np.argmax(codes == code)), f"{word!r} is not a label")
    return np.array(labels, task.label_type)[codes]
