"""Makes fields of sparse rows, so that there is something for interactions to be between."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr.errors import InputError
from autoctr.io.readers.table import Table
from autoctr.jit import kernel
from autoctr.schema import Column, Role, name_key
from autoctr.tasks.task import Array
from autoctr.values.text import is_list

MAX_FIELDS = 100
"""The most fields of categories, and of numbers. Indices that fit in none make one more, a list."""


def sparse_pair(names: Sequence[str]) -> tuple[str, str] | None:
    """The columns that would make a sparse row: `ids` and `values`, or `feat_ids` and `feat_vals`."""
    by_key = {name_key(name): name for name in names}
    for key, name in by_key.items():
        if match := re.fullmatch(r"(.*_|)(ids|indices)", key):
            for partner in (f"{match[1]}values", f"{match[1]}vals"):
                if partner in by_key:
                    return name, by_key[partner]
    return None


@dataclass(frozen=True)
class _Entries:
    """The entries of a batch that are not zero, row by row."""

    n_rows: int
    rows: Array
    indices: Array
    values: Array

    @classmethod
    def of(cls, batch: pa.RecordBatch, title: str) -> Self:
        pair = sparse_pair(batch.column_names)
        if pair is None or not all(is_list(batch[name]) for name in pair):
            raise InputError(
                f"{title} has no sparse rows, as the training data had: no lists `ids` and `values`"
            )
        lengths, value_lengths = (pc.list_value_length(batch[name]).fill_null(0).to_numpy() for name in pair)
        if (lengths != value_lengths).any():
            raise InputError(f"{title} has a row whose {pair[0]!r} and {pair[1]!r} differ in length")
        try:
            indices = batch[pair[0]].flatten().cast(pa.int64()).to_numpy()
            values = batch[pair[1]].flatten().cast(pa.float64()).to_numpy()
        except pa.ArrowException as error:
            raise InputError(f"{title}, columns {pair[0]!r} and {pair[1]!r}: {error}") from None
        rows = np.repeat(np.arange(len(batch)), lengths)
        return cls(len(batch), *(array[values != 0] for array in (rows, indices, values)))


class FieldsTable(Table):
    """A table of sparse rows, seen with a column for each field in place of `ids` and `values`."""

    def __init__(self, table: Table, fields: Sequence[Column]) -> None:
        self._table = table
        self._fields = fields
        self.title = table.title
        self.parse_options = table.parse_options
        self._others = [name for name in table.names if name not in (sparse_pair(table.names) or ())]
        runs = sorted((*run, place) for place, field in enumerate(fields) for run in field.indices)
        self._firsts, self._lasts, self._owners = np.array(runs).T

    @property
    def names(self) -> list[str]:
        return [*self._others, *(field.name for field in self._fields)]

    @property
    def declared_roles(self) -> Mapping[str, Role]:
        return self._table.declared_roles

    def untyped_names(self) -> set[str]:
        return self._table.untyped_names()

    def place_of(self, name: str, row: int) -> str:
        return self._table.place_of(name, row)

    def batches(self) -> Iterator[pa.RecordBatch]:
        for batch in self._table.batches():
            entries = _Entries.of(batch, self.title)
            # An index that the schema does not list is an unseen value of the field before it.
            runs = (np.searchsorted(self._firsts, entries.indices, side="right") - 1).clip(min=0)
            is_listed = (self._firsts[runs] <= entries.indices) & (entries.indices <= self._lasts[runs])
            owners = self._owners[runs]
            fields = [_cells(f, entries, owners == place, is_listed) for place, f in enumerate(self._fields)]
            yield pa.record_batch([*batch.select(self._others).columns, *fields], names=self.names)


def _cells(field: Column, entries: _Entries, is_own: Array, is_listed: Array) -> pa.Array:
    if field.role == "list":
        offsets = np.searchsorted(entries.rows[is_own], np.arange(entries.n_rows + 1))
        return pa.ListArray.from_arrays(offsets.astype(np.int32), entries.indices[is_own])
    if field.role == "number":
        values = np.where(is_own & is_listed, entries.values, 0)
        return pa.array(np.bincount(entries.rows, values, entries.n_rows))
    cells = np.full(entries.n_rows, -1)
    for chosen in (is_own & ~is_listed, is_own & is_listed):
        cells[entries.rows[chosen]] = entries.indices[chosen]
    return pa.array(cells, mask=cells == -1)


def find_fields(sample: pa.RecordBatch, title: str) -> list[Column]:
    """Groups indices that never share a row into fields. An index whose value varies is a number."""
    entries = _Entries.of(sample, title)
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
        own = runs[groups[run_starts] == group].tolist()
        first = own[0][0]
        last = own[-1][1]
        role, reason = _role_and_reason(group)
        name = f"index {first}" if first == last else f"indices {first}-{last}"
        fields.append(Column(name=name, role=role, reason=reason, indices=own))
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
            own = rows[starts[index] : starts[index + 1]]
            group = group if are_ranges else 0
            while group < MAX_FIELDS and is_taken[group][own].any():
                group += 1
            is_taken[group][own] = True
            groups[index] = group
        if group < min(MAX_FIELDS, 2 * longest_row):
            break
    return groups
