"""Writes each user's next items from a file of their events, in a click model's order if one is named."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from autoctr.api.load import ModelName, plan_of
from autoctr.api.predict import open_output, require_other_file
from autoctr.api.reading import opened_for
from autoctr.errors import InputError
from autoctr.features.catalogue import HISTORY_LENGTH, Users, cells_at
from autoctr.io.prediction_files import as_type, output_format
from autoctr.models.listers import lists_of
from autoctr.monitoring.drift import DriftMonitor, checked_users
from autoctr.rows import HISTORY
from autoctr.runtime.plan import ScoringPlan
from autoctr.runtime.retrieval import RetrievalPlan
from autoctr.schema import Column, ParseOptions, name_key
from autoctr.tasks.task import Array
from autoctr.values.cells import is_list
from autoctr.values.keys import to_keys
from autoctr.values.parsing import column_positions
from autoctr.values.table import ArrowTable, Table

N_CANDIDATES = 100

_CellSource = Callable[[Array, Array], pa.Array]
"""Gives a column's cells for pairs of users' numbers and items' ids."""


def recommend_file(
    model: ModelName,
    file: str,
    parse_options: ParseOptions,
    output: Path | None,
    k: int,
    keep_seen: bool,
    rank_with: str | None,
    note: Callable[[str], None],
) -> int:
    """Returns the number of users."""
    plan = plan_of(model)
    if not isinstance(plan, RetrievalPlan):
        raise InputError(
            "this model scores rows, so use `predict`; to recommend, search with --task retrieval"
        )
    written_as = output_format(output)
    require_other_file(output, file)
    table = opened_for(plan.encoder, file, parse_options, labelled=False)
    users = checked_users(plan, table, keep_seen or None)
    if rank_with:
        reranker = _Reranker(plan, plan_of(rank_with).require_scorer(), table, users)
        for text in reranker.notes:
            note(text)
        batches = reranker.batches(k)
    else:
        batches = plan.batches(users, k)
    with open_output(output) as stream:
        written_as.write(batches if written_as.is_typed else map(_with_text, batches), stream, 1)
    return len(users.rows)


def _with_text(batch: pa.RecordBatch) -> pa.RecordBatch:
    *others, scores = batch.columns
    return pa.record_batch(
        [*(as_type(cells, pa.string()) for cells in others), scores], names=batch.column_names
    )


class _Reranker:
    """Orders retrieved items by a click model, on rows that are made from the users' events."""

    def __init__(self, recommender: RetrievalPlan, ranker: ScoringPlan, table: Table, users: Users) -> None:
        if ranker.outputs.widths[0] > 1:
            raise InputError("--rank-with needs a model whose first label is binary or an amount")
        self._recommender = recommender
        self._ranker = ranker
        self._table = table
        self._users = users
        self.notes: list[str] = []
        schema = ranker.encoder.schema
        joined = ranker.encoder.side_columns
        needed = [*schema.features, *(schema.named(name) for join in schema.joins for name in join.columns)]
        if not any(self._is_item(column.name) for column in needed):
            raise InputError(
                f"the ranking model does not read {recommender.columns.item!r}, so it cannot order items"
            )
        self._sources = {column.name: self._source(column) for column in needed if column.name not in joined}
        if (request := schema.single("request")) in ranker.encoder.inputs:  # A user's candidates are one.
            assert request is not None
            self._sources[request.name] = lambda owners, ids: pa.array(owners)

    def batches(self, k: int) -> Iterator[pa.RecordBatch]:
        recommender = self._recommender
        monitor = DriftMonitor(self._ranker)
        for first, ids, _ in recommender.fusion.lists(self._users.rows, max(k, N_CANDIDATES) if k > 0 else k):
            owners, places = np.nonzero(ids)
            cells = {
                name: source(first + owners, ids[owners, places]) for name, source in self._sources.items()
            }
            predictions = self._ranker.predict_batches(monitor.encode(ArrowTable(pa.table(cells))))
            scores = np.full(ids.shape, -np.inf)
            scores[owners, places] = self._ranker.outputs.split(predictions)[0]
            best = np.argsort(-scores, axis=1, kind="stable")[:, :k]
            yield recommender.as_batch(
                self._users, first, *(np.take_along_axis(listed, best, 1) for listed in (ids, scores))
            )

    def _is_item(self, name: str | None) -> bool:
        return name_key(name or "") == name_key(self._recommender.columns.item)

    def _source(self, column: Column) -> _CellSource:
        users = self._users
        names = self._recommender.catalogue.names
        if self._is_item(column.name):
            return lambda owners, ids: names.take(ids - 1)
        if column.role == "history" and self._is_item(column.of):
            events = lists_of(users.rows, HISTORY).latest(slice(None), column.max_length or HISTORY_LENGTH)
            lists = pa.ListArray.from_arrays(events.offsets.astype(np.int32), names.take(events.values - 1))
            return lambda owners, ids: lists.take(owners)
        schema = self._ranker.encoder.schema
        if column.name not in column_positions(self._table, schema):
            raise InputError(
                f"the ranking model reads {column.name!r}; add that column to {self._table.title}, "
                "or train the model with --join, so that it carries its users and items"
            )
        rows = np.flatnonzero(users.of_row >= 0)
        cells = cells_at(self._table, schema, column.name, rows)
        in_order = np.argsort(users.log.order[rows], kind="stable")
        owners = users.of_row[rows]
        values = pd.Series(list(map(str, cells.to_pylist())) if is_list(cells) else to_keys(cells))
        is_of_user, is_of_item = (
            values.groupby(keys).nunique().max() == 1 for keys in (owners, users.log.items[rows])
        )
        if is_of_item and not is_of_user:
            self.notes.append(
                f"{column.name!r} is taken as the item's, and is missing for items not in the file."
            )
            ids = self._recommender.catalogue.vocabulary.lookup(users.log.items[rows])
            by_item = _last_cells(cells, ids, in_order, len(names) + 1)
            return lambda owners, ids: by_item.take(ids)
        if not is_of_user:
            self.notes.append(f"{column.name!r} is taken from each user's latest row.")
        by_user = _last_cells(cells, owners, in_order, len(users.rows))
        return lambda owners, ids: by_user.take(owners)


def _last_cells(cells: pa.Array, owners: Array, in_order: Array, n_owners: int) -> pa.Array:
    latest = np.full(n_owners, -1)
    np.maximum.at(latest, owners[in_order], np.arange(len(in_order)))
    return cells.take(pa.array(in_order[latest], mask=latest < 0)) if len(cells) else pa.nulls(n_owners)
