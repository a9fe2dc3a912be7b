"""Finds the columns that a training table holds inside vectors, objects and sparse rows."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr.errors import InputError
from autoctr.jit import kernel
from autoctr.schema import Column, Role, Schema, name_key
from autoctr.tasks.task import Array
from autoctr.values.cells import is_list, matches, to_words
from autoctr.values.nested import NestedTable, SparseEntries, as_vectors, holds_objects, opened, sparse_pair
from autoctr.values.table import Table, checked_names

_SAMPLE_ROWS = 10_000
_ROWS_A_BATCH = 5000
_MAX_KEYS = 500
_NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf)$"

MAX_FIELDS = 100
"""The most fields of categories, and of numbers. Indices that fit in none make one more, a list."""


def spread_nested(table: Table, given: Schema, named: Collection[str] = ()) -> Table:
    """The training table with columns in place of each vector and object, unless the user gave it a role."""
    if not table.has_header:
        return table
    settled = {name_key(name) for name in (*named, *(column.name for column in given.columns))}
    settled |= {name_key(name) for name in sparse_pair(table.names) or ()}
    taken = {name_key(name) for name in table.names}
    sample = table.head(_SAMPLE_ROWS if len(table.names) < 100 else _SAMPLE_ROWS // 10)
    added: dict[str, list[str]] = {}
    objects = {}
    for number, (name, cells) in enumerate(zip(table.names, sample.columns, strict=True), start=1):
        is_settled = name_key(name) in settled or str(number) in settled or name in table.declared_roles
        if not is_settled and holds_objects(cells):
            objects[name] = cells
        elif not is_settled and name_key(f"{name}.1") not in taken and (width := _vector_width(cells)):
            added[name] = [str(place) for place in range(1, width + 1)]
    numbers = [f"{name}.{place}" for name, places in added.items() for place in places]
    for name, widths in _keys_of(objects, table).items():
        for key, width in widths.items():
            keys = [f"{key}.{place}" for place in range(1, width + 1)] or [key]
            numbers += [f"{name}.{inner}" for inner in keys if width]
            if name_key(f"{name}.{keys[0]}") not in taken:
                added.setdefault(name, []).extend(keys)
    if not added:
        return table
    first = next(name for name in table.names if name in added)
    for wanted in sorted(settled - taken):
        if wanted.isdecimal() and int(wanted) > table.names.index(first) + 1:
            raise InputError(f"give column {wanted} by its name: {first!r} stands for several columns")
    spread = NestedTable(table, added, keeps_sources=False, numbers=numbers)
    checked_names(spread.names, f"{table.title}, with one column for each value in {first!r},")
    return spread


def _keys_of(objects: Mapping[str, pa.Array], table: Table) -> dict[str, dict[str, int]]:
    """The commonest keys of each column of objects, each with its width if it holds a vector."""
    samples: Iterable[Mapping[str, pa.Array]] = [objects]
    if not all(_has_fixed_keys(cells.type) for cells in objects.values()):  # A key may first come in any row.
        samples = (
            {name: batch[name][:: 1 + len(batch) // _ROWS_A_BATCH] for name in objects}
            for batch in table.batches()
        )
    counts: dict[str, Counter[str]] = {name: Counter() for name in objects}
    widths: dict[str, dict[str, int]] = {name: {} for name in objects}
    spellings: dict[str, str] = {}
    for sample in samples:
        for name, cells in sample.items():
            for spelled, leaf in _leaves_of(cells).items():
                key = spellings.setdefault(name_key(spelled), spelled)
                counts[name][key] += len(leaf) - leaf.null_count
                widths[name][key] = max(widths[name].get(key, 0), _vector_width(leaf))
    kept = {name: dict(counter.most_common(_MAX_KEYS)) for name, counter in counts.items()}
    return {name: {key: n for key, n in widths[name].items() if key in kept[name]} for name in objects}


def _vector_width(cells: pa.Array) -> int:
    """The most numbers in a cell, or 0 if the cells are not lists of floats."""
    if is_list(cells):
        kind = cells.values.type
        is_typed = pa.types.is_floating(kind) or pa.types.is_decimal(kind)
        if not is_typed and not pa.types.is_string(kind):
            return 0
    elif pa.types.is_string(cells.type) and matches(cells, r"^\s*\[.*\.|\..*\||\|.*\.").any():
        is_typed = False
    else:
        return 0
    vectors = as_vectors(cells)
    numbers = vectors.flatten()
    if not is_typed:
        numbers = to_words(numbers).drop_null()
        if not matches(numbers, r"\.").any() or not matches(numbers, _NUMBER).all():
            return 0
    values = numbers.cast(pa.float64()).to_numpy(zero_copy_only=False)
    lengths = set(pc.list_value_length(vectors).drop_null().to_pylist()) - {0}
    # Whole numbers in lists of several lengths are ids, which a missing one has turned into floats.
    are_ids = len(lengths) > 1 and not (values[np.isfinite(values)] % 1).any()
    return 0 if are_ids else max(lengths, default=0)


def _has_fixed_keys(kind: pa.DataType) -> bool:
    """Whether the type alone tells which columns its cells open into."""
    if pa.types.is_struct(kind):
        return all(_has_fixed_keys(field.type) or not pa.types.is_nested(field.type) for field in kind)
    return False


def _leaves_of(cells: pa.Array) -> dict[str, pa.Array]:
    """As `opened`, without the keys that hold further objects."""
    return {key: inner for key, inner in opened(cells).items() if not holds_objects(inner)}


def find_fields(sample: pa.RecordBatch, title: str) -> list[Column]:
    """Groups indices that never share a row into fields. An index whose value varies is a number."""
    entries = SparseEntries.of(sample, title)
    if not len(entries.rows):
        raise InputError(f"{title} has no entries in its first rows")
    distinct, codes, counts = np.unique(entries.indices, return_inverse=True, return_counts=True)
    by_index = np.argsort(codes, kind="stable")
    starts = np.concatenate([[0], np.cumsum(counts)])
    values = entries.values[by_index]
    varies = np.bincount(codes[by_index], values != values[starts[:-1]].repeat(counts), len(distinct)) > 0
    # Rows scaled to unit length have one value throughout, which says nothing of any index.
    varies &= bool((entries.values != entries.values[np.searchsorted(entries.rows, entries.rows)]).any())
    commonest_first = np.argsort(np.where(varies, -counts, 0), kind="stable")
    numbers = np.sort(commonest_first[: min(MAX_FIELDS, np.count_nonzero(varies))])
    is_category = ~np.isin(np.arange(len(distinct)), numbers)

    places = np.arange(len(codes)) - np.searchsorted(entries.rows, entries.rows)
    groups = places[by_index][starts[:-1]]
    if (groups[codes] != places).any() or groups.max(initial=0) >= MAX_FIELDS:
        groups = _group_apart(entries.rows[by_index], starts, is_category, entries.n_rows)
    groups[numbers] = MAX_FIELDS + 1 + np.arange(len(numbers))

    fields = []
    run_starts = np.flatnonzero(np.diff(groups, prepend=-1))
    runs = np.stack([distinct[run_starts], distinct[np.append(run_starts[1:], len(groups)) - 1]], axis=1)
    for group in dict.fromkeys(groups[run_starts].tolist()):
        ranges = runs[groups[run_starts] == group].tolist()
        first = ranges[0][0]
        last = ranges[-1][1]
        role, reason = _role_and_reason(group)
        name = f"index {first}" if first == last else f"indices {first}-{last}"
        fields.append(Column(name=name, role=role, reason=reason, indices=ranges))
    return fields


def _role_and_reason(group: int) -> tuple[Role, str]:
    """Groups are numbered with the categories first, then the one list, and then the numbers."""
    if group < MAX_FIELDS:
        return "category", "indices that never share a row"
    if group == MAX_FIELDS:
        return "list", "indices that fit in no field"
    return "number", "an index whose value varies"


@kernel()
def _group_apart(rows: Array, starts: Array, is_category: Array, n_rows: int) -> Array:
    """Cuts the indices into ranges that never repeat in a row, as one-hot encoders lay fields out.

    Where indices are in no such order, each goes to the first group that has no entry in its rows.
    """
    groups = np.full(len(is_category), MAX_FIELDS)
    longest_row = np.bincount(rows).max()
    for are_ranges in (True, False):
        is_taken = np.zeros((MAX_FIELDS + 1, n_rows), np.bool_)
        group = 0
        for index in np.flatnonzero(is_category):
            its_rows = rows[starts[index] : starts[index + 1]]
            group = group if are_ranges else 0
            while group < MAX_FIELDS and is_taken[group][its_rows].any():
                group += 1
            is_taken[group][its_rows] = True
            groups[index] = group
        if group < min(MAX_FIELDS, 2 * longest_row):
            break
    return groups
