"""Writes predictions as CSV, TSV, JSON Lines or Parquet, with kept columns in types that lose nothing."""

import csv
import io
import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import PurePath
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from autoctr.errors import InputError
from autoctr.io.readers.compression import is_compressed
from autoctr.io.readers.formats import is_other_format
from autoctr.values.cells import is_list, json_cells, plain_cells, to_text
from autoctr.values.table import Table

_INTEGER = r"^(0|-?[1-9]\d*)$"
_FRACTION = r"^(0|-?[1-9]\d{0,14}|-?(0|[1-9]\d{0,14})\.\d+([eE][+-]?\d+)?|-?[1-9][eE][+-]\d\d)$"
_FLAG = r"^(?i:true|false)$"
_TYPES_OF_TEXT = (
    (_INTEGER, pa.int64()),
    (_INTEGER, pa.uint64()),
    (_FRACTION, pa.float64()),
    (_FLAG, pa.bool_()),
)


@dataclass(frozen=True)
class OutputFormat:
    write: Callable[[Iterator[pa.RecordBatch], BinaryIO, int], int]
    """Writes batches that end in this many of the model's numbers, and returns the number of rows."""
    is_typed: bool


def output_format(name: PurePath | None) -> OutputFormat:
    """The format that a file's name asks for, whether compressed or not. The default is CSV."""
    if name and is_compressed(name):
        name = name.with_suffix("")
    suffix = name.suffix.lower() if name else ""
    if suffix in (".parquet", ".pq"):
        return OutputFormat(_write_parquet, is_typed=True)
    if suffix in (".jsonl", ".ndjson", ".json"):
        return OutputFormat(_write_json_lines, is_typed=True)
    if is_other_format(suffix):
        raise InputError(f"cannot write a {suffix} file; name a .csv, .tsv, .jsonl or .parquet file")
    return OutputFormat(
        partial(_write_delimited, separator="\t" if suffix == ".tsv" else ","), is_typed=False
    )


def _write_delimited(
    batches: Iterator[pa.RecordBatch], stream: BinaryIO, n_numbers: int, separator: str
) -> int:
    """Arrow's writer would put all text in quotes, the header too."""
    n_rows = 0
    for batch in batches:
        text = io.StringIO()
        writer = csv.writer(text, delimiter=separator, lineterminator="\n")
        if n_rows == 0:
            writer.writerow(_without_formulas(pa.array(batch.column_names)))
        writer.writerows(_spelled_rows(batch, n_numbers, _without_formulas, missing=""))
        stream.write(text.getvalue().encode())
        n_rows += len(batch)
    return n_rows


def _write_json_lines(batches: Iterator[pa.RecordBatch], stream: BinaryIO, n_numbers: int) -> int:
    n_rows = 0
    for batch in batches:
        keys = [_json(name) for name in batch.column_names]
        lines = []
        for values in _spelled_rows(batch, n_numbers, _as_json, missing="null"):
            pairs = (f"{key}: {value}" for key, value in zip(keys, values, strict=True))
            lines.append("{" + ", ".join(pairs) + "}\n")
        stream.write("".join(lines).encode())
        n_rows += len(batch)
    return n_rows


def _write_parquet(batches: Iterator[pa.RecordBatch], stream: BinaryIO, n_numbers: int) -> int:
    first = next(batches)
    n_rows = len(first)
    with pyarrow.parquet.ParquetWriter(stream, first.schema) as writer:
        writer.write_batch(first)
        for batch in batches:
            writer.write_batch(batch)
            n_rows += len(batch)
    return n_rows


def _spelled_rows(
    batch: pa.RecordBatch, n_numbers: int, spell: Callable[[pa.Array], Sequence[str | None]], missing: str
) -> Iterator[tuple[str | None, ...]]:
    """The model's numbers have nine digits. Kept cells, and a class's likeliest value, are `spell`'s."""
    columns = [spell(cells) for cells in batch.columns[:-n_numbers]]
    for cells in batch.columns[-n_numbers:]:
        if pa.types.is_floating(cells.type):
            numbers = cells.to_numpy(zero_copy_only=False).tolist()
            columns.append([missing if math.isnan(number) else f"{number:.9g}" for number in numbers])
        else:
            columns.append(spell(cells))
    return zip(*columns, strict=True)


