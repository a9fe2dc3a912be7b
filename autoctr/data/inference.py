"""Guesses each column's role from its name and its first rows, and says why."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr.data.arrays import Array
from autoctr.data.catalog import known_schema
from autoctr.data.cells import (
    decimal_mark,
    fits_decimal_mark,
    is_list,
    number_words,
    to_labels,
    to_numbers,
    to_words,
)
from autoctr.data.parsing import locating_errors
from autoctr.data.reading import Table
from autoctr.data.schema import Column, Schema, find_column, name_key
from autoctr.data.times import DATE_PATTERN, day_comes_first
from autoctr.errors import InputError, suggest

SAMPLE_ROWS = 100_000

_LABEL_NAMES = ("label", "click", "clicked", "clk", "is_click")
_ID_WORDS = {"id", "ids", "uid", "uuid", "code", "key", "sku", "zip", "type", "category", "index", "unnamed"}
_TIME_WORDS = {"time", "timestamp", "ts", "date", "datetime", "day", "hour", "at", "epoch", "dt"}
_QUANTITY_WORDS = {
    *("age", "amount", "balance", "bid", "budget", "clicks", "cnt", "cost", "count", "days", "distance"),
    *("duration", "height", "hours", "income", "length", "minutes", "n", "num", "position", "price", "qty"),
    *("quantity", "rank", "rating", "revenue", "salary", "score", "seconds", "size", "spend", "total"),
    *("views", "visits", "weight", "width", "year", "years"),
}
_LIST_SEPARATORS = "|^;, "
_MOSTLY = 0.98
"""A column this full of numbers or dates is one, and its other cells are errors, not categories."""


def infer_schema(
    table: Table, *, label: str | None = None, drop: Sequence[str] = (), given: Schema | None = None
) -> Schema:
    """The options come first, then a given schema, then a known layout, and only then the guesses."""
    sample = table.head(SAMPLE_ROWS)
    known = known_schema(table)
    names = [column.name for column in known.columns] if known and not table.has_header else table.names
    settled = {names[find_column(c.name, names)]: c for c in known.columns} if known else {}
    settled |= {names[find_column(c.name, names, "schema column")]: c for c in given.columns} if given else {}
    for name in drop:
        settled[names[find_column(name, names, "column to drop")]] = Column(
            name=name, role="ignored", reason="dropped by request"
        )
    label_name = _label_name(label, names, settled, table)
    columns = []
    for name, cells in zip(names, sample.columns, strict=True):
        with locating_errors(table, name):
            if name == label_name:
                to_labels(cells)
                columns.append(Column(name=name, role="label"))
            elif name in settled and settled[name].role != "label":
                columns.append(settled[name].replace(name=name))
            else:
                columns.append(_guess(name, cells))
    return Schema(columns=tuple(columns))


def _label_name(label: str | None, names: Sequence[str], settled: dict[str, Column], table: Table) -> str:
    if label is not None:
        return names[find_column(label, names, "label column")]
    candidates = [name for name, column in settled.items() if column.role == "label"][-1:]
    candidates = candidates or [name for name in names if name_key(name) in _LABEL_NAMES]
    if len(candidates) == 1:
        return candidates[0]
    if not table.has_header:
        raise InputError(f"{table.title} has no header; give the label's column number with --label")
    raise InputError(
        f"name the label column of {table.title} with --label; {suggest('', candidates or names)}"
    )


def _guess(name: str, cells: pa.Array) -> Column:
    if is_list(cells):
        return Column(name=name, role="list", reason="stored as lists")
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        return Column(name=name, role="time", reason="stored as times")
    words = to_words(cells)
    present = words.drop_null()
    if not len(present):
        return Column(name=name, role="category", reason="empty in the first rows")
    if _share_matching(present, DATE_PATTERN) >= _MOSTLY:
        column = Column(name=name, role="time", reason="dates")
        return column.replace(day_first=day_comes_first(words, column))
    numbers = number_words(cells)
    is_present = numbers.is_valid().to_numpy(zero_copy_only=False)
    if is_present.any():
        fits = max((fit[is_present] for fit in fits_decimal_mark(numbers).values()), key=np.sum)
        has_fractions = _share_matching(numbers.drop_null(), r"[.,]\d*[1-9]") > 0
        is_quantity = has_fractions or bool(_name_words(name) & _QUANTITY_WORDS)
        if fits.all() or (fits.mean() >= _MOSTLY and is_quantity and not _name_words(name) & _ID_WORDS):
            return _guess_numeric(name, cells, numbers)
    return _guess_text(name, present)


def _guess_numeric(name: str, cells: pa.Array, words: pa.StringArray) -> Column:
    number = Column(name=name, role="number")
    if decimal_mark(words, number) == ",":
        number = number.replace(decimal=",")
    values = to_numbers(cells, number)
    values = values[~np.isnan(values)]
    name_words = _name_words(name)
    is_id = bool(name_words & _ID_WORDS) or name_key(name).endswith("userid")
    if len(values) and name_words & _TIME_WORDS and not is_id and _are_times(values):
        return Column(name=name, role="time", reason="named and sized like times")
    if (values % 1 != 0).any():
        return number.replace(reason="fractions")
    if name_words & _QUANTITY_WORDS and not is_id:
        return number.replace(reason="named like a quantity")
    if not is_id and _are_counts(values):
        return number.replace(reason="whole numbers with a long tail")
    if _are_row_ids(words.drop_null()):
        return Column(name=name, role="ignored", reason="a different value in every row")
    return Column(name=name, role="category", reason="whole numbers, taken as ids")


def _guess_text(name: str, present: pa.StringArray) -> Column:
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
    if _are_row_ids(present):
        return Column(name=name, role="ignored", reason="a different value in every row")
    return Column(name=name, role="category", reason="text")


def _name_words(name: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}


def _share_matching(words: pa.StringArray, pattern: str) -> float:
    return pc.mean(pc.match_substring_regex(words, pattern).cast(pa.int8())).as_py()


def _are_row_ids(present: pa.StringArray) -> bool:
    return len(present) >= 50 and pc.count_distinct(present).as_py() == len(present)


def _are_times(values: Array) -> bool:
    """Unix times from 1990 to 2060 in seconds or a finer unit, or digits such as 20240131."""
    ranges = [(6.3e8 * unit, 2.9e9 * unit) for unit in (1, 1e3, 1e6, 1e9)]
    ranges += [(1990_01_01 * unit, 2060_01_01 * unit) for unit in (1, 1e4, 1e6)]
    return any(low <= values.min() and values.max() <= high for low, high in ranges)


def _are_counts(values: Array) -> bool:
    """Counts crowd at the low end of their range and thin out above it; ids fill theirs evenly."""
    distinct = np.unique(values)
    if len(distinct) < 20:
        return False
    low, span = distinct[0], distinct[-1] - distinct[0]
    return bool(np.median(values) - low < span / 8 and np.median(distinct) - low < span / 4)
