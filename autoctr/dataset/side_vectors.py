"""Frozen vectors for the values of an id column, copied to a memory-mapped file in the order of the ids."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr.errors import InputError
from autoctr.features.categories import Vocabulary
from autoctr.io.readers.formats import open_table
from autoctr.schema import Column, Schema, name_key
from autoctr.tasks.task import Array
from autoctr.values.cells import CellError, is_list, to_text, to_words
from autoctr.values.numbers import to_numbers
from autoctr.values.parsing import locating_errors, parse_cells

MAX_WIDTH = 4096
_BATCH_NUMBERS = 1 << 22


@dataclass(frozen=True)
class SideVectors:
    values: Vocabulary
    """The values that have a vector, in the file's order. Their counts are zero."""
    vectors: Array

    @classmethod
    def read(cls, column: Column, scratch: Path, schema: Schema) -> Self:
        path = Path(column.vectors or "")
        batches = _array_batches(path) if path.suffix.lower() == ".npy" else _table_batches(path, column)
        keys = []
        width = 0
        with scratch.open("wb") as file:
            for ids, vectors in batches:
                width = width or vectors.shape[1]
                if vectors.shape[1] != width:
                    raise InputError(
                        f"{path} has vectors of {width} numbers, and later of {vectors.shape[1]}"
                    )
                if not 0 < width <= MAX_WIDTH:
                    raise InputError(f"{path} has vectors of {width:,} numbers; they need 1 to {MAX_WIDTH:,}")
                if not (is_finite := np.isfinite(vectors).all(axis=1)).all():
                    value = ids[int(np.argmin(is_finite))].as_py()
                    raise InputError(f"{path}: the vector of {value!r} has a missing or infinite number")
                keys.append(np.asarray(parse_cells(ids, column, schema.format)))
                file.write(np.ascontiguousarray(vectors, np.float32).data)
        if not keys:
            raise InputError(f"{path} is empty: it has no vectors")
        values = Vocabulary.fit(np.concatenate(keys))
        if values.counts[0] > 1:
            raise InputError(f"{path} has several vectors for one {column.name!r}; keep one for each value")
        return cls(
            Vocabulary(values.keys, 0 * values.counts), np.memmap(scratch, np.float32, "r").reshape(-1, width)
        )

    def by_id(self, vocabulary: Vocabulary, path: Path) -> Array:
        """Return each id's vector, scaled to a mean square of 1. An id with no vector gets zeros."""
        ids = vocabulary.lookup(self.values.keys)
        width = self.vectors.shape[1]
        ordered = np.lib.format.open_memmap(path, "w+", np.float32, (len(vocabulary) + 1, width))
        parts = [
            slice(start, start + _BATCH_NUMBERS // width)
            for start in range(0, len(ids), _BATCH_NUMBERS // width)
        ]
        squares = sum(np.square(self.vectors[part], dtype=np.float64).sum() for part in parts)
        for part in parts:
            ordered[ids[part]] = self.vectors[part] / (np.sqrt(squares / self.vectors.size) or 1)
        return ordered


def _array_batches(path: Path) -> Iterator[tuple[pa.Array, Array]]:
    """Row 0 is the vector of the value 0, and so on."""
    try:
        vectors = np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"cannot read the vectors in {path}: {error}") from None
    if vectors.ndim != 2 or vectors.dtype.kind not in "fiu":
        raise InputError(
            f"{path} must hold a row of numbers for each value, not {vectors.dtype} {vectors.shape}"
        )
    step = max(1, _BATCH_NUMBERS // max(1, vectors.shape[1]))
    for start in range(0, len(vectors), step):
        part = vectors[start : start + step]
        yield pa.array(start + np.arange(len(part))), part


def _table_batches(path: Path, column: Column) -> Iterator[tuple[pa.Array, Array]]:
    """The value is in the column of the same name, or else the first. The rest are its vector."""
    table = open_table(path)
    names = [name_key(name) for name in table.names]
    id_place = names.index(name_key(column.name)) if name_key(column.name) in names else 0
    # A spreadsheet leaves empty columns behind, and a separator at the end of each line makes one.
    heads = enumerate(table.head(1000).columns)
    places = [
        n for n, cells in heads if n != id_place and (is_list(cells) or len(to_words(cells).drop_null()))
    ]
    n_rows_before = 0
    for batch in filter(len, table.batches()):
        parts = [np.zeros((len(batch), 0))]
        for place in places:
            with locating_errors(table, table.names[place], n_rows_before):
                number = table.with_parse_options(Column(name=table.names[place], role="number"))
                parts.append(_numbers(batch.column(place), number, may_be_joined=len(places) == 1))
        yield batch.column(id_place), np.hstack(parts)
        n_rows_before += len(batch)


def _numbers(cells: pa.Array, column: Column, may_be_joined: bool) -> Array:
    """Return the cells' numbers as [rows, numbers in a cell]."""
    if not is_list(cells):
        if not may_be_joined:
            return to_numbers(cells, column)[:, None]
        cells = pc.split_pattern_regex(pc.utf8_trim(to_text(cells), "[] "), r"[\s,;|]+")
    widths = pc.list_value_length(cells).fill_null(0).to_numpy()
    usual = int(np.bincount(widths).argmax())
    if (widths != usual).any():
        row = int(np.argmax(widths != usual))
        raise CellError(row, f"this vector has {widths[row]} numbers, and the others have {usual}")
    try:
        return to_numbers(cells.flatten(), column).reshape(len(cells), usual)
    except CellError as error:
        raise CellError(error.row // usual, error.problem) from None