def _without_formulas(text: pa.Array) -> list[str | None]:
    """A spreadsheet would run a cell such as `=A1`, so it gets the apostrophe that marks text."""
    is_formula = pc.and_not(
        pc.match_substring_regex(text, r"^[=+\-@\t\r]"),
        pc.match_substring_regex(text, r"^[+-][\d.,]*([eE][+-]?\d+)?$"),
    )
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text).to_pylist()


def _as_json(cells: pa.Array) -> list[str]:
    if pa.types.is_decimal(cells.type):  # A number, with all its digits.
        return to_text(cells).fill_null("null").to_pylist()
    return [_json(cell) for cell in json_cells(cells).to_pylist()]


def _json(value: Any) -> str:
    return json.dumps(_finite(value), ensure_ascii=False, default=str)


def _finite(value: Any) -> Any:
    """The value with null for NaN and infinity, which JSON lacks."""
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


def column_types(table: Table, positions: Sequence[int]) -> list[pa.DataType]:
    """The type of each column as it is stored. Untyped text is numbers or flags only if all of it is.

    So `007` and `1e5` stay text, and so does a column whose files disagree beyond a number's width.
    """
    names = [table.names[position] for position in positions]
    stored = table.stored_types
    candidates: dict[str, list[pa.DataType]] = {}
    if unknown := [name for name in names if name not in stored]:
        untyped = table.untyped_names()
        for batch in table.batches():
            for name in unknown:
                if batch[name].null_count < len(batch):
                    kinds = _types_of(batch[name], name in untyped)
                    candidates[name] = _shared(candidates.get(name, kinds), kinds)
    return [
        _restorable(stored[name]) if name in stored else next(iter(candidates.get(name, ())), pa.string())
        for name in names
    ]


def as_type(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    """The cells in a type that `column_types` chose for them, or as text."""
    if cells.type == kind:
        return cells
    if cells.null_count == len(cells):
        return pa.nulls(len(cells), kind)
    if pa.types.is_string(kind):
        return _as_text(cells)
    if pa.types.is_dictionary(kind):
        return as_type(cells, kind.value_type).dictionary_encode().cast(kind)
    return cells.cast(kind)


def _as_text(cells: pa.Array) -> pa.Array:
    """The cells as text. Structs, maps and lists of them are written as JSON."""
    if pa.types.is_nested((cells.flatten() if is_list(cells) else cells).type):
        texts = [None if cell is None else json.dumps(cell, default=str) for cell in cells.to_pylist()]
        return pa.array(texts, pa.string())
    return to_text(cells)


def _restorable(kind: pa.DataType) -> pa.DataType:
    """The type itself, unless it is one whose cells the reader changed for good."""
    if pa.types.is_dictionary(kind):
        # Each batch has a dictionary of its own, which cannot keep the order or the size of the stored one.
        return pa.dictionary(pa.int32(), _restorable(kind.value_type))
    plain_kind = plain_cells(pa.nulls(0, kind)).type
    try:
        pa.nulls(0, plain_kind).cast(kind)
    except (pa.ArrowNotImplementedError, pa.ArrowTypeError):
        return plain_kind
    is_of_pandas = isinstance(kind, pa.ExtensionType)
    return plain_kind if is_of_pandas else kind


def _types_of(cells: pa.Array, is_untyped: bool) -> list[pa.DataType]:
    """The types that could hold these cells, the best first."""
    if is_list(cells) and is_untyped:
        return [pa.list_(kind) for kind in _types_of(cells.flatten(), is_untyped)]
    if not (is_untyped and pa.types.is_string(cells.type)):
        return [cells.type]
    return [*(kind for pattern, kind in _TYPES_OF_TEXT if _fits(cells, pattern, kind)), pa.string()]


def _fits(text: pa.Array, pattern: str, kind: pa.DataType) -> bool:
    if not pc.all(pc.match_substring_regex(text, pattern), min_count=0).as_py():
        return False
    try:
        text.cast(kind)
    except pa.ArrowInvalid:
        return False
    return True


def _shared(first: list[pa.DataType], second: list[pa.DataType]) -> list[pa.DataType]:
    """The types that hold the cells of both, where a narrower number may widen."""
    if common := [kind for kind in first if kind in second]:
        return common
    kinds = [*first[:1], *second[:1]]
    for is_of_family in (pa.types.is_signed_integer, pa.types.is_unsigned_integer, pa.types.is_floating):
        if len(kinds) == 2 and all(map(is_of_family, kinds)):
            return [max(kinds, key=lambda kind: kind.bit_width)]
    return []
