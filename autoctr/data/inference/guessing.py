"""Guesses one column's role from its name and its first cells, and says why."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr.data.arrays import Array
from autoctr.data.readers.table import Table
from autoctr.data.schema import Column, Role
from autoctr.data.values.cells import (
    CellError,
    fits_decimal_mark,
    is_list,
    number_words,
    to_numbers,
    to_text,
    to_words,
)
from autoctr.data.values.times import DATE_PATTERN, SPREADSHEET_DAYS, day_comes_first

_TELLING_WORDS = {
    "id": "id uid uuid code key index unnamed type category tag zip ip sku account ad advertiser app brand "
    "campaign city creative customer device domain item movie product publisher session shop site slot "
    "store user video",
    "time": "time timestamp stamp ts t date datetime dt day hour at epoch created updated when",
    "quantity": "age amount balance bid budget clicks cnt cost count days distance duration height hours "
    "income length minutes n num position price qty quantity rank rating revenue salary score seconds size "
    "spend total views visits weight width year years",
}
_KIND_OF_WORD = {word: kind for kind, words in _TELLING_WORDS.items() for word in words.split()}
_KIND_OF_WORD |= {f"{word}id": "id" for word in _TELLING_WORDS["id"].split()}
_LIST_SEPARATORS = "|^;, "
_CODE = r"^0\d+$|^\d{17,}$|^\d+e\d+$"
_MOSTLY = 0.9
"""A column this full of quantities or dates is one, and its other cells are errors, not categories."""


def guess_column(name: str, cells: pa.Array, table: Table, declared: Role | None) -> Column:
    if declared in ("ignored", "group", "list", "category") and not is_list(cells):
        separator = " " if declared == "list" else "|"
        return Column(name=name, role=declared, separator=separator, reason="as the format has it")
    if is_list(cells) and not pa.types.is_nested(cells.type.value_type):
        return Column(name=name, role="list", reason="stored as lists")
    if pa.types.is_nested(cells.type):
        return Column(name=name, role="ignored", reason="nested values")
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        return Column(name=name, role="time", reason="stored as times")
    present = to_words(cells).drop_null()
    if not len(present):
        return Column(name=name, role="category", reason="empty in the first rows")
    if _share_matching(present, DATE_PATTERN) >= _MOSTLY:
        column = table.with_parse_options(Column(name=name, role="time", reason="dates"))
        return column.replace(day_first=day_comes_first(to_words(cells), column))
    if declared == "number" or _are_numbers(name, present):
        return _guess_numeric(name, cells, table, declared)
    return _guess_list(name, present) or _category(name, cells, "text")


def _are_numbers(name: str, present: pa.StringArray) -> bool:
    numbers = number_words(present).drop_null()
    if not len(numbers):
        return False
    share = max(fits.mean() for fits in fits_decimal_mark(numbers).values())
    is_quantity = _share_matching(numbers, r"[.,]\d*[1-9]") > 0.1 or _kind_of_name(name) == "quantity"
    is_list_of_numbers = _share_matching(numbers, r"^\d+(,\s*\d+)*$") == 1
    return share == 1 or (share >= _MOSTLY and is_quantity and not is_list_of_numbers)


def _guess_numeric(name: str, cells: pa.Array, table: Table, declared: Role | None) -> Column:
    number, kind = table.with_parse_options(Column(name=name, role="number")), _kind_of_name(name)
    words = number_words(cells).drop_null()
    _refuse_ambiguous_dots(cells, words, number)
    values = to_numbers(cells, number)
    values = values[~np.isnan(values)]
    if not len(values):
        return Column(name=name, role="category", reason="no finite numbers")
    if kind == "time" and _are_times(values):
        return Column(name=name, role="time", reason="named and sized like times")
    if declared == "number":
        return number.replace(reason="as the format has it")
    if (values % 1 != 0).any() and not re.search(r"(?i)(^|[\W_])id$", name):
        return number.replace(reason="fractions")
    if kind == "quantity":
        return number.replace(reason="named like a quantity")
    if kind != "id" and not _share_matching(words, _CODE) and _are_counts(values):
        return number.replace(reason="whole numbers with a long tail")
    return _category(name, cells, "whole numbers, taken as ids")


def _refuse_ambiguous_dots(cells: pa.Array, words: pa.StringArray, column: Column) -> None:
    """Where commas are likely decimal marks, a column of 980 and 1.234 may hold no fraction at all."""
    if column.decimal == "," and not column.thousands and len(words) and not _share_matching(words, ","):
        is_dotted = _share_matching(words, r"\.")
        if 0 < is_dotted == _share_matching(words, r"^-?[1-9]\d{0,2}\.\d{3}$"):
            row = pc.index(pc.match_substring(to_text(cells), "."), True).as_py()
            raise CellError(
                row, f"the dot in {cells[row].as_py()!r} is ambiguous; pass --decimal , or --decimal ."
            )


def _guess_list(name: str, present: pa.StringArray) -> Column | None:
    distinct = present.unique()
    for separator in _LIST_SEPARATORS:
        parts = pc.split_pattern(distinct, separator)
        tokens = pc.utf8_trim(parts.flatten(), "[]'\" ")
        # "New York" and "Paris, France" also split, but a list's values recur, in lists of many lengths.
        n_lengths = pc.count_distinct(pc.list_value_length(parts)).as_py()
        do_recur = len(tokens) > 1.5 * max(pc.count_distinct(tokens).as_py(), len(distinct))
        if (n_lengths > 2 and do_recur) or (separator in "|^" and len(tokens) > 1.05 * len(distinct)):
            return Column(
                name=name, role="list", separator=separator, reason=f"values joined by {separator!r}"
            )
    return None


def _category(name: str, cells: pa.Array, reason: str) -> Column:
    if len(cells) >= 50 and pc.count_distinct(to_text(cells)).as_py() >= 0.99 * len(cells):
        return Column(name=name, role="id", reason="a different value in every row")
    return Column(name=name, role="category", reason=reason)


def _kind_of_name(name: str) -> str | None:
    """The last telling word decides: `user_age` is a quantity, and `price_id` an id."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    return next((_KIND_OF_WORD[word] for word in reversed(words) if word in _KIND_OF_WORD), None)


def _share_matching(words: pa.StringArray, pattern: str) -> float:
    return pc.mean(pc.match_substring_regex(words, pattern).cast(pa.int8())).as_py()


def _are_times(values: Array) -> bool:
    """From 1990 to 2060: Unix times in any unit, digits such as 20240131, or day numbers."""
    ranges = [(6.3e8 * unit, 2.9e9 * unit) for unit in (1, 1e3, 1e6, 1e9)]
    ranges += [(1990_01_01 * unit, 2060_01_01 * unit) for unit in (1, 1e4, 1e6)]
    ranges.append(SPREADSHEET_DAYS)
    return any(low <= values.min() and values.max() <= high for low, high in ranges)


def _are_counts(values: Array) -> bool:
    """Counts crowd at the low end of their range and thin out above it; ids fill theirs evenly."""
    distinct = np.unique(values)
    if len(distinct) < 20:
        return False
    low, span = distinct[0], distinct[-1] - distinct[0]
    return bool(np.median(values) - low < span / 8 and np.median(distinct) - low < span / 4)
