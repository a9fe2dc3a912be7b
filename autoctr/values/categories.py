"""Reads categories as keys. Each value has one key, whatever type stored it."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from autoctr.schema import Column
from autoctr.tasks.task import Array
from autoctr.values.keys import MISSING_KEY, scramble, text_keys
from autoctr.values.numbers import DURATION_PATTERN, written_seconds
from autoctr.values.spellings import is_ascii, repaired
from autoctr.values.text import each_once, matches, plain_digits, spell_each, to_text, to_words
from autoctr.values.times import DATE_PATTERN, read_written_times

FLAG_PAIRS = (("1", "0"), ("true", "false"), ("yes", "no"), ("t", "f"), ("y", "n"))
NUMBER_PATTERN = r"^-?(0|[1-9]\d*)(\.\d+|(\.\d+)?e[+-]\d\d?|\.\d+e\d\d?|,\d\d?)?$"
"""Codes such as `007` and `1e5` do not match."""

_FLAG_WORDS = pa.array([word for pair in FLAG_PAIRS for word in pair])
_FLAG_DIGITS = pa.array(["1", "0"] * len(FLAG_PAIRS))
_MIXED_CASE_ID = r"^\S*[a-z][A-Z]\S*$"
_MIN_MIXED_CASE_IDS = 100
_MIN_WIDENED_LENGTH = 12
_FLOAT64_WHOLE_LIMIT = 2**53


def to_categories(cells: pa.Array, column: Column) -> Array:
    is_numeric = column.value_type in ("number", "flag")
    if is_numeric and pa.types.is_boolean(cells.type):
        cells = cells.cast(pa.int8())
    text = to_text(cells)
    are_digits = is_numeric and (
        pa.types.is_integer(cells.type) or pc.all(pc.ascii_is_decimal(text), min_count=0).as_py()
    )
    if column.value_type and not are_digits:
        text = _respelled(text, column)
    return to_keys(text, column.hash_buckets, exact=column.exact)


def to_keys(cells: pa.Array, n_buckets: int | None = None, *, exact: bool = True) -> Array:
    """The keys of the cells, folded into `n_buckets` if that is given.

    Unless they are `exact`, letter case, leading zeros, Unicode form and a mistaken encoding do not count.
    """
    text = to_text(cells)
    if not exact and not is_ascii(text):
        text = pc.utf8_lower(repaired(text))
    keys = text_keys(text, folds=not exact)
    return keys if n_buckets is None else np.where(keys == MISSING_KEY, keys, scramble(keys) % n_buckets + 1)


def needs_exact_keys(cells: pa.Array) -> bool:
    """Whether two values differ only in letter case or leading zeros, or may, as ids such as `aX3k` do."""
    text = to_text(each_once(cells))
    if len(text) >= _MIN_MIXED_CASE_IDS and matches(text, _MIXED_CASE_ID).mean() > 0.5:
        return True
    as_written = to_keys(text if is_ascii(text) else repaired(text))
    return len(pd.unique(to_keys(text, exact=False))) < len(pd.unique(as_written))


def _respelled(text: pa.StringArray, column: Column) -> pa.StringArray:
    """One spelling for each value of the column's `value_type`. Other text stays as it is."""
    distinct = text.dictionary_encode()
    words = to_words(distinct.dictionary)
    match column.value_type:
        case "number":
            spelled = respelled_numbers(words)
        case "flag":
            numbers = respelled_numbers(words)
            spelled = pc.coalesce(_FLAG_DIGITS.take(pc.index_in(words, _FLAG_WORDS)), numbers)
        case "time":
            dates = pc.if_else(matches(words, DATE_PATTERN), words, None)
            spelled = to_text(pa.array(read_written_times(dates, column), from_pandas=True))
        case "duration":
            is_written = matches(words, DURATION_PATTERN)
            seconds = np.full(len(words), np.nan)
            seconds[is_written] = written_seconds(words.filter(is_written))
            spelled = to_text(pa.array(seconds, from_pandas=True))
    spelled = pc.if_else(pc.equal(words, "nat").fill_null(False), "", spelled)
    return pc.coalesce(spelled, distinct.dictionary).take(distinct.indices)


def respelled_numbers(words: pa.StringArray) -> pa.StringArray:
    """Numbers in plain digits, `true` and `false` as 1 and 0, and null for any other word."""
    is_whole = matches(words, r"^(0|-?[1-9]\d*)(\.0+)?$")
    whole = pc.if_else(is_whole, pc.replace_substring_regex(words, r"\.0+$", ""), None)
    is_other = ~is_whole & matches(words, rf"{NUMBER_PATTERN}|^(true|false)$")
    return pc.coalesce(whole, spell_each(pc.if_else(is_other, words, None), _spell_number))


def _spell_number(word: str) -> str:
    if word in ("true", "false"):
        return "1" if word == "true" else "0"
    digits = plain_digits(word.replace(",", "."))
    number = float(digits)
    if abs(number) >= _FLOAT64_WHOLE_LIMIT:
        # An exponent shows that a float held it, and a float is spelled with all its digits.
        return str(int(number)) if "e" in word and np.isfinite(number) else digits
    if "." in digits and len(digits) >= _MIN_WIDENED_LENGTH and float(np.float32(number)) == number:
        return plain_digits(str(np.float32(number)))  # A float32 that was widened: 0.699999988079071.
    return digits
