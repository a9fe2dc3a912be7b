"""Reads labels, and says what a column that holds none is likely to be, and what to do about it."""

import re
import shlex
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr.schema import Column, name_key
from autoctr.tasks.binary import NEGATIVE_WORDS, POSITIVE_WORDS
from autoctr.tasks.task import Array
from autoctr.values.cells import MISSING_WORDS, CellError, is_list, matches, to_text
from autoctr.values.numbers import (
    PLACEHOLDERS,
    fits_decimal_mark,
    number_words,
    respelled_numbers,
    to_numbers,
)

_MAX_AMOUNT = 1e15

_USUAL_LABELS = "labels are 0/1, -1/1, true/false or yes/no"
_TOTAL = r"(?i)^\s*((grand|sub)[ -]?)?(totals?|totale|sum|summe|gesamt\w*)\b"
_IMPRESSIONS_NAME = r"impr|(^|[^a-z])imps?($|[^a-z])|views|shows|shown|displays|exposures|trials|sends|served"
_COUNT_NAME = r"click|clk|count|conversions|^n_|^num"
_MAX_CLASS_CODES = 4
_MIN_ROWS_ABOVE_TOTAL = 10
_MOSTLY = 0.9
_RARE = 0.01
_MAX_LISTED = 20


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


def explain_label(name: str, row: int, columns: Mapping[str, pa.Array], is_first_row: bool) -> str:
    """Advice for the cell in `row` of the column `name`, which is no label."""
    words = label_words(columns[name])
    word = words[row].as_py()
    is_label = pc.is_in(words, pa.array(POSITIVE_WORDS + NEGATIVE_WORDS)).to_numpy(zero_copy_only=False)
    is_alone = pc.sum(pc.equal(words, word)).as_py() == 1
    if name_key(word) == name_key(name) and is_label.any():
        return "the header is repeated here, as when files are joined; remove this row"
    if word in PLACEHOLDERS:
        return "the label is missing; fill it in, or remove the row"
    is_number = fits_decimal_mark(number_words(words))["."] | is_label
    numbers = _numbers_or_none(pc.if_else(is_number, words, None))
    if is_total_row(row, columns) or (numbers is not None and _is_sum_of_others(row, numbers)):
        return "this row holds totals; remove it"
    if numbers is not None and is_number[row] and is_number.mean() >= _MOSTLY:
        return _explain_numbers(name, numbers, columns)
    if is_first_row and is_alone and len(words) > 1 and is_number[1:].mean() >= _MOSTLY:
        return "this row looks like units or a second header; remove it"
    if is_number.mean() >= _MOSTLY and len(words.filter(is_number).drop_null().unique()) > 1:
        return "it is unlike the other rows; correct this one, or remove it"
    seen = words.drop_null().unique().to_pylist()
    if len(seen) > _MAX_LISTED:
        return f"{_USUAL_LABELS}, and this column has {len(seen):,} values; name the right one with --label"
    return f"{_USUAL_LABELS}; say with --positive which of these count as a click: {', '.join(sorted(seen))}"


def is_total_row(row: int, columns: Mapping[str, pa.Array]) -> bool:
    """Whether a cell of the row says that it is a total, where few others of its column do."""
    for cells in columns.values():
        if isinstance(cells, pa.StringArray) and re.search(_TOTAL, cells[row].as_py() or ""):
            n_totals = matches(cells, _TOTAL).sum()
            if n_totals < len(cells) and n_totals <= max(1, (1 - _MOSTLY) * len(cells)):
                return True
    return False


def refuse_total_row(label: Column, columns: Mapping[str, pa.Array]) -> None:
    """A row of totals would pass for a large count, or for a value that is not positive."""
    numbers = _numbers_or_none(columns[label.name])
    if numbers is None or len(numbers) < _MIN_ROWS_ABOVE_TOTAL or np.isnan(numbers).all():
        return
    row = int(np.nanargmax(numbers))
    is_largest_by_far = numbers[row] > 2 and numbers[row] >= np.nansum(numbers[numbers < numbers[row]]) / 2
    if is_largest_by_far and is_total_row(row, columns):
        raise CellError(row, "this row holds totals; remove it")


