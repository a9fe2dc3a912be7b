"""Made-up raw rows, which show what a model takes. They hold nothing of the user's but column names."""

from collections.abc import Sequence
from string import ascii_uppercase

import numpy as np
import pyarrow as pa

from autoctr.schema import Column, Schema
from autoctr.values.nested import source_name, sparse_pair
from autoctr.values.table import ArrowTable

_ROWS = range(12)
_FIRST_TIME = np.datetime64("2000-01-03T12:00:00")


def made_up_examples(schema: Schema, names: Sequence[str]) -> ArrowTable:
    """`names` are the columns of real rows, which tell whether numbers come as a vector or a sparse row."""
    cells: dict[str, pa.Array] = {}
    vector_widths: dict[str, int] = {}
    for column in schema.features:
        source = source_name(column.name, names) or column.name
        place = column.name[len(source) + 1 :]
        if place.isdecimal():
            vector_widths[source] = max(int(place), vector_widths.get(source, 0))
        elif not column.indices:
            cells[column.name] = _cells(column)
    for name, width in vector_widths.items():
        cells[name] = pa.array([[row + 0.5] * width for row in _ROWS])
    if indices := [column.indices[0][0] for column in schema.features if column.indices]:
        ids, values = sparse_pair(names) or ("ids", "values")
        cells[ids] = pa.array([indices] * len(_ROWS))
        cells[values] = pa.array([[1.0] * len(indices)] * len(_ROWS))
    return ArrowTable(pa.table(cells))


def _cells(column: Column) -> pa.Array:
    if column.role == "number":
        return pa.array(_ROWS, pa.float64())
    if column.role == "time":
        return pa.array(_FIRST_TIME + np.array(_ROWS) * np.timedelta64(25, "h"))
    n_values = 2 if column.holds_lists else 1
    return pa.array(
        column.separator.join(f"example{ascii_uppercase[row + n]}" for n in range(n_values)) for row in _ROWS
    )
