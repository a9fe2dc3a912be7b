"""Writes predictions as CSV, TSV, JSON Lines or Parquet."""

import csv
import io
import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import PurePath
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from autoctr.errors import InputError
from autoctr.io.readers.column_types import as_type
from autoctr.io.readers.compression import is_compressed
from autoctr.io.readers.formats import is_other_format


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
    n_rows = 0
    for batch in batches:
        text = io.StringIO()
        writer = csv.writer(text, delimiter=separator, lineterminator="\n")
        if n_rows == 0:
            writer.writerow(_without_formulas(pa.array(batch.column_names)))
        kept, numbers = batch.columns[:-n_numbers], batch.columns[-n_numbers:]
        writer.writerows(
            zip(
                *map(_without_formulas, kept),
                *(_digits(own, "") if _is_number(own) else _without_formulas(own) for own in numbers),
                strict=True,
            )
        )
        stream.write(text.getvalue().encode())
        n_rows += len(batch)
    return n_rows


def _write_json_lines(batches: Iterator[pa.RecordBatch], stream: BinaryIO, n_numbers: int) -> int:
    n_rows = 0
    for batch in batches:
        keys = [_json(name) for name in batch.column_names]
        kept, numbers = batch.columns[:-n_numbers], batch.columns[-n_numbers:]
        lines = []
        for values in zip(
            *map(_json_cells, kept),
            *(_digits(own, "null") if _is_number(own) else _json_cells(own) for own in numbers),
            strict=True,
        ):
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


def _is_number(predictions: pa.Array) -> bool:
    """A class's likeliest value is text."""
    return pa.types.is_floating(predictions.type)


def _digits(numbers: pa.Array, missing: str) -> list[str]:
    return [missing if math.isnan(value) else f"{value:.9g}" for value in numbers.to_numpy(False).tolist()]


def _without_formulas(text: pa.Array) -> list[str | None]:
    """A spreadsheet would run a cell such as `=A1`, so it gets the apostrophe that marks text."""
    is_formula = pc.and_not(
        pc.match_substring_regex(text, r"^[=+\-@\t\r]"),
        pc.match_substring_regex(text, r"^[+-][\d.,]*([eE][+-]?\d+)?$"),
    )
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text).to_pylist()


def _json_cells(cells: pa.Array) -> list[str]:
    """Each cell in JSON. What JSON has no type for, such as a time, becomes text."""
    kind = cells.type
    if pa.types.is_decimal(kind):
        return as_type(cells, pa.string()).fill_null("null").to_pylist()
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    if not (is_number or pa.types.is_boolean(kind) or pa.types.is_nested(kind)):
        cells = as_type(cells, pa.string())
    return [_json(cell) for cell in cells.to_pylist()]


def _json(value: Any) -> str:
    return json.dumps(_finite(value), ensure_ascii=False, default=str)


def _finite(value: Any) -> Any:
    """The value with null for NaN and infinity, which JSON lacks."""
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
