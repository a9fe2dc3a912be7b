"""Decides what reads a call's rows and what scores them. Only here do the graph and the encoder meet.

| Rows | Read by | Scored by |
|---|---|---|
| Up to 10,000, of plain values | The engine | The graph |
| All others, and files | The full parser | The graph |
| Any for which the graph would be wrong | The full parser | The encoder and the members |

The full parser needs Arrow, and the members torch. Each is imported when rows first ask for it.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from autoctr.config import is_path, require_full_install, require_parser, with_age
from autoctr.errors import DriftWarning, StaleWarning, Unsure, warn
from autoctr.host import leaving_host_alone
from autoctr.runtime.folder import ModelFolder, naming_damage
from autoctr.schema import Schema, name_key
from autoctr.tasks.task import Array

if TYPE_CHECKING:
    import pyarrow as pa

    from autoctr.engine.requests import PlainRequest
    from autoctr.engine.scorer import Scorer
    from autoctr.monitoring.drift import DriftMonitor
    from autoctr.runtime.compiler.layout import Layout
    from autoctr.runtime.plan import Plan, ScoringPlan
    from autoctr.runtime.stored_graph import StoredFiles
    from autoctr.values.table import Table

_CALLS_BEFORE_REFRESH = 50
"""A graph's state is made whole, at the cost of dozens of calls to the encoder, which is never behind."""
_NEEDS_ENCODER = "files, large batches and all else but scoring need the model's encoder"


def opened(rows: Any, schema: Schema) -> "Table":
    require_parser(_NEEDS_ENCODER)
    from autoctr.values.table import as_table

    if not (is_path(rows) or schema.shown):
        return as_table(rows, schema)
    from autoctr.io.readers.formats import open_rows

    return open_rows(rows, schema)


