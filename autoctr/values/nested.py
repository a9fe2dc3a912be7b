"""Columns inside cells: `emb.1` of a vector, `user.age` of an object, and the fields of sparse rows."""

import ast
import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr.errors import InputError
from autoctr.schema import Column, Role, Schema, name_key
from autoctr.tasks.task import Array
from autoctr.values.cells import cells_of, is_list, matches, plain_cells, to_words, with_items
from autoctr.values.table import Table, TableView

_N_TRIED = 20
_MAY_BE_OBJECT = re.compile(r"""\s*((\[\s*)?\{\s*["'\d][^:]*:|\[\(["'])""")


class NestedTable(TableView):
    """A table with more columns, each of which is a place in a vector or a key of an object."""

    def __init__(
        self,
        table: Table,
        added: Mapping[str, Sequence[str]],
        *,
        keeps_sources: bool,
        numbers: Collection[str] = (),
    ) -> None:
        """`added` has, for each source column, what follows its name in those of the new columns."""
        super().__init__(table)
        self._added = added
        self._numbers = numbers
        self._inner_names = {name: [f"{name}.{key}" for key in keys] for name, keys in added.items()}
        if keeps_sources:
            names = [*table.names, *(inner for names in self._inner_names.values() for inner in names)]
        else:
            names = [inner for name in table.names for inner in self._inner_names.get(name, [name])]
        self._names = names

    @property
    def names(self) -> list[str]:
        return self._names

    @property
    def declared_roles(self) -> Mapping[str, Role]:
        return {**self._table.declared_roles, **dict.fromkeys(self._numbers, "number")}

    def batches(self) -> Iterator[pa.RecordBatch]:
        n_rows_before = 0
        for batch in self._table.batches():
            columns = dict(zip(self._table.names, batch.columns, strict=True))
            for name, keys in self._added.items():
                inner = self._inner_cells(name, columns[name], keys, n_rows_before)
                columns.update(zip(self._inner_names[name], inner, strict=True))
            yield pa.record_batch([columns[name] for name in self.names], names=self.names)
            n_rows_before += len(batch)

    def _inner_cells(
        self, name: str, cells: pa.Array, keys: Sequence[str], n_rows_before: int
    ) -> list[pa.Array]:
        if all(key.isdecimal() for key in keys) and not holds_objects(cells):
            return self._places(name, cells, list(map(int, keys)), n_rows_before)
        found = {name_key(key): inner for key, inner in opened(cells).items()}
        vectors = defaultdict(list)
        for vector, _, place in (name_key(key).rpartition(".") for key in keys if name_key(key) not in found):
            if vector in found and place.isdecimal():
                vectors[vector].append(int(place))
        for vector, places in vectors.items():
            numbers = self._places(f"{name}.{vector}", found[vector], places, n_rows_before)
            found |= dict(zip((f"{vector}.{place}" for place in places), numbers, strict=True))
        for key in keys:
            if name_key(key) not in found and not _may_lack_key(cells, key):
                raise InputError(f"{self.title} has no column {f'{name}.{key}'!r}")
        return [found.get(name_key(key), pa.nulls(len(cells))) for key in keys]

    def _places(self, name: str, cells: pa.Array, places: list[int], n_rows_before: int) -> list[pa.Array]:
        """Lists of several lengths may have a longer one. Only vectors that are all longer are others."""
        vectors = as_vectors(cells)
        lengths = pc.list_value_length(vectors).fill_null(0).to_numpy()
        width = max(places)
        if not n_rows_before and lengths.any() and lengths[lengths > 0].min() > width:
            row = int(np.argmax(lengths > width))
            raise InputError(
                f"{self.place_of(name, row + 1)}: this vector has {lengths[row]} numbers, "
                f"and the first rows of the training data have at most {width}"
            )
        numbers = _typed(vectors.flatten())
        starts = np.cumsum(lengths) - lengths
        return [numbers.take(pa.array(starts + place - 1, mask=lengths < place)) for place in places]


