"""Arrow has several layouts for the same values. Readers hand over the plainest."""

from functools import cache

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc


def plain_cells(cells: pa.Array) -> pa.Array:
    """The same values with no dictionary, views or runs. pandas' intervals become their text."""
    kind = cells.type
    if pa.types.is_dictionary(kind):
        return plain_cells(cells.dictionary).take(cells.indices)
    if pa.types.is_run_end_encoded(kind):
        return plain_cells(pc.run_end_decode(cells))
    if pa.types.is_large_string(kind) or pa.types.is_string_view(kind):
        return cells.cast(pa.string())
    if pa.types.is_binary_view(kind):
        return cells.cast(pa.binary())
    if isinstance(cells, pa.ListArray | pa.LargeListArray | pa.ListViewArray | pa.LargeListViewArray):
        return _plain_lists(cells)
    if isinstance(kind, pa.BaseExtensionType):
        return _plain_extension(cells)
    return cells


def lists_of(lengths: pa.Array, items: pa.Array, is_missing: pa.Array) -> pa.ListArray:
    ends = pc.cumulative_sum(lengths.cast(pa.int32()).fill_null(0))
    offsets = pa.concat_arrays([pa.array([0], pa.int32()), ends])
    return pa.ListArray.from_arrays(offsets, items, mask=is_missing)


@cache
def register_pandas_types() -> None:
    """Arrow knows pandas' intervals and periods in a file only after it has converted one."""
    pa.array(pd.arrays.IntervalArray.from_breaks([0, 1]))


def _plain_lists(cells: pa.Array) -> pa.Array:
    if isinstance(cells, pa.MapArray):
        return cells
    items = plain_cells(cells.flatten())
    if isinstance(cells, pa.ListArray) and items.type == cells.type.value_type:
        return cells
    return lists_of(pc.list_value_length(cells), items, cells.is_null())


def _plain_extension(cells: pa.Array) -> pa.Array:
    name = cells.type.extension_name
    if name == "pandas.interval":
        return pa.array(cells.to_pandas().astype("string"), pa.string())
    if name == "pandas.period":
        return pa.array(cells.to_pandas().dt.to_timestamp())
    if name == "arrow.uuid":
        return cells
    return plain_cells(cells.storage)
