"""Reads labels."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr.schema import Column
from autoctr.tasks.binary import NEGATIVE_WORDS, POSITIVE_WORDS
from autoctr.tasks.task import Array
from autoctr.values.categories import respelled_numbers
from autoctr.values.keys import MISSING_WORDS
from autoctr.values.numbers import PLACEHOLDERS, to_numbers
from autoctr.values.text import CellError, to_text

_MAX_AMOUNT = 1e15


class LabelError(CellError):
    """A cell that is no label. `explain_label` finds the cause in the rows around it."""


def label_words(cells: pa.Array) -> pa.StringArray:
    words = pc.utf8_lower(pc.utf8_trim_whitespace(to_text(cells)))
    words = pc.replace_substring_regex(words, r"^([+-]?\d+)[.,]0+$", r"\1")
    return pc.coalesce(respelled_numbers(words), words)


def is_missing_word(word: str | None, column: Column) -> bool:
    """With --positive, and among classes, `none` may be an outcome like any other."""
    if column.task == "class" or column.may_be_missing:
        is_outcome = word == "none" and (column.task == "class" or bool(column.positive))
        return word is None or ((word in MISSING_WORDS or word in PLACEHOLDERS) and not is_outcome)
    return word is None or (word in MISSING_WORDS and word != "none")


def to_labels(cells: pa.Array, column: Column) -> Array:
    """Labels in their task's type or, if they may be missing, as float32 with NaN."""
    labels = _to_amounts(cells, column) if column.task == "amount" else _to_codes(cells, column)
    if column.may_be_missing:
        return labels
    if np.isnan(labels).any():
        raise CellError(int(np.argmax(np.isnan(labels))), "the label is missing")
    return labels.astype(column.predicted_as.label_type)


def _to_amounts(cells: pa.Array, column: Column) -> Array:
    amounts = to_numbers(cells, column)
    if (is_bad := (amounts < 0) | (amounts > _MAX_AMOUNT)).any():
        row = int(np.argmax(is_bad))
        raise CellError(row, f"an amount must be from 0 to {_MAX_AMOUNT:g}, and this one is {amounts[row]:g}")
    return amounts.astype(np.float32)


def _to_codes(cells: pa.Array, column: Column) -> Array:
    distinct = to_text(cells).dictionary_encode(null_encoding="encode")
    codes = distinct.indices.to_numpy()
    positive = label_words(pa.array(column.positive, pa.string())).to_pylist()
    classes = label_words(pa.array(column.classes, pa.string())).to_pylist()
    labels = []
    for code, word in enumerate(label_words(distinct.dictionary).to_pylist()):
        if is_missing_word(word, column):
            labels.append(np.nan)
        elif column.task == "class":
            labels.append(classes.index(word) if word in classes else len(classes))
        elif positive or word in POSITIVE_WORDS + NEGATIVE_WORDS:
            labels.append(word in (positive or POSITIVE_WORDS))
        else:
            raise LabelError(int(np.argmax(codes == code)), f"{word!r} is not a label")
    return np.array(labels, np.float32)[codes]