def source_name(name: str, names: Sequence[str]) -> str | None:
    """Which of a table's columns a schema's column is read from: `emb` for `emb.3`, or else its namesake."""
    return _source(name, {name_key(spelled): spelled for spelled in names})


def with_nested_columns(table: Table, schema: Schema) -> Table:
    """The table with those of the schema's columns that it holds inside a vector or an object."""
    if not table.has_header:
        return table
    spellings = {name_key(name): name for name in table.names}
    # A column that the schema has whole is no vector: pandas names a second `price` column `price.1`.
    whole = {name_key(column.name) for column in schema.columns}
    added: dict[str, list[str]] = {}
    for column in schema.columns:
        source = _source(column.name, spellings)
        if source and name_key(column.name) not in spellings and name_key(source) not in whole:
            key = column.name.split(".", source.count(".") + 1)[-1]
            if column.role != "ignored" or key.isdecimal():
                added.setdefault(source, []).append(key)
    return NestedTable(table, added, keeps_sources=True) if added else table


def _source(name: str, spellings: Mapping[str, str]) -> str | None:
    while name and name_key(name) not in spellings:
        name = name.rpartition(".")[0]
    return spellings.get(name_key(name))


def as_vectors(cells: pa.Array) -> pa.Array:
    """Lists of numbers. Text is split, whether it is `[0.1, 0.2]`, `[0.1 0.2]` or `0.1|0.2`."""
    if is_list(cells) and not pa.types.is_string(cells.values.type):
        return cells
    if is_list(cells):
        cells = pc.binary_join(with_items(cells, cells.flatten().fill_null("nan")), "|")
    if pa.types.is_nested(cells.type):
        return pa.nulls(len(cells), pa.list_(pa.string()))
    text = pc.utf8_trim(to_words(cells), "[](){} \r\n")
    return pc.split_pattern_regex(pc.if_else(pc.equal(text, ""), None, text), r"\s*[,;|]\s*|\s+")


def _typed(numbers: pa.Array) -> pa.Array:
    """A list's numbers have decimal points, whatever mark the file's other columns have."""
    if not pa.types.is_string(numbers.type):
        return numbers
    try:
        return to_words(numbers).cast(pa.float64())
    except pa.ArrowInvalid:  # The column's parser finds the cell, and names it.
        return numbers


def holds_objects(cells: pa.Array) -> bool:
    """Whether the cells are structs or maps, lists of them, or text that mostly spells those."""
    if is_list(cells):
        cells = cells.flatten()
    if not pa.types.is_string(cells.type):
        return pa.types.is_struct(cells.type) or pa.types.is_map(cells.type)
    texts = cells.drop_null().unique()[:_N_TRIED].to_pylist()
    return 2 * sum(_is_object(_decoded(text)) for text in texts) >= max(1, len(texts))


def opened(cells: pa.Array) -> dict[str, pa.Array]:
    """Each key's cells. Keys inside keys are joined by dots, and a list of objects gives lists."""
    if not pa.types.is_struct(cells.type):
        return _opened_one_by_one(cells)
    columns = {}
    for key, field in zip(cells.type.names, map(plain_cells, cells.flatten()), strict=True):
        columns[key] = field
        if holds_objects(field):
            columns |= {f"{key}.{inner_key}": inner for inner_key, inner in opened(field).items()}
    return columns


def _may_lack_key(cells: pa.Array, key: str) -> bool:
    """Whether an absent key is only missing: not so for a struct's field, or where no cell is an object."""
    if pa.types.is_struct(cells.type):
        fields = [f"{name_key(name)}." for name in cells.type.names]
        return cells.null_count == len(cells) or name_key(key).startswith(tuple(fields))
    if pa.types.is_nested(cells.type):
        return True
    words = to_words(cells).drop_null()
    return not len(words) or bool(matches(words, r"^[\[{]").any())


