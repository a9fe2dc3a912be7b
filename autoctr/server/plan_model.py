"""A stored model's plan, behind the server's contract."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import torch

from autoctr.compiling import state_of
from autoctr.dataset.feedback import observe
from autoctr.dataset.intake import Intake
from autoctr.dispatcher import Dispatcher
from autoctr.features.encoder import Encoder
from autoctr.features.tallies import Tallies
from autoctr.monitoring.drift import checked_users
from autoctr.rows import FieldTuple
from autoctr.runtime.folder import ModelFolder
from autoctr.runtime.observed import unfollowed
from autoctr.runtime.plan import Plan, ScoringPlan, load_encoder, load_plan
from autoctr.runtime.retrieval import RetrievalPlan
from autoctr.runtime.stored_graph import stored_scorer
from autoctr.server.contract import Columns, Description, Rows, State
from autoctr.server.folder_model import (
    FolderModel,
    latest_of,
    own_columns,
    retrieval_description,
    scoring_description,
)
from autoctr.server.limits import MAX_RECOMMENDATIONS, require_at_most
from autoctr.serving import RequestScorer
from autoctr.values.shown import with_shown

_GRAPH = "graph "


class PlanModel(FolderModel):
    def __init__(self, folder: Path, choice: str | None, crosses: Sequence[FieldTuple] = ()) -> None:
        """A later winner of the same search may have the `crosses`, so they are counted too."""
        torch.set_num_threads(1)
        super().__init__(folder)
        plan = load_plan(folder, choice, as_trained=True)
        self._plan = plan.with_encoder(plan.encoder.in_memory())
        self._dispatcher, self._has_graph = None, False
        if isinstance(self._plan, ScoringPlan):
            self._dispatcher = Dispatcher(self._plan, stored_scorer(ModelFolder(folder), choice))
            self._has_graph = self._dispatcher.scorer() is not None  # The workers share what it compiles.
        self._scorer = RequestScorer(self._dispatcher or self._plan)
        self.description = _description(self._plan)
        if self.description.observes:
            # The folder's other models may count more fields, and they share what is observed.
            self._trained = load_encoder(folder).in_memory()
            counted = {column.name for column in self._trained.counted_columns}
            self._spares = list(unfollowed(crosses, self._trained, counted))

    def recommend(self, events: Rows, k: int, keep_seen: bool | None) -> Columns:
        plan = self._plan
        assert isinstance(plan, RetrievalPlan)
        users = checked_users(plan, self._scorer.checked_table(events), keep_seen)
        require_at_most(len(users.rows) * k, MAX_RECOMMENDATIONS, "items to recommend")
        return pa.Table.from_batches(list(plan.batches(users, k))).to_pydict()

    def observe(self, rows: Rows) -> Intake:
        encoder = self._observed.encoder
        table = with_shown(self._scorer.checked_table(rows), encoder.schema, labelled=True)
        return observe(encoder, table)

    def state(self) -> State:
        written = dict(_tallies_of(self._observed.encoder))
        state = {
            f"{name} {part}": array
            for name, _ in _tallies_of(self._plan.encoder)
            for part, array in written[name].table.items()
        }
        if self._has_graph:
            _adopt(encoder := self._plan.encoder.copy(), state)
            state |= {_GRAPH + name: array for name, array in state_of(encoder).items()}
        return state

    def follow(self, state: State) -> None:
        _adopt(self._plan.encoder, state)
        if self._dispatcher:
            self._dispatcher.follow({name.removeprefix(_GRAPH): array for name, array in state.items()})
        self._date_example()

    def latest(self) -> dict[str, float]:
        return latest_of(self._plan.encoder)


def _adopt(encoder: Encoder, state: State) -> None:
    for name, tallies in _tallies_of(encoder):
        tallies.adopt({part: state[f"{name} {part}"] for part in tallies.table})


def _tallies_of(encoder: Encoder) -> Iterator[tuple[str, Tallies]]:
    for index, counters in encoder.counters.items():
        yield f"field {index}", counters.tallies
    if graph := encoder.graph:
        for table in graph.tables.values():
            yield from ((f"link {name}", link.tallies) for name, link in graph.links_of(table).items())


def _description(plan: Plan) -> Description:
    encoder = plan.encoder
    assert plan.examples is not None
    example = plan.examples.as_json_frame().iloc[0].to_dict()
    if isinstance(plan, RetrievalPlan):
        return retrieval_description(example, encoder.schema)
    return scoring_description(own_columns(example, encoder), encoder.outputs, observes=encoder.can_observe)
