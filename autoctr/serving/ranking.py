"""Encodes one user's context once, beside many candidates."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from autoctr.data.arrays import Rows
from autoctr.data.encoding.encoder import Encoder
from autoctr.data.readers.frames import Frame, as_table
from autoctr.data.readers.parsing import Values, column_positions, parse_table
from autoctr.data.readers.table import BATCH_ROWS, ArrowTable, Table
from autoctr.errors import InputError


def encode_request(encoder: Encoder, context: Frame, candidates: Frame) -> Rows:
    """A column that both have is the candidates'."""
    if isinstance(context, pd.Series | Mapping) and not _has_only_columns(context):
        context = [dict(context.items())]
    one = _titled(context, "the context")
    many = _titled(candidates, "the candidates")
    n_rows = len(many.content)
    if len(one.content) != 1:
        raise InputError(f"the context must be one row, and not {len(one.content):,}")
    if n_rows > BATCH_ROWS:
        raise InputError(f"there are {n_rows:,} candidates, and the limit is {BATCH_ROWS:,}; use `predict`")
    fields = encoder.encode_fields(_parsed(encoder, one, many), n_rows) if n_rows else ()
    return Rows(fields, np.zeros(n_rows, np.uint8))


def _has_only_columns(context: Mapping[str, object]) -> bool:
    """Whether it is written as columns of one cell each, like `{"user": ["u1"]}`."""
    return all(isinstance(cells, list) and len(cells) == 1 for _, cells in context.items())


def _titled(frame: Frame, title: str) -> ArrowTable:
    table = ArrowTable(as_table(frame).content.combine_chunks())
    table.title = title
    return table


def _parsed(encoder: Encoder, context: Table, candidates: Table) -> dict[str, Values]:
    parsed: dict[str, Values] = {}
    for table in map(encoder.joined, (candidates, context)):
        present = column_positions(table, encoder.schema)
        columns = [own for own in encoder.columns if own.name in present and own.name not in parsed]
        parsed |= next(parse_table(table, encoder.schema, columns))
    for column in encoder.columns:
        if column.name not in parsed:
            raise InputError(f"neither the context nor the candidates have the column {column.name!r}")
    return parsed
