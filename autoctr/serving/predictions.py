"""Streams a table's predictions as CSV."""

import csv
from collections.abc import Sequence
from itertools import repeat
from typing import TextIO

import pyarrow as pa
import pyarrow.compute as pc

from autoctr.data.cells import is_list, to_text
from autoctr.data.parsing import column_positions, with_fields
from autoctr.data.readers.table import Table
from autoctr.data.schema import find_column
from autoctr.serving.model import Model


def write_predictions(model: Model, table: Table, keep: Sequence[str], stream: TextIO) -> int:
    table = with_fields(table, model.encoder.schema)
    names = table.names if table.has_header else list(column_positions(table, model.encoder.schema))
    kept = [find_column(name, names, "column to keep") for name in keep]
    raw_batches = filter(len, table.batches()) if kept else repeat(None)
    writer = csv.writer(stream, lineterminator="\n")
    # The header waits for the first batch, so that a missing column prints nothing but its error.
    header = [[*_as_text(pa.array([names[position] for position in kept], pa.string())), "probability"]]
    n_rows = 0
    for probabilities, raw in zip(model.predict_batches(table), raw_batches, strict=False):
        columns = [_as_text(raw.column(position)) for position in kept if raw is not None]
        writer.writerows(header)
        writer.writerows(zip(*columns, (f"{value:.9g}" for value in probabilities.tolist()), strict=True))
        header, n_rows = [], n_rows + len(probabilities)
    writer.writerows(header)
    return n_rows


def _as_text(cells: pa.Array) -> list[str | None]:
    """A spreadsheet would run a cell such as `=A1`, so it gets the apostrophe that marks text."""
    text = pc.binary_join(cells.cast(pa.list_(pa.string())), "|") if is_list(cells) else to_text(cells)
    is_formula = pc.and_not(
        pc.match_substring_regex(text, r"^[=+\-@\t\r]"),
        pc.match_substring_regex(text, r"^[+-][\d.,]*([eE][+-]?\d+)?$"),
    )
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text).to_pylist()
