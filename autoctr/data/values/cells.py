"""Reads a column's cells as its role says, whether they come as text or already typed."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr.data.arrays import Array, Ragged
from autoctr.data.schema import Column
from autoctr.data.values.keys import MISSING_KEY, MISSING_WORDS, scramble, text_keys

LIST_LENGTH = 256

POSITIVE_WORDS = ("1", "+1", "true", "yes", "t", "y")
NEGATIVE_WORDS = ("0", "-1", "false", "no", "f", "n")

_MINUS_SIGN = "\N{MINUS SIGN}"
_GROUPING_SPACES = r"(\d)[ '\x{a0}\x{202f}\x{2019}](\d{3})"
_UNITS = r"^[$€£¥]\s*|[\s\x{a0}]*[$€£¥%]$"
_NUMBER_WITH = {
    ".": r"^[+-]?((\d+|[1-9]\d{0,2}(,\d{2,3})*,\d{3})(\.\d*)?|\.\d+)(e[+-]?\d+)?$|^[+-]?inf(inity)?$",
    ",": r"^[+-]?((\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?|,\d+)(e[+-]?\d+)?$|^[+-]?inf(inity)?$",
}


@dataclass
class CellError(Exception):
    """A cell that does not fit its column. The reader adds the file and the column's name."""

    row: int
    problem: str


class AmbiguousCellError(CellError):
    """A cell that fits its column in two ways."""


def is_list(cells: pa.Array) -> bool:
    return isinstance(cells, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray)


def to_text(cells: pa.Array) -> pa.StringArray:
    """The cells as a CSV file would spell them."""
    if isinstance(cells, pa.StringArray):
        return cells
    if pa.types.is_floating(cells.type):
        # Large whole floats would otherwise get an exponent, and differ from the same id as an integer.
        cells = cells.cast(pa.float64())
        is_whole = pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), 2.0**63))
        whole = pc.if_else(is_whole, cells, 0.0).cast(pa.int64(), safe=False)
        return pc.if_else(is_whole, whole.cast(pa.string()), cells.cast(pa.string()))
    try:
        return cells.cast(pa.string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        raise CellError(0, f"values of type {cells.type} cannot be read; leave it out with --drop") from None


def to_joined_text(cells: pa.Array) -> pa.StringArray:
    """As `to_text`, for cells that may be lists."""
    return pc.binary_join(cells.cast(pa.list_(pa.string())), "|") if is_list(cells) else to_text(cells)


def to_words(cells: pa.Array, also_missing: tuple[str, ...] = ()) -> pa.StringArray:
    """Trimmed, lower-case text, with null for every spelling of a missing value."""
    words = pc.utf8_lower(pc.utf8_trim_whitespace(to_text(cells)))
    return pc.if_else(pc.is_in(words, pa.array(MISSING_WORDS + also_missing)), None, words)


def to_keys(cells: pa.Array, n_buckets: int | None = None) -> Array:
    keys = text_keys(to_text(cells))
    return keys if n_buckets is None else np.where(keys == MISSING_KEY, keys, scramble(keys) % n_buckets + 1)


def to_lists(cells: pa.Array, column: Column) -> Ragged:
    if not is_list(cells):
        cells = pc.split_pattern(pc.utf8_trim(to_text(cells), "[] "), column.separator)
    keys = to_keys(pc.utf8_trim(to_text(cells.flatten()), "'\" "), column.hash_buckets)
    rows = np.repeat(np.arange(len(cells)), pc.list_value_length(cells).fill_null(0).to_numpy())
    keys, rows = keys[keys != MISSING_KEY], rows[keys != MISSING_KEY]
    lengths = np.bincount(rows, minlength=len(cells))
    lists = Ragged.from_lengths(lengths, keys)
    limit = column.max_length or LIST_LENGTH
    return lists if lengths.max(initial=0) <= limit else lists.latest(slice(None), limit)


def to_numbers(cells: pa.Array, column: Column) -> Array:
    """float64, with NaN for missing and infinite values."""
    try:
        # Arrow would read 1.234 as a fraction even where the dot groups thousands.
        plain = column.thousands is None or not pa.types.is_string(cells.type)
        numbers = cells.cast(pa.float64(), safe=False) if plain else _read_spelled_numbers(cells, column)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        numbers = _read_spelled_numbers(cells, column)
    values = numbers.to_numpy(zero_copy_only=False)
    return np.where(np.isfinite(values), values, np.nan)


def number_words(cells: pa.Array) -> pa.StringArray:
    """Numbers without the signs and spaces that spreadsheets dress them in."""
    words = pc.replace_substring(to_words(cells, also_missing=("-", "?", ".")), _MINUS_SIGN, "-")
    words = pc.replace_substring_regex(words, r"^\((.*)\)$|^([\d.,]+)-$", r"-\1\2")
    words = pc.replace_substring_regex(words, r"^-[$€£¥]\s*", "-")
    words = pc.replace_substring_regex(words, _UNITS, "")
    for _ in range(2):  # Matches cannot overlap, so one pass takes every second space.
        words = pc.replace_substring_regex(words, _GROUPING_SPACES, r"\1\2")
    return words


def fits_decimal_mark(words: pa.StringArray) -> dict[str, Array]:
    """For each decimal mark, which cells are missing or a number with it."""
    return {
        mark: pc.match_substring_regex(words, pattern).fill_null(True).to_numpy(zero_copy_only=False)
        for mark, pattern in _NUMBER_WITH.items()
    }


def decimal_mark(words: pa.StringArray, column: Column) -> str:
    fits = fits_decimal_mark(words)
    marks = [mark for mark, fit in fits.items() if fit.all()]
    if not marks:
        row = int(np.argmin(max(fits.values(), key=np.sum)))
        if (fits["."] | fits[","])[row]:
            raise CellError(row, f"{words[row].as_py()!r} has another decimal mark than other rows; use one")
        raise CellError(
            row, f"{words[row].as_py()!r} is not a number; correct it, or make it a category with --schema"
        )
    row = pc.index(pc.match_substring(words, ","), True).as_py()
    if column.thousands and "," in marks:
        return ","
    if column.decimal in marks and row >= 0:
        return column.decimal
    if len(marks) == 2 and row >= 0:
        raise AmbiguousCellError(
            row, f"the comma in {words[row].as_py()!r} is ambiguous; pass --decimal , or --decimal ."
        )
    return marks[0]


def _read_spelled_numbers(cells: pa.Array, column: Column) -> pa.DoubleArray:
    words = number_words(cells)
    grouping = "," if decimal_mark(words, column) == "." else "."
    return pc.replace_substring(pc.replace_substring(words, grouping, ""), ",", ".").cast(pa.float64())


def label_words(cells: pa.Array) -> pa.StringArray:
    words = pc.utf8_lower(pc.utf8_trim_whitespace(to_text(cells)))
    return pc.replace_substring_regex(words, r"^([+-]?\d+)[.,]0+$", r"\1")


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
            raise CellError(
                int(np.argmax(codes == code)),
                f"{word!r} is not a label; labels are 0/1, -1/1, true/false or yes/no, "
                "or name the positive values with --positive",
            )
    return np.array([word in positive for word in words], np.uint8)[codes]


def to_weights(cells: pa.Array, column: Column) -> Array:
    weights = to_numbers(cells, column)
    if not (is_valid := weights >= 0).all():
        raise CellError(int(np.argmin(is_valid)), "a weight must be a number, 0 or more")
    return weights.astype(np.float32)