def refuse_reversed_counts(label: Column, columns: Mapping[str, pa.Array]) -> None:
    """With `--positive 1`, a row that counts two clicks would be a non-click."""
    positive = _numbers_or_none(pa.array(label.positive, pa.string()))
    counts = _numbers_or_none(columns[label.name])
    if positive is None or counts is None or not _are_counts(counts) or not (positive > 0).all():
        return
    is_reversed = (counts > positive.min()) & ~np.isin(counts, positive)
    if not is_reversed.any():
        return
    impressions = _likely_impressions(label.name, counts, columns)
    is_named = re.search(_COUNT_NAME, label.name.lower())
    if impressions or is_named or (0 in counts and len(np.unique(counts)) > _MAX_CLASS_CODES):
        row = int(np.argmax(is_reversed))
        raise CellError(
            row,
            f"with --positive {','.join(label.positive)}, this row's {counts[row]:g} would be no click, and "
            f"{_advise_impressions(impressions)}. If the values are codes, set `positive` with --schema",
        )


def seems_to_count_clicks(name: str, columns: Mapping[str, pa.Array]) -> bool:
    if re.search("click|clk", name.lower()):
        return True
    counts = _numbers_or_none(columns[name])
    if counts is None or not _are_counts(counts) or 0 not in counts:
        return False
    return _likely_impressions(name, counts, columns) is not None


def _is_sum_of_others(row: int, numbers: Array) -> bool:
    return len(numbers) > _MIN_ROWS_ABOVE_TOTAL and bool(
        2 < numbers[row] == np.nansum(numbers) - numbers[row]
    )


def _explain_numbers(name: str, numbers: Array, columns: Mapping[str, pa.Array]) -> str:
    present = numbers[~np.isnan(numbers)]
    are_few = np.mean(~np.isin(present, (-1, 0, 1))) < _RARE
    if not _are_counts(present):
        if are_few:
            return f"{_USUAL_LABELS}, as in nearly all rows; correct this one, or remove it"
        if ((present >= 0) & (present <= 1)).all():
            return (
                "the column seems to hold rates; make a count of clicks the label, with --impressions, "
                "or pass --task amount"
            )
        return f"{_USUAL_LABELS}, not amounts; to predict these, pass --task amount"
    impressions = _likely_impressions(name, numbers, columns)
    distinct = np.unique(present)
    if not impressions and 0 not in distinct and len(distinct) <= _MAX_LISTED:
        values = ", ".join(f"{value:g}" for value in distinct)
        return (
            "these seem to be grades or codes; pass --task class, "
            f"or list with --positive all that count as a click: {values}"
        )
    if not impressions and are_few:
        return f"{_USUAL_LABELS}, as in nearly all rows; if it counts several clicks, make it 1"
    advice = _advise_impressions(impressions)
    if impressions or re.search(_COUNT_NAME, name.lower()):
        return advice
    return (
        f"{advice}. If the values are grades or codes, pass --task class, "
        "or list with --positive all that count as a click"
    )


def _advise_impressions(impressions: str | None) -> str:
    if impressions:
        return f"the column seems to count clicks; pass --impressions {shlex.quote(impressions)}"
    return (
        "the column seems to count clicks; name the column that counts each row's impressions with "
        "--impressions or, if a row is one impression, make every count above 0 a 1"
    )


def _likely_impressions(label: str, clicks: Array, columns: Mapping[str, pa.Array]) -> str | None:
    for name, cells in columns.items():
        if name != label and re.search(_IMPRESSIONS_NAME, name.lower()) and not name.lower().endswith("id"):
            counts = _numbers_or_none(cells)
            if counts is not None and _are_counts(counts) and np.mean(counts >= clicks) >= _MOSTLY:
                return name
    return None


def _are_counts(numbers: Array) -> bool:
    return not ((numbers < 0) | (numbers % 1 > 0)).any()


def _numbers_or_none(cells: pa.Array) -> Array | None:
    if is_list(cells):
        return None
    try:
        return to_numbers(cells, Column(name="", role="number", decimal="."))
    except CellError:
        return None
