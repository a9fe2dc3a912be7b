"""Finds how a file writes its numbers and dates, which settles cells such as 1,234 and 01/02/2024.

What is settled once stays so. A cell that proves the opposite is an error, and never changes another row.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr.schema import Column
from autoctr.tasks.task import Array
from autoctr.values.numbers import DECIMAL_ADVICE, fits_decimal_mark, number_words
from autoctr.values.text import CellError, matches, plain
from autoctr.values.times import DAY_AND_MONTH

_MAX_SLIPS = 0.1


def with_proven_notation(column: Column, cells: pa.Array) -> Column:
    """The column with the decimal mark or the date order that these cells prove, if it had none."""
    if not column.holds_numbers and column.role != "time":
        return column
    text = plain(cells)
    if not isinstance(text, pa.StringArray):
        return column
    return _with_date_order(column, text) if column.role == "time" else _with_decimal_mark(column, text)


def is_ambiguous(column: Column, cells: pa.Array) -> bool:
    """Whether some cell has two readings, and the column does not say which is meant."""
    text = plain(cells)
    if not isinstance(text, pa.StringArray):
        return False
    if column.role == "time" and column.day_first is None and not column.time_format:
        return bool(_date_orders(text)[2].any())
    if column.holds_numbers and column.decimal is None and matches(text, ",").any():
        fits = fits_decimal_mark(number_words(text))
        return bool((fits["."] & fits[","] & matches(text, ",")).any())
    return False


def _with_decimal_mark(column: Column, text: pa.StringArray) -> Column:
    if not column.thousands and not matches(text, r",|\..*\.").any():
        return column
    words = number_words(text)
    fits = fits_decimal_mark(words)
    proves_dot = fits["."] & ~fits[","]
    proves_comma = fits[","] & ~fits["."]
    fits_both = fits["."] & fits[","]
    open_commas = fits_both & matches(words, ",")
    open_dots = fits_both & matches(words, r"\.")
    if proves_dot.any() and proves_comma.any():
        slips = min(proves_comma, proves_dot, key=np.sum)
        if slips.sum() > _MAX_SLIPS * (proves_comma | proves_dot).sum() and (open_commas | open_dots).any():
            row = int(np.argmax(slips))
            raise CellError(row, f"{text[row].as_py()!r} has another decimal mark than other rows; use one")
        slips[:] = False  # Each has one reading, and says nothing of the other cells.
    if proves_dot.any():
        if column.decimal == ",":
            is_open = open_commas | open_dots if column.thousands else open_commas
            _refuse_contradiction(text, proves_dot, is_open, "a decimal point", DECIMAL_ADVICE)
        return column.replace(decimal=".", thousands=None)
    if proves_comma.any():
        if column.decimal == ".":
            _refuse_contradiction(
                text, proves_comma, open_commas | open_dots, "a decimal comma", DECIMAL_ADVICE
            )
        has_dots = matches(words, r"\.").any()
        return column.replace(decimal=",", thousands="." if has_dots else column.thousands)
    if column.decimal == "," and open_commas.any() and open_dots.any():
        return column.replace(thousands=".")
    return column


def _with_date_order(column: Column, text: pa.StringArray) -> Column:
    if column.time_format:
        return column
    proves_day_first, proves_month_first, is_open = _date_orders(text)
    if not (proves_day_first.any() or proves_month_first.any()):
        return column
    day_first = column.day_first
    if day_first is None:
        day_first = bool(proves_day_first.sum() > proves_month_first.sum())
    advice = "write all dates one way, and pass --date-order dmy or mdy to say which"
    if day_first:
        _refuse_contradiction(text, proves_month_first, is_open, "its month first", advice)
    else:
        _refuse_contradiction(text, proves_day_first, is_open, "its day first", advice)
    return column.replace(day_first=day_first)


def _date_orders(text: pa.StringArray) -> tuple[Array, Array, Array]:
    """Which cells must have the day first, which the month, and which may have either."""
    parts = pc.extract_regex(text, DAY_AND_MONTH).flatten()
    first = parts[0].cast(pa.int8()).fill_null(0).to_numpy()
    second = parts[1].cast(pa.int8()).fill_null(0).to_numpy()
    return (
        (first > 12) & (second <= 12),
        (second > 12) & (first <= 12),
        (np.maximum(first, second) <= 12) & (first != second),
    )


def _refuse_contradiction(
    text: pa.StringArray, contradicts: Array, is_open: Array, found: str, advice: str
) -> None:
    if contradicts.any() and is_open.any():
        row = int(np.argmax(contradicts))
        doubtful = text[int(np.argmax(is_open))].as_py()
        raise CellError(
            row,
            f"{text[row].as_py()!r} has {found}, unlike what was settled for this column, "
            f"so {doubtful!r} is ambiguous; {advice}",
        )
