"""Parts a table's rows by one column: by value, by tenth of a number, or by day."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from autoctr.dataset.roles.guessing import guess_column
from autoctr.errors import InputError
from autoctr.schema import Schema, find_column, name_key
from autoctr.tasks.task import Array
from autoctr.values.cells import to_text
from autoctr.values.keys import MISSING_KEY
from autoctr.values.parsing import column_names, parse_table, with_fields
from autoctr.values.table import Table

MAX_SEGMENTS = 30
_MISSING = "(missing)"
_OTHERS = "(all others)"
_GUESSING_ROWS = 10_000
_N_QUANTILES = 10
_MAX_DAYS = 92

Segments = tuple[Array, list[str]]
"""Each row's segment, and the segments' names."""


def segments_of(table: Table, schema: Schema, wanted: str) -> Segments:
    """The column need not be one of the model's."""
    table = with_fields(table, schema)
    names = column_names(table, schema)
    position = find_column(wanted, names, "column to group by")
    column = next((own for own in schema.features if name_key(own.name) == name_key(names[position])), None)
    if column is None:
        column = guess_column(names[position], table.head(_GUESSING_ROWS).column(position), table, None)
    if column.holds_lists:
        raise InputError(f"{column.name!r} holds lists, so a row is in no one segment; choose another column")
    if column.role not in ("number", "time"):
        column = column.replace(role="category", hash_buckets=None)
    if table.has_header:
        schema = schema.replace(columns=(*(own for own in schema.columns if own.name != column.name), column))
    values = np.concatenate(
        [np.asarray(batch[column.name]) for batch in parse_table(table, schema, [column])]
    )
    if column.role == "category":
        return _by_value(values, (batch.column(position) for batch in table.batches()))
    return _days(values) if column.role == "time" else _ranges(values)


def _by_value(keys: Array, batches: Iterator[pa.Array]) -> Segments:
    """The commonest values come first, each named as its first row spells it."""
    distinct, firsts, codes, counts = np.unique(
        keys, return_index=True, return_inverse=True, return_counts=True
    )
    shown = np.lexsort([firsts, -counts])[:MAX_SEGMENTS]
    texts: dict[int, str] = {}
    n_before = 0
    for cells in batches:
        rows = [row for row in firsts[shown] if n_before <= row < n_before + len(cells)]
        texts |= {row: to_text(cells.slice(row - n_before, 1))[0].as_py() for row in rows}
        n_before += len(cells)
        if len(texts) == len(shown):
            break
    names = [_MISSING if distinct[code] == MISSING_KEY else texts[firsts[code]].strip() for code in shown]
    segments = np.full(len(distinct), len(shown))
    segments[shown] = np.arange(len(shown))
    return segments[codes], [*names, _OTHERS] if len(distinct) > len(shown) else names


def _days(seconds: Array) -> Segments:
    """Days in UTC, or months where the days are too many to read."""
    moments = pd.to_datetime(seconds, unit="s")
    days = moments.to_period("D")
    periods = pd.Categorical(days if days.nunique() <= _MAX_DAYS else moments.to_period("M"))
    return _with_missing(periods.codes, list(map(str, periods.categories)))


def _ranges(numbers: Array) -> Segments:
    own = pd.Series(numbers)
    is_few = own.nunique() <= MAX_SEGMENTS
    tenths = own if is_few else pd.qcut(own, _N_QUANTILES, labels=False, duplicates="drop")
    bounds = own.groupby(tenths).agg(["min", "max"]).to_numpy()
    names = [" to ".join(dict.fromkeys(map(_digits, pair))) for pair in bounds]
    return _with_missing(pd.Categorical(tenths).codes, names)


def _digits(number: float) -> str:
    return f"{number:.0f}" if number.is_integer() else f"{number:.7g}"


def _with_missing(codes: Array, names: list[str]) -> Segments:
    return np.where(codes < 0, len(names), codes), [*names, _MISSING]