def _opened_one_by_one(cells: pa.Array) -> dict[str, pa.Array]:
    spellings: dict[str, str] = {}
    found: dict[str, dict[int, Any]] = defaultdict(dict)
    for row, cell in enumerate(cells.to_pylist()):
        content = list(map(_decoded, cell)) if isinstance(cell, list) else _decoded(cell)
        for path, leaf in _leaves(content, ()):
            if key := ".".join(path):
                found[spellings.setdefault(name_key(key), key)][row] = leaf
    return {key: cells_of([leaves.get(row) for row in range(len(cells))]) for key, leaves in found.items()}


def _leaves(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(inner, (*path, str(key)))
    elif _is_object(value):
        pairs = list(map(_key_and_value, value))
        if all(pairs):
            yield from _leaves(dict(filter(None, pairs)), path)
            return
        lists: dict[tuple[str, ...], list[Any]] = defaultdict(list)
        for item in value:
            for inner_path, leaf in _leaves(item, path):
                lists[inner_path] += leaf if isinstance(leaf, list) else [leaf]
        yield from lists.items()
    elif value is not None:
        yield path, value


def _key_and_value(item: Any) -> tuple[str, Any] | None:
    """A map's entry, or an object that stands for one. GA4 keeps the value in a field for its type."""
    if isinstance(item, tuple) and len(item) == 2:
        return str(item[0]), item[1]
    fields = {str(key).lower(): value for key, value in item.items()} if isinstance(item, dict) else {}
    key = fields.pop("key", None) or fields.pop("name", None)
    if key is None or fields.keys() - {"value"}:
        return None
    value = fields.get("value")
    if isinstance(value, dict) and (typed := [name for name in value if str(name).lower().endswith("value")]):
        value = next((value[name] for name in typed if value[name] is not None), None)
    return str(key), value


def _is_object(value: Any) -> bool:
    items = value if isinstance(value, list) else [value]
    return any(isinstance(item, dict | tuple) for item in items)


def _decoded(cell: Any) -> Any:
    """Text in braces or brackets as what it spells, in JSON or as Python prints it."""
    if isinstance(cell, str) and _MAY_BE_OBJECT.match(cell):
        for decode in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError):
                return decode(cell.strip())
    return cell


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
class SparseEntries:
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


class FieldsTable(TableView):
    """A table of sparse rows, seen with a column for each field in place of `ids` and `values`."""

    def __init__(self, table: Table, fields: Sequence[Column]) -> None:
        super().__init__(table)
        self._fields = fields
        self.has_header = True  # The fields have names, whatever the file has.
        self._others = [name for name in table.names if name not in (sparse_pair(table.names) or ())]
        runs = sorted((*run, place) for place, field in enumerate(fields) for run in field.indices)
        self._firsts, self._lasts, self._owners = np.array(runs).T

    @property
    def names(self) -> list[str]:
        return [*self._others, *(field.name for field in self._fields)]

    def batches(self) -> Iterator[pa.RecordBatch]:
        for batch in self._table.batches():
            entries = SparseEntries.of(batch, self.title)
            # An index that the schema does not list is an unseen value of the field before it.
            runs = (np.searchsorted(self._firsts, entries.indices, side="right") - 1).clip(min=0)
            is_listed = (self._firsts[runs] <= entries.indices) & (entries.indices <= self._lasts[runs])
            owners = self._owners[runs]
            fields = [
                _field_cells(f, entries, owners == place, is_listed) for place, f in enumerate(self._fields)
            ]
            yield pa.record_batch([*batch.select(self._others).columns, *fields], names=self.names)


def _field_cells(field: Column, entries: SparseEntries, is_in_field: Array, is_listed: Array) -> pa.Array:
    if field.role == "list":
        offsets = np.searchsorted(entries.rows[is_in_field], np.arange(entries.n_rows + 1))
        return pa.ListArray.from_arrays(offsets.astype(np.int32), entries.indices[is_in_field])
    if field.role == "number":
        values = np.where(is_in_field & is_listed, entries.values, 0)
        return pa.array(np.bincount(entries.rows, values, entries.n_rows))
    cells = np.full(entries.n_rows, -1)
    for chosen in (is_in_field & ~is_listed, is_in_field & is_listed):
        cells[entries.rows[chosen]] = entries.indices[chosen]
    return pa.array(cells, mask=cells == -1)
