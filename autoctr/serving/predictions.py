"""Streams a table's predictions as CSV or Parquet."""

import csv
import io
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO, TypeVar

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from autoctr.data.arrays import to_probabilities
from autoctr.data.readers.parsing import column_positions, with_fields
from autoctr.data.readers.table import Table
from autoctr.data.schema import find_column
from autoctr.data.values.cells import to_joined_text
from autoctr.errors import InputError
from autoctr.serving.model import Model

Item = TypeVar("Item")


def predictions(model: Model, table: Table, keep: Sequence[str], heading: str) -> Iterator[pa.RecordBatch]:
    """The kept columns, then the probabilities. There is at least one batch."""
    table = with_fields(table, model.encoder.schema)
    names = table.names if table.has_header else list(column_positions(table, model.encoder.schema))
    kept = list(dict.fromkeys(find_column(name, names, "column to keep") for name in keep))
    headings = [*(names[position] for position in kept), heading]
    if heading in headings[:-1]:
        raise InputError(f"the column {heading!r} cannot be kept: the output has one of that name")
    is_empty = True
    for raw, rows in _read_ahead(model.encoder.encode_batches(table, labelled=False)):
        is_empty = False
        probabilities = to_probabilities(model.corrected_logits(rows))
        yield pa.record_batch([*map(raw.column, kept), pa.array(probabilities)], names=headings)
    if is_empty:
        yield pa.record_batch(
            [*(pa.array([], pa.string()) for _ in kept), pa.array([], pa.float64())], names=headings
        )


def write_csv(batches: Iterator[pa.RecordBatch], stream: BinaryIO) -> int:
    n_rows = 0
    for batch in batches:
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        if not n_rows:
            writer.writerow(_as_text(pa.array(batch.column_names)))
        *kept, probabilities = batch.columns
        numbers = [f"{value:.9g}" for value in probabilities.to_numpy().tolist()]
        writer.writerows(zip(*map(_as_text, kept), numbers, strict=True))
        stream.write(text.getvalue().encode())
        n_rows += len(batch)
    return n_rows


def write_parquet(batches: Iterator[pa.RecordBatch], stream: BinaryIO) -> int:
    first = next(batches)
    n_rows = len(first)
    with pyarrow.parquet.ParquetWriter(stream, first.schema) as writer:
        writer.write_batch(first)
        for batch in batches:
            try:
                writer.write_batch(batch.cast(first.schema))
            except pa.ArrowException as error:
                raise InputError(f"a kept column changes its type ({error}); write CSV instead") from None
            n_rows += len(batch)
    return n_rows


def _read_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """The next batch is read and encoded on another core while this one is scored."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


def _as_text(cells: pa.Array) -> list[str | None]:
    """A spreadsheet would run a cell such as `=A1`, so it gets the apostrophe that marks text."""
    text = to_joined_text(cells)
    is_formula = pc.and_not(
        pc.match_substring_regex(text, r"^[=+\-@\t\r]"),
        pc.match_substring_regex(text, r"^[+-][\d.,]*([eE][+-]?\d+)?$"),
    )
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text).to_pylist()
