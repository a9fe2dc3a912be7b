"""A table of any size through a graph. The next batch is parsed while all cores, or nodes, score this one."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import pyarrow as pa

from autoctr.config import with_age
from autoctr.engine.columns import MAX_ROWS
from autoctr.engine.drift import Examined
from autoctr.engine.requests import Request, packed
from autoctr.engine.scorer import LOGITS, Scorer
from autoctr.engine.watch import DriftCheck, Found
from autoctr.errors import DriftWarning, StaleWarning, warn
from autoctr.mapper import IN_PROCESS
from autoctr.runtime.compiler.layout import Layout
from autoctr.tasks.task import Array
from autoctr.values.examined import examined
from autoctr.values.joins import JoinedTable
from autoctr.values.parsing import column_positions, parse_table, with_fields
from autoctr.values.table import BATCH_ROWS, Table

if TYPE_CHECKING:
    from autoctr.runtime.plan import Batches, ScoringPlan

Item = TypeVar("Item")

_BYTES_TO_SCORE = 64 << 20


class _Batch(Request):
    def __init__(self, owner: "GraphBatches", raw: pa.RecordBatch, inputs: dict[str, Array]) -> None:
        self.n_rows = len(raw)
        self.inputs = inputs
        self.raw = raw
        self._owner = owner

    def examined(self, column: str, rows: Array) -> Examined:
        schema, place = self._owner.schema, self._owner.positions.get(column)
        cells = pa.nulls(0, pa.string()) if place is None else self.raw.column(place).take(rows)
        return examined(cells, schema.named(column), schema.format)


class GraphBatches:
    def __init__(self, scorer: Scorer, layout: Layout, table: Table, kept: Collection[str]) -> None:
        """Of side tables' columns, the raw batches have only the `kept` ones."""
        table = layout.encoder.joined(table)
        table = table.with_only(kept) if isinstance(table, JoinedTable) else table
        self.schema = layout.encoder.schema
        self.positions = column_positions(table, self.schema)
        self._scorer = scorer
        self._layout = layout
        self._table = table
        self._mapper = table.mapper if table.mapper and scorer.session.can_be_copied else IN_PROCESS

    def are_right(self) -> bool:
        """Whether the graph gives what the encoder would. To tell, it may read the rows' times."""
        layout = self._layout
        if layout.own_values_in(self._table) or layout.absent_keys_in(self._table):
            return False
        clocks = {layout.input_of(column).name: column for column in layout.columns}
        return not any(
            (np.asarray(batch[clocks[feed.clock].name]) <= feed.too_old).any()
            for feed in self._scorer.feeds
            if feed.too_old > -math.inf
            for batch in parse_table(self._table, self.schema, [clocks[feed.clock]])
        )

    def __iter__(self) -> Iterator[tuple[pa.RecordBatch, Array]]:
        """Each raw batch with its logits. At the end it warns of drift, and of a stale model."""
        check = DriftCheck(self._scorer.watch)
        stale: list[tuple[str, float]] = []
        for batch, found in self._by_request() if self._scorer.compares_rows else self._in_turn():
            check.add(batch, found)
            stale += filter(None, [self._scorer.staleness(batch)])
            yield batch.raw, found[LOGITS]
        for message in check.messages():
            warn(message, DriftWarning)
        if stale:
            warn(with_age(*max(stale)), StaleWarning)

    def _parsed(self) -> Iterator[_Batch]:
        for raw, inputs in self._layout.batches(self._table):
            yield _Batch(self, raw, packed(inputs, self._scorer.packs))

    def _in_turn(self) -> Iterator[tuple[_Batch, Found]]:
        batches = self._parsed() if self._table.is_one_batch else read_ahead(self._parsed())
        return self._scored((batch, batch.inputs) for batch in batches)

    def _by_request(self) -> Iterator[tuple[_Batch, Found]]:
        """A request may lie anywhere among the rows, so all inputs are held, and the cells are read twice."""
        if not (held := [batch.inputs for batch in self._parsed()]):
            return
        inputs = {pack: _stacked([some[pack] for some in held]) for pack in self._scorer.packs}
        del held

        def run_each(parts: list[Array]) -> Iterator[Found]:
            taken = ((None, {pack: matrix[rows] for pack, matrix in inputs.items()}) for rows in parts)
            return (found for _, found in self._scored(taken))

        found, start = self._scorer.in_parts(inputs, _n_rows(inputs), BATCH_ROWS, run_each), 0
        for raw in filter(len, with_fields(self._table, self.schema).batches()):
            rows = slice(start, start := start + len(raw))
            batch = _Batch(self, raw, {pack: matrix[rows] for pack, matrix in inputs.items()})
            yield batch, {name: array[rows] for name, array in found.items()}

    def _scored(self, tagged: Iterable[tuple[Item, dict[str, Array]]]) -> Iterator[tuple[Item, Found]]:
        n_bytes = _BYTES_TO_SCORE + 3 * self._scorer.session.n_bytes
        scorer = replace(self._scorer, reader=None)
        return self._mapper.map_tagged(_score, scorer, tagged, n_bytes=n_bytes, is_threaded=True)


def _score(scorer: Scorer, inputs: dict[str, Array]) -> Found:
    outputs, n_rows = [LOGITS, *scorer.watch.outputs_of_many], _n_rows(inputs)
    if n_rows <= MAX_ROWS:
        return scorer.run(inputs, n_rows, outputs)
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return scorer.run(inputs, n_rows, outputs, pool.map)


def _n_rows(inputs: dict[str, Array]) -> int:
    return len(next(iter(inputs.values())))


def scored_by_plan(
    plan: "ScoringPlan", encoded: "Batches", table: Table
) -> Iterator[tuple[pa.RecordBatch, Array]]:
    """Each of the table's `encoded` batches with its predictions, where the graph cannot give those."""
    encoded = encoded if table.is_in_memory else read_ahead(encoded)
    # Encoded rows need neither, and a node could not be sent the way back to the graph's tables.
    plan = plan.with_encoder(replace(plan.encoder, graph=None, sides=()))
    n_bytes = _BYTES_TO_SCORE + 2 * plan.n_bytes if table.mapper else 0
    mapper = table.mapper or IN_PROCESS
    return mapper.map_tagged(type(plan).predictions, plan, encoded, n_bytes=n_bytes, is_threaded=True)


def read_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """The next one is made on another core while this one is used."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


def _stacked(matrices: Sequence[Array]) -> Array:
    """Lists are filled up to the longest."""
    width = max(matrix.shape[1] for matrix in matrices)
    return np.concatenate([np.pad(matrix, [(0, 0), (0, width - matrix.shape[1])]) for matrix in matrices])
