"""An export where only its own requirements are installed. Graphs score, so there is no torch.

Mostly there is no Arrow, pandas or Numba either, and what the engine is `Unsure` of is refused.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from safetensors import safe_open

from autoctr.config import has_parser, lacking_install
from autoctr.dataset.intake import Intake
from autoctr.dataset.observing import take_in
from autoctr.dispatcher import Dispatcher, opened
from autoctr.engine.requests import Form
from autoctr.engine.scorer import Scorer
from autoctr.errors import Unsure
from autoctr.features.catalogue import Catalogue, EventLog, Users
from autoctr.features.encoder import Encoder
from autoctr.features.feature import LOCK, guard_forks
from autoctr.models.listers import Fusion, Lister, NeighbourLister
from autoctr.runtime.carried import CarriedTable
from autoctr.runtime.folder import ModelFolder, naming_damage, require_as_stored
from autoctr.runtime.graph_lister import GraphLister
from autoctr.runtime.live_state import feeds_of, live_state
from autoctr.runtime.plain_rows import PlainRows
from autoctr.runtime.stored_graph import stored_schema, stored_scorer
from autoctr.schema import Schema
from autoctr.tasks.task import Array

if TYPE_CHECKING:
    from autoctr.runtime.compiler.layout import Layout
    from autoctr.values.table import Table

CARRIED_FILE = "carried.safetensors"
"""An export that observes has it, if the engine can read all that observing does."""
LISTERS_FILE = "listers.json"
"""An export that retrieves has it, if each of its networks has a graph."""


def load_standalone(path: Path, choice: str | None) -> "StandaloneScorer | StandaloneRecommender":
    """As it was exported, without what its folder has observed since."""
    with naming_damage(path):
        folder = ModelFolder(path)
        folder.require_intact()
        schema = stored_schema(path)
        folder.model(choice)
        if LISTERS_FILE in folder.contents.checksums:
            return StandaloneRecommender(folder, schema)
        scorer = stored_scorer(folder, choice)
        guard_forks()
        # The encoder of several models may have more fields than the graph of one.
        if scorer and has_parser() and len(folder.contents.models) == 1:
            return ParsingScorer(scorer, Encoder.load(path).in_memory())
        if scorer and CARRIED_FILE in folder.contents.checksums:
            sides = CarriedTable.all_in((path / CARRIED_FILE).read_bytes(), schema)
            return StandaloneScorer(scorer, Encoder.load(path, only_to_observe=True), sides)
        if scorer and scorer.reader and not scorer.session.has_state:
            return StandaloneScorer(scorer, Encoder(schema, ()))
    raise lacking_install(f"the model in {path} needs more than its graph")


class StandaloneScorer(Dispatcher):
    def __init__(self, scorer: Scorer, encoder: Encoder, sides: Sequence[CarriedTable] = ()) -> None:
        self.encoder = encoder
        """It has the counters and links that the graph reads."""
        self._reader = scorer.reader
        self._sides = sides
        self._is_behind = False
        feeds = feeds_of(encoder, self._input_names, is_served=True) if encoder.can_observe else scorer.feeds
        self._begin(encoder.schema, replace(scorer, feeds=feeds))

    @property
    def form(self) -> Form:
        assert self._reader is not None
        return self._reader.form

    @property
    def _input_names(self) -> dict[str, str]:
        """A column's own input comes before any further one that is made from it."""
        return {column: name for name, (column, _) in reversed(list(self.form.inputs.items()))}

    def scorer(self) -> Scorer | None:
        if self._is_behind:
            with LOCK:
                if self._is_behind:
                    self.follow(self.state_of(self.encoder))
                    self._is_behind = False
        return super().scorer()

    def note_change(self) -> None:
        self._is_behind = True

    def state_of(self, encoder: Encoder) -> dict[str, Array]:
        return live_state(encoder, self._input_names)

    def observe(self, encoder: Encoder, rows: object) -> Intake:
        with _refusing_doubts():
            return take_in(encoder, PlainRows(rows, self.schema, self._sides))


