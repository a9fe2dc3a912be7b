"""Shows a vector `emb` as the numbers `emb.1`, `emb.2`, ..., and an object `user` as `user.age`."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr.errors import InputError
from autoctr.io.readers.arrow_types import lists_of
from autoctr.io.readers.sparse import sparse_pair
from autoctr.io.readers.structures import has_fixed_keys, holds_objects, leaves_of, may_lack_key, opened
from autoctr.io.readers.table import Table, checked_names
from autoctr.schema import Role, Schema, name_key
from autoctr.values.text import is_list, to_words

_SAMPLE_ROWS = 10_000
_ROWS_A_BATCH = 5000
_MAX_KEYS = 500
_NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf)$"


class NestedTable(Table):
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
        self._table = table
        self._added = added
        self._numbers = numbers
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
        return {**self._table.declared_roles, **dict.fromkeys(self._numbers, "number")}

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
        if all(key.isdecimal() for key in keys) and not holds_objects(cells):
            return self._places(name, cells, list(map(int, keys)), n_rows_before)
        found = {name_key(key): own for key, own in opened(cells).items()}
        vectors = defaultdict(list)
        for vector, _, place in (name_key(key).rpartition(".") for key in keys if name_key(key) not in found):
            if vector in found and place.isdecimal():
                vectors[vector].append(int(place))
        for vector, places in vectors.items():
            numbers = self._places(f"{name}.{vector}", found[vector], places, n_rows_before)
            found |= {f"{vector}.{place}": own for place, own in zip(places, numbers, strict=True)}
        for key in keys:
            if name_key(key) not in found and not may_lack_key(cells, key):
                raise InputError(f"{self.title} has no column {f'{name}.{key}'!r}")
        return [found.get(name_key(key), pa.nulls(len(cells))) for key in keys]

    def _places(self, name: str, cells: pa.Array, places: list[int], n_rows_before: int) -> list[pa.Array]:
        """Lists of several lengths may have a longer one. Only vectors that are all longer are others."""
        vectors = _as_vectors(cells)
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
    return _source(name, {name_key(own): own for own in names})


def with_nested_columns(table: Table, schema: Schema) -> Table:
    """The table with those of the schema's columns that it holds inside a vector or an object."""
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
            numbers += [f"{name}.{own}" for own in keys if width]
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
    if not all(has_fixed_keys(cells.type) for cells in objects.values()):  # A key may first come in any row.
        samples = (
            {name: batch[name][:: 1 + len(batch) // _ROWS_A_BATCH] for name in objects}
            for batch in table.batches()
        )
    counts: dict[str, Counter[str]] = {name: Counter() for name in objects}
    widths: dict[str, dict[str, int]] = {name: {} for name in objects}
    spellings: dict[str, str] = {}
    for sample in samples:
        for name, cells in sample.items():
            for spelled, own in leaves_of(cells).items():
                key = spellings.setdefault(name_key(spelled), spelled)
                counts[name][key] += len(own) - own.null_count
                widths[name][key] = max(widths[name].get(key, 0), _vector_width(own))
    kept = {name: dict(own.most_common(_MAX_KEYS)) for name, own in counts.items()}
    return {name: {key: n for key, n in widths[name].items() if key in kept[name]} for name in objects}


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
