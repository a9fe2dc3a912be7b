"""What served models share: how they score, their state in their folder, and their descriptions."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from autoctr.features.categories import Field
from autoctr.features.encoder import Encoder
from autoctr.runtime.carried import request_names
from autoctr.runtime.folder import model_version, naming_damage, observed_path
from autoctr.runtime.observed import LOCK_FILE, Observed
from autoctr.schema import Schema
from autoctr.server.contract import (
    ColumnInfo,
    Columns,
    Description,
    Position,
    Record,
    Rows,
    ServedModel,
    State,
)
from autoctr.server.limits import MAX_ROWS, require_at_most
from autoctr.server.stamps import Stamp, model_stamp, stamp_of
from autoctr.serving import RequestScorer
from autoctr.tasks.outputs import Outputs

_DAY = 86_400
_NO_CONTEXT = {"no context": None}
"""A table needs a column to have a row."""


class FolderModel(ServedModel):
    _scorer: RequestScorer
    _trained: Encoder
    """One that observes sets it, to the encoder as its folder stores it."""
    _spares: Sequence[Field] = ()
    _observed: Observed
    _saved: Stamp

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._stamp = model_stamp(folder)
        with naming_damage(folder):
            self.version = model_version(folder)

    def predict(self, rows: Rows) -> Columns:
        predictions = self._scorer.predictions(rows, _require_few_items)
        return _listed(self._scorer.dispatcher.outputs.columns(predictions))

    def rank(self, context: Record, candidates: Rows) -> Columns:
        dispatcher = self._scorer.dispatcher
        return _listed(
            dispatcher.outputs.columns(dispatcher.ranking([context or _NO_CONTEXT], candidates, self._items))
        )

    def _items(self, rows: Rows) -> Any:
        content = self._scorer.items(rows).content
        _require_few_items(len(content))
        return content

    def restore(self) -> Position:
        self._saved = stamp_of(observed_path(self._folder))
        self._observed = Observed(self._folder, self._trained.copy(), self._spares)
        return Position(*self._observed.position)

    def is_superseded(self) -> bool:
        return stamp_of(observed_path(self._folder)) != self._saved and self._has_its_folder()

    def save(self, position: Position) -> bool:
        if not self._has_its_folder():
            return False
        try:
            with FileLock(self._folder / LOCK_FILE, timeout=0):
                self._observed.position = position
                content = self._observed.to_bytes()  # It may take long, so the folder is checked after it.
                if self.is_superseded() or not self._has_its_folder():
                    return False
                self._observed.write(content)
                self._saved = stamp_of(observed_path(self._folder))
        except Timeout:
            return False
        return True

    def _date_example(self) -> None:
        """A row from before a table's latest event would be refused."""
        if tables := self._trained.graph and self._trained.graph.event_tables:
            latest, clock = self.latest(), tables[0].clock
            assert clock is not None
            time = _DAY + max(latest[table.title] + table.wait for table in tables)
            self.description.example[clock.name] = (
                written(time, clock.time_format) if clock.role == "time" else time
            )

    def _has_its_folder(self) -> bool:
        return model_stamp(self._folder) == self._stamp


def latest_of(encoder: Encoder) -> dict[str, float]:
    times = {"outcomes": encoder.latest_outcome}
    if graph := encoder.graph:
        times |= {table.title: graph.latest_of(table) for table in graph.event_tables}
        times |= {"showings": graph.latest_of(graph.showings)} if graph.showings else {}
    return {feed: time for feed, time in times.items() if np.isfinite(time)}


def written(seconds: float, time_format: str | None) -> str:
    time = datetime.fromtimestamp(round(seconds), UTC).replace(tzinfo=None)
    return time.isoformat() if time_format in (None, "%s") else time.strftime(str(time_format))


def retrieval_description(event: Record, schema: Schema) -> Description:
    assert schema.retrieval is not None
    example = {name: event[name] for name in (schema.retrieval.user, schema.retrieval.item)}
    if order := schema.retrieval.order:
        example[order] = "2026-01-01" if schema.named(order).role == "time" else 1.0
    found = {"user": "", "rank": 1, "item": "", "score": 1.0}
    return Description(_columns_like(example), _columns_like(found), example, True, False)


def scoring_description(example: Record, outputs: Outputs, *, observes: bool) -> Description:
    row = np.zeros((1, *outputs.blank(0).shape[1:]))
    predicted = {name: cells[0] for name, cells in _listed(outputs.columns(row)).items()}
    return Description(_columns_like(example), _columns_like(predicted), example, False, observes)


def own_columns(example: Record, encoder: Encoder) -> Record:
    """The example as a request would hold it."""
    keys = {name: "exampleA" for join in encoder.schema.joins_of_rows for name in join.columns}
    return {name: (example | keys)[name] for name in request_names(example, encoder)}


def _require_few_items(n_items: int) -> None:
    require_at_most(n_items, MAX_ROWS, "items")


def _listed(columns: State) -> Columns:
    return {name: array.tolist() for name, array in columns.items()}


def _columns_like(row: Record) -> tuple[ColumnInfo, ...]:
    kinds: dict[type, Any] = {float: "number", int: "integer"}
    return tuple(ColumnInfo(name, kinds.get(type(cell), "text")) for name, cell in row.items())