class ParsingScorer(StandaloneScorer):
    """For a model that needs the full parser, which its requirements then list."""

    @cached_property
    def layout(self) -> "Layout":
        from autoctr.runtime.compiler.layout import Layout

        return Layout(self.encoder)

    @property
    def _input_names(self) -> dict[str, str]:
        return self.layout.input_names

    def observe(self, encoder: Encoder, rows: Any) -> Intake:
        from autoctr.dataset.feedback import observe
        from autoctr.io.readers.formats import open_rows
        from autoctr.values.shown import with_shown
        from autoctr.values.table import Table

        opener = with_shown if isinstance(rows, Table) else open_rows
        return observe(encoder, opener(rows, self.schema, labelled=True))

    def ranking(self, context: Any, candidates: Any, checked: Callable[[Any], Any] | None = None) -> Array:
        from autoctr.runtime.candidates import with_context

        table = with_context(self.schema, context, checked(candidates) if checked else candidates)
        return self._joined(self.batches(table))

    def _by_encoder(self, table: "Table") -> NoReturn:
        self.layout.read(table)  # It names most causes.
        raise lacking_install("the rows have a side table's column, or are from before the latest event")


class StandaloneRecommender:
    def __init__(self, folder: ModelFolder, schema: Schema) -> None:
        self.schema = schema
        settings, parts = json.loads((folder.path / LISTERS_FILE).read_bytes()), folder.model(None).parts
        self._catalogue = Catalogue.named(folder.path, np.array(settings["items"], object))
        self.examples: dict[str, list[Any]] = settings["examples"]
        probes, listers = self.users(self.examples).rows, []
        for part, member in zip(parts, settings["members"], strict=True):
            listers.append(_lister(folder.path, part.file, member))
            scores = listers[-1].top(probes, len(member["scores"][0]))[1]
            require_as_stored(np.nan_to_num(scores), member["scores"])
        self._fusion = Fusion(listers, [float(np.ravel(part.weight)[0]) for part in parts])

    def users(self, events: object, keep_seen: bool | None = None) -> Users:
        schema = self.schema
        assert schema.retrieval is not None
        if has_parser():
            users = self._catalogue.users_of(opened(events, schema), schema, keep_seen)
        else:
            with _refusing_doubts():
                rows = PlainRows(events, schema)
                [parsed] = rows.read(EventLog.columns(schema, rows.present), labelled=False)
            log = EventLog.of(parsed, schema, rows.place_of)
            names = np.array(rows.cells(schema.retrieval.user), object)
            users = self._catalogue.users_in(log, schema, rows.present, names.take, keep_seen)
        users.warn_of_drift(schema.retrieval.item)
        return users

    def recommend(self, users: Users, k: int) -> dict[str, list[Any]]:
        with _refusing_doubts():
            _, *found = zip(*self._fusion.lists(users.rows, k), strict=True)
        ids, scores = map(np.concatenate, found)
        owners, places = np.nonzero(ids)
        return {
            "user": users.names.take(owners).tolist(),
            "rank": (places + 1).tolist(),
            "item": self._catalogue.names[ids[owners, places] - 1].tolist(),
            "score": [None if np.isnan(score) else score for score in scores[owners, places].tolist()],
        }


def _lister(path: Path, file: str, member: dict[str, Any]) -> Lister:
    with safe_open(path / file, "numpy") as tensors:
        if "graph" in member:
            graph = (path / member["graph"]).read_bytes()
            return GraphLister(graph, member["widths"], tensors.get_tensor("recent_shares"))
        return NeighbourLister.from_arrays({name: tensors.get_tensor(name) for name in tensors.keys()})  # noqa: SIM118


@contextmanager
def _refusing_doubts() -> Iterator[None]:
    try:
        yield
    except Unsure as doubt:
        raise lacking_install(f"the rows have {doubt}") from None
