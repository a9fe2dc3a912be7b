"""Arrow has several layouts for the same values. Readers hand over the plainest."""

from functools import cache

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from autoctr.values.text import is_list, plain


def plain_cells(cells: pa.Array) -> pa.Array:
    """The same values in their plain layout, inside lists too. UUIDs keep their type."""
    if isinstance(cells.type, pa.UuidType):
        return cells
    cells = plain(cells)
    if pa.types.is_binary_view(cells.type):
        return cells.cast(pa.binary())
    if not is_list(cells):
        return cells
    items = plain_cells(cells.flatten())
    if isinstance(cells, pa.ListArray | pa.FixedSizeListArray) and items.type == cells.type.value_type:
        return cells
    return lists_of(pc.list_value_length(cells), items, cells.is_null())


def lists_of(lengths: pa.Array, items: pa.Array, is_missing: pa.Array) -> pa.ListArray:
    ends = pc.cumulative_sum(lengths.cast(pa.int32()).fill_null(0))
    offsets = pa.concat_arrays([pa.array([0], pa.int32()), ends])
    return pa.ListArray.from_arrays(offsets, items, mask=is_missing)


@cache
def register_pandas_types() -> None:
    """Arrow knows pandas' intervals and periods in a file only after it has converted one."""
    pa.array(pd.arrays.IntervalArray.from_breaks([0, 1]))