class Dispatcher:
    """Threads may share it. A plan that comes with no scorer is compiled when one is first needed."""

    _open_plan: Callable[[Path], "Plan"]
    _stored: "StoredFiles | None" = None

    def __init__(self, plan: "ScoringPlan", scorer: "Scorer | None" = None) -> None:
        self.__dict__["plan"] = plan
        self._begin(plan.encoder.schema, scorer)

    def _begin(self, schema: Schema, scorer: "Scorer | None") -> None:
        self.schema = schema
        self.outputs = schema.outputs
        self._link = self.outputs.tasks[0].predictions if len(self.outputs) == 1 else self.outputs.predictions
        self._n_changes = 0
        self._n_calls_since = 0
        self._latest: tuple[Scorer | None, int] | None = (scorer, 0) if scorer else None
        """The scorer, with the number of changes that it knows."""

    def __getstate__(self) -> dict[str, Any]:
        """ONNX Runtime gives no graph back, so a copy compiles its own."""
        return vars(self) | {"_latest": None}

    @classmethod
    def of_folder(cls, path: Path, choice: str | None, open_plan: Callable[[Path], "Plan"]) -> Self | None:
        """None if the folder holds no graph of this model."""
        with naming_damage(path):
            folder = ModelFolder(path)
            if not folder.scorer_files(choice):
                return None
            with leaving_host_alone():
                from autoctr.runtime.stored_graph import StoredFiles, stored_schema, stored_scorer

            folder.require_intact()
            if not (scorer := stored_scorer(folder, choice)):
                return None
            self = cls.__new__(cls)
            self._stored = StoredFiles(folder, choice)
            self._begin(stored_schema(path), scorer)
        self._open_plan = open_plan
        if self._stored.has_observed:
            self._n_changes, self._n_calls_since = 1, _CALLS_BEFORE_REFRESH
            self.plan  # noqa: B018
        return self

    @cached_property
    def layout(self) -> "Layout":
        """What the full parser needs. A stored graph's is loaded without torch."""
        require_parser(_NEEDS_ENCODER)
        if not (stored := self._stored):
            return self.plan.layout
        with leaving_host_alone(), stored.folder() as folder:
            from autoctr.features.encoder import Encoder
            from autoctr.runtime.compiler.layout import Layout

            return Layout(Encoder.load(folder))

    @cached_property
    def plan(self) -> "ScoringPlan":
        require_full_install(_NEEDS_ENCODER)
        if stored := self._stored:
            with leaving_host_alone(), stored.folder() as folder:
                plan = self._open_plan(folder).require_scorer()
            if layout := vars(self).get("layout"):  # A table that it has joined must count as joined.
                plan = plan.with_encoder(replace(plan.encoder, sides=layout.encoder.sides))
            # Of threads that race, the first sets the plan, and only then are the files let go.
            self.__dict__.setdefault("plan", plan)
            self._stored = None
        return self.__dict__["plan"]

    def scorer(self) -> "Scorer | None":
        """None if the model has no graph, or has observed rows so lately that its graph is behind."""
        latest, n_changes = self._latest, self._n_changes
        if latest and (latest[0] is None or latest[1] == n_changes):
            return latest[0]
        self._n_calls_since += 1
        if n_changes and self._n_calls_since <= _CALLS_BEFORE_REFRESH:
            return None
        self._n_calls_since = 0  # Other threads go on with the encoder.
        with leaving_host_alone():
            from autoctr.compiling import compiled, state_of

        if latest and latest[0]:
            scorer: Scorer | None = latest[0].with_state(state_of(self.plan.encoder))
        else:
            scorer = found.scorer if (found := compiled(self.plan)) else None
        self._latest = (scorer, n_changes)
        return scorer

    def note_change(self) -> None:
        """Call this once the plan's encoder has observed rows."""
        self._n_calls_since = 0
        self._n_changes += 1

    def follow(self, state: Mapping[str, Array]) -> None:
        """Take what `state_of` gives for the encoder as it stands."""
        if self._latest and self._latest[0]:
            self._latest = (self._latest[0].with_state(state), self._n_changes)

    def predict(self, rows: Any) -> Any:
        """What a user gets for rows in any form, or a path."""
        scorer = self.scorer()
        if found := self._of_plain(scorer, rows):
            request, predictions = found
            return self.presented(predictions, rows, self._items_of(request) if request.is_spread else None)
        predictions = self._joined(self._batches(scorer, table := opened(rows, self.schema)))
        if table.requests is None:
            return self.presented(predictions, rows)
        from autoctr.values.shown import index_of_items

        return self.presented(predictions, rows, index_of_items(table))

    def predictions(
        self, rows: Any, as_table: Callable[[Any], "Table"], on_read: Callable[["PlainRequest"], None]
    ) -> Array:
        """Warns of drift. `as_table` is for the full parser, and `on_read` hears of rows that need none."""
        scorer = self.scorer()
        if found := self._of_plain(scorer, rows):
            on_read(found[0])
            return found[1]
        require_parser(_NEEDS_ENCODER)
        return self._joined(self._batches(scorer, as_table(rows)))

    def batches(self, table: "Table", kept: Collection[str] = ()) -> Iterator[tuple["pa.RecordBatch", Array]]:
        """Each raw batch and its predictions. Of side tables' columns, only the `kept` ones have values."""
        return self._batches(self.scorer(), table, kept)

    def rank(self, context: Any, candidates: Any) -> Any:
        return self.presented(self.ranking(context, candidates), candidates)

    def ranking(self, context: Any, candidates: Any, checked: Callable[[Any], Any] | None = None) -> Array:
        """`checked` may refuse or convert the candidates, if they go to the full parser."""
        if scorer := self.scorer():
            try:
                return self._link(scorer.logits(scorer.read_ranking(context, candidates)))
            except Unsure as doubt:
                require_parser(f"the request has {doubt}")
        plan = self.plan
        from autoctr.runtime.candidates import encode_request

        return plan.predictions(encode_request(plan, context, checked(candidates) if checked else candidates))

    def _of_plain(self, scorer: "Scorer | None", rows: Any) -> tuple["PlainRequest", Array] | None:
        if scorer is None:
            return None
        try:
            logits, messages = scorer.checked(request := scorer.read(rows))
        except Unsure as doubt:
            require_parser(_NEEDS_ENCODER if is_path(rows) else f"the rows have {doubt}")
            return None
        for message in messages:
            warn(message, DriftWarning)
        if stale := scorer.staleness(request):
            warn(with_age(*stale), StaleWarning)
        return request, self._link(logits)

    def _batches(
        self, scorer: "Scorer | None", table: "Table", kept: Collection[str] = ()
    ) -> Iterator[tuple["pa.RecordBatch", Array]]:
        with leaving_host_alone():
            from autoctr.runtime.graph_batches import GraphBatches

        if scorer:
            batches = GraphBatches(scorer, self.layout, table, kept)
            if batches.are_right():
                return ((raw, self._link(logits)) for raw, logits in batches)
        return self._by_encoder(table)

    def _by_encoder(self, table: "Table") -> Iterator[tuple["pa.RecordBatch", Array]]:
        from autoctr.runtime.graph_batches import scored_by_plan

        return scored_by_plan(self.plan, self._monitor.encode(table), table)

    def _joined(self, batches: Iterator[tuple["pa.RecordBatch", Array]]) -> Array:
        return np.concatenate([self.outputs.blank(0), *(predictions for _, predictions in batches)])

    @cached_property
    def _monitor(self) -> "DriftMonitor":
        plan = self.plan
        from autoctr.monitoring.drift import DriftMonitor

        return DriftMonitor(plan)

    def _items_of(self, request: "PlainRequest") -> Any:
        """As `index_of_items`, where pandas is installed."""
        if not find_spec("pandas"):
            return None
        import pandas as pd

        _, names, cells, _ = request.columns
        unit, keys = self.schema.single("request"), list(map(name_key, names))
        places = [keys.index(name_key(name)) for name in (unit and unit.name, self.schema.shown) if name]
        return pd.MultiIndex.from_arrays([cells[n] for n in places], names=[names[n] for n in places])

    def presented(self, predictions: Array, rows: Any = None, items: Any = None) -> Any:
        """An array, or a frame if there are several columns. Shown `items` are the index."""
        if predictions.ndim == 1 and items is None:
            return predictions
        if not find_spec("pandas"):
            return self.outputs.columns(predictions)
        import pandas as pd

        if predictions.ndim == 1:
            return pd.Series(predictions, items)
        has_index = items is None and isinstance(rows, pd.DataFrame) and len(rows) == len(predictions)
        return pd.DataFrame(self.outputs.columns(predictions), rows.index if has_index else items)
