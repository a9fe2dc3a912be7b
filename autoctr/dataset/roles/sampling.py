"""Samples of a table: its first rows, and rows drawn from all of it."""

from collections.abc import Mapping
from typing import Self

import numpy as np
import pyarrow as pa

from autoctr.schema import Schema
from autoctr.tasks.task import Array
from autoctr.values.cells import plain, to_text
from autoctr.values.parsing import column_positions, with_fields
from autoctr.values.table import Table

SAMPLE_ROWS = 100_000
_MIN_SAMPLE_ROWS = 2000
_SAMPLE_CELLS = 5_000_000


def sample_of(table: Table) -> pa.RecordBatch:
    """The first rows, from which roles are guessed."""
    return table.head(sample_size(table))


def sample_size(table: Table) -> int:
    return min(SAMPLE_ROWS, max(_MIN_SAMPLE_ROWS, _SAMPLE_CELLS // len(table.names)))


class RowSample:
    """Rows drawn at random from batches as they pass. A table of the sample's size is kept whole."""

    def __init__(self, table: Table, positions: Mapping[str, int]) -> None:
        """`positions` says which columns to keep, and where each is in a batch."""
        self.table = table
        self.size = sample_size(table)
        self.n_rows = 0
        self.names = set(positions)
        self._positions = positions
        self._random = np.random.default_rng(0)
        self._share = 1.0
        self._drawn: list[tuple[Array, pa.RecordBatch]] = []
        """For each batch, the numbers of the rows that were drawn, and their cells."""

    @classmethod
    def of_table(cls, table: Table, schema: Schema) -> Self:
        table = with_fields(table, schema)
        sample = cls(table, column_positions(table, schema))
        for batch in filter(len, table.batches()):
            sample.add(batch)
        return sample

    @property
    def rows(self) -> Array:
        return np.concatenate([rows for rows, _ in self._drawn])

    def add(self, batch: pa.RecordBatch) -> None:
        rows = self.n_rows + np.arange(len(batch))
        self.n_rows += len(batch)
        cells = pa.record_batch({name: plain(batch.column(place)) for name, place in self._positions.items()})
        self._drawn.append(self._thinned(rows, cells, self._share))
        while sum(len(rows) for rows, _ in self._drawn) > self.size:
            self._share /= 2
            self._drawn = [self._thinned(rows, cells, 0.5) for rows, cells in self._drawn]

    def cells(self, name: str) -> pa.Array:
        """One column. The files of a table may store it in different types, which agree as text."""
        chunks = [cells[name] for _, cells in self._drawn]
        types = {chunk.type for chunk in chunks if chunk.null_count < len(chunk)} or {pa.null()}
        if len(types) > 1:
            return pa.concat_arrays([to_text(chunk) for chunk in chunks])
        kind = types.pop()
        return pa.concat_arrays([own if own.type == kind else pa.nulls(len(own), kind) for own in chunks])

    def _thinned(self, rows: Array, cells: pa.RecordBatch, share: float) -> tuple[Array, pa.RecordBatch]:
        kept = np.flatnonzero(self._random.random(len(rows)) < share)
        return rows[kept], cells.take(kept)
