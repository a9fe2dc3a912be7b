"""Describes each column's values as they are read, so that a wrong role is plain to see."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr.dataset.roles.sampling import RowSample
from autoctr.schema import Column, Schema
from autoctr.tasks.task import Array
from autoctr.values.cells import CellError, is_list, to_text
from autoctr.values.keys import MISSING_KEY, list_items, to_categories
from autoctr.values.numbers import to_model_numbers
from autoctr.values.parsing import with_notation
from autoctr.values.times import to_model_times

_N_EXAMPLES = 3
_EXAMPLES_WIDTH = 30
_MAX_SECONDS = 1e14


@dataclass(frozen=True)
class ColumnProfile:
    column: Column
    n_distinct: int | None = None
    missing_share: float | None = None
    values: str = ""
    """The range of numbers or times, or else the most frequent values."""


def profile_columns(sample: RowSample, schema: Schema) -> list[ColumnProfile]:
    return [_profile(column, sample, schema) for column in schema.columns]


def _profile(column: Column, sample: RowSample, schema: Schema) -> ColumnProfile:
    if column.name not in sample.names:  # A history that is built.
        return ColumnProfile(column)
    counts_clicks = column.role == "label" and schema.single("impressions") is not None
    try:
        cells = sample.cells(column.name)
        if column.role == "time":
            return _range_profile(column, to_model_times(cells, with_notation(sample.table, column, cells)))
        if column.holds_numbers or counts_clicks:
            return _range_profile(column, to_model_numbers(cells, with_notation(sample.table, column, cells)))
        return _examples_profile(column, cells)
    except CellError:  # Nested values, which are left out.
        return ColumnProfile(column)


def _range_profile(column: Column, values: Array) -> ColumnProfile:
    is_missing = np.isnan(values)
    distinct = np.unique(values[~is_missing])
    spell = _spell_time if column.role == "time" else _spell_number
    text = f"{spell(distinct[0])} to {spell(distinct[-1])}" if len(distinct) else ""
    return ColumnProfile(column, len(distinct), float(is_missing.mean()), text)


def _spell_time(seconds: float) -> str:
    moment = np.datetime64(int(np.clip(seconds, -_MAX_SECONDS, _MAX_SECONDS) // 60), "m")
    return str(moment).replace("T", " ").removesuffix(" 00:00")


def _spell_number(number: float) -> str:
    return f"{number:.0f}" if 1e6 <= abs(number) < 1e15 else f"{number:.6g}"


def _examples_profile(column: Column, cells: pa.Array) -> ColumnProfile:
    if column.holds_lists or is_list(cells):
        text, rows = list_items(cells, column.separator)
    else:
        text = to_text(cells)
        rows = np.arange(len(cells))
    keys = to_categories(text, column.replace(hash_buckets=None))
    is_present = keys != MISSING_KEY
    _, firsts, counts = np.unique(keys[is_present], return_index=True, return_counts=True)
    frequent = firsts[np.lexsort((firsts, -counts))[:_N_EXAMPLES]]
    examples = pc.utf8_trim_whitespace(text.filter(is_present).take(frequent)).to_pylist()
    missing_share = 1 - len(np.unique(rows[is_present])) / len(cells)
    return ColumnProfile(column, len(firsts), missing_share, _joined(examples, len(firsts)))


def _joined(examples: list[str], n_distinct: int) -> str:
    while len(examples) > 1 and len(", ".join(examples)) > _EXAMPLES_WIDTH:
        examples = examples[:-1]
    text = ", ".join(examples)
    if len(text) > _EXAMPLES_WIDTH:
        return f"{text[:_EXAMPLES_WIDTH]}..."
    return f"{text}, ..." if n_distinct > len(examples) else text
