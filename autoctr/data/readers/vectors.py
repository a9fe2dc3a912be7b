"""Shows a vector `emb` as the numbers `emb.1`, `emb.2`, ..., and a struct `user` as `user.age`."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr.data.readers.arrow_types import lists_of, plain_cells
from autoctr.data.readers.sparse import sparse_pair
from autoctr.data.readers.table import Table, checked_names
from autoctr.data.schema import Role, Schema, name_key
from autoctr.data.values.text import is_list, to_words
from autoctr.errors import InputError

_SAMPLE_ROWS = 10_000
_NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf)$"


class NestedTable(Table):
    """A table with more columns, each of which is a place in a vector or a field of a struct."""

    def __init__(self, table: Table, added: Mapping[str, Sequence[str]], *, keeps_sources: bool) -> None:
        """`added` has, for each source column, what follows its name in those of the new columns."""
        self._table = table
        self._added = added
        self.title = table.title
        self.parse_options = table.parse_options
        self.omits_empty_columns = table.omits_empty_columns
        self.likely_decimal = table.likely_decimal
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
        numbers: dict[str, Role] = {name: "number" for names in self._inner_names.values() for name in names}
        return {**self._table.declared_roles, **numbers}

    @property
    def stored_types(self) -> Mapping[str, pa.DataType]:
        return self._table.stored_types

    def untyped_names(self) -> set[str]:
        return self._table.untyped_names()

    def place_of(self, name: str, row: int) -> str:
        return self._table.place_of(name, row)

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
        if pa.types.is_struct(cells.type) or not all(key.isdecimal() for key in keys):
            return [self._field(name, cells, key) for key in keys]
        vectors = _as_vectors(cells)
        lengths = pc.list_value_length(vectors).fill_null(0).to_numpy()
        width = max(map(int, keys))
        if lengths.max(initial=0) > width:
            row = int(np.argmax(lengths > width))
            raise InputError(
                f"{self.title}, data row {n_rows_before + row + 1}, column {name!r}: this vector has "
                f"{lengths[row]} numbers, and the first rows of the training data have at most {width}"
            )
        numbers = _typed(vectors.flatten())
        starts = np.cumsum(lengths) - lengths
        return [numbers.take(pa.array(starts + int(key) - 1, mask=lengths < int(key))) for key in keys]

    def _field(self, name: str, cells: pa.Array, key: str) -> pa.Array:
        for step in key.split("."):
            if cells.null_count == len(cells):
                return pa.nulls(len(cells))
            fields = list(map(name_key, cells.type.names)) if pa.types.is_struct(cells.type) else []
            if name_key(step) not in fields:
                raise InputError(f"{self.title} has no column {f'{name}.{key}'!r}")
            cells = pc.struct_field(cells, fields.index(name_key(step)))
        return plain_cells(cells)


def source_name(name: str, names: Sequence[str]) -> str | None:
    """Which of a table's columns a schema's column is read from: `emb` for `emb.3`, or else its namesake."""
    return _source(name, {name_key(own): own for own in names})


def with_nested_columns(table: Table, schema: Schema) -> Table:
    """The table with those of the schema's columns that it holds inside a vector or a struct."""
    if not table.has_header:
        return table
    own_names = {name_key(name): name for name in table.names}
    # A column that the schema has whole is no vector: pandas names a second `price` column `price.1`.
    whole = {name_key(column.name) for column in schema.columns}
    added: dict[str, list[str]] = {}
    for column in schema.columns:
        source = _source(column.name, own_names)
        if source and name_key(column.name) not in own_names and name_key(source) not in whole:
            key = column.name.split(".", source.count(".") + 1)[-1]
            if column.role != "ignored" or key.isdecimal():
                added.setdefault(source, []).append(key)
    return NestedTable(table, added, keeps_sources=True) if added else table


def spread_vectors(table: Table, given: Schema, named: Collection[str] = ()) -> Table:
    """The training table with numbers in place of each vector, unless the user gave that column a role."""
    if not table.has_header:
        return table
    settled = {name_key(name) for name in (*named, *(column.name for column in given.columns))}
    settled |= {name_key(name) for name in sparse_pair(table.names) or ()}
    taken = {name_key(name) for name in table.names}
    sample = table.head(_SAMPLE_ROWS if len(table.names) < 100 else _SAMPLE_ROWS // 10)
    added = {}
    for number, (name, cells) in enumerate(zip(table.names, sample.columns, strict=True), start=1):
        is_settled = name_key(name) in settled or str(number) in settled or name in table.declared_roles
        if not is_settled and name_key(f"{name}.1") not in taken and (width := _vector_width(cells)):
            added[name] = [str(place) for place in range(1, width + 1)]
    if not added:
        return table
    vector = next(iter(added))
    for wanted in sorted(settled - taken):
        if wanted.isdecimal() and int(wanted) > table.names.index(vector) + 1:
            raise InputError(f"give column {wanted} by its name: the vector {vector!r} shifts the columns")
    spread = NestedTable(table, added, keeps_sources=False)
    checked_names(spread.names, f"{table.title}, with one column for each number in {vector!r},")
    return spread


def _source(name: str, own_names: Mapping[str, str]) -> str | None:
    while name and name_key(name) not in own_names:
        name = name.rpartition(".")[0]
    return own_names.get(name_key(name))


def _as_vectors(cells: pa.Array) -> pa.Array:
    """Lists of numbers. Text is split, whether it is `[0.1, 0.2]`, `[0.1 0.2]` or `0.1|0.2`."""
    if is_list(cells) and not pa.types.is_string(cells.values.type):
        return cells
    if is_list(cells):
        items = cells.flatten().fill_null("nan")
        cells = pc.binary_join(lists_of(pc.list_value_length(cells), items, cells.is_null()), "|")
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


def _vector_width(cells: pa.Array) -> int:
    """The most numbers in a cell, or 0 if the cells are not lists of floats."""
    if is_list(cells):
        kind = cells.values.type
        is_typed = pa.types.is_floating(kind) or pa.types.is_decimal(kind)
        if not is_typed and not pa.types.is_string(kind):
            return 0
    elif pa.types.is_string(cells.type) and _any_match(cells, r"^\s*\[.*\.|\..*\||\|.*\."):
        is_typed = False
    else:
        return 0
    vectors = _as_vectors(cells)
    numbers = vectors.flatten()
    if not is_typed:
        numbers = to_words(numbers).drop_null()
        if not _any_match(numbers, r"\.") or not pc.all(pc.match_substring_regex(numbers, _NUMBER)).as_py():
            return 0
    values = numbers.cast(pa.float64()).to_numpy(zero_copy_only=False)
    lengths = set(pc.list_value_length(vectors).drop_null().to_pylist()) - {0}
    # Whole numbers in lists of several lengths are ids, which a missing one has turned into floats.
    are_ids = len(lengths) > 1 and not (values[np.isfinite(values)] % 1).any()
    return 0 if are_ids else max(lengths, default=0)


def _any_match(text: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())
