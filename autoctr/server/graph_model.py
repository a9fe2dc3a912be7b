"""An export's graphs alone, behind the server's contract. They serve where torch is not installed."""

import json
from pathlib import Path

import numpy as np

from autoctr.dataset.intake import Intake
from autoctr.runtime.folder import ModelFolder
from autoctr.runtime.plain_rows import SOME_TIME
from autoctr.server.contract import Columns, Record, Rows, State
from autoctr.server.folder_model import (
    FolderModel,
    latest_of,
    own_columns,
    retrieval_description,
    scoring_description,
    written,
)
from autoctr.server.limits import MAX_RECOMMENDATIONS, require_at_most
from autoctr.serving import RequestScorer
from autoctr.standalone import ParsingScorer, StandaloneRecommender, StandaloneScorer, load_standalone

_LATEST = "latest"


class GraphModel(FolderModel):
    _dispatcher: StandaloneScorer
    _recommender: StandaloneRecommender

    def __init__(self, folder: Path, choice: str | None) -> None:
        super().__init__(folder)
        self._latest: dict[str, float] = {}
        loaded = load_standalone(folder, choice)
        if isinstance(loaded, StandaloneRecommender):
            self._recommender = loaded
            event = {name: cells[0] for name, cells in loaded.examples.items()}
            self.description = retrieval_description(event, loaded.schema)
            return
        self._dispatcher, self._scorer, self._trained = loaded, RequestScorer(loaded), loaded.encoder
        self.description = scoring_description(
            _example_of(loaded, folder), loaded.outputs, observes=loaded.encoder.can_observe
        )

    def recommend(self, events: Rows, k: int, keep_seen: bool | None) -> Columns:
        users = self._recommender.users(events, keep_seen)
        require_at_most(len(users.rows) * k, MAX_RECOMMENDATIONS, "items to recommend")
        return self._recommender.recommend(users, k)

    def observe(self, rows: Rows) -> Intake:
        given = self._scorer.checked_table(rows) if isinstance(self._dispatcher, ParsingScorer) else rows
        return self._dispatcher.observe(self._observed.encoder, given)

    def state(self) -> State:
        latest = json.dumps(latest_of(self._observed.encoder)).encode()
        return self._dispatcher.state_of(self._observed.encoder) | {_LATEST: np.frombuffer(latest, np.uint8)}

    def follow(self, state: State) -> None:
        self._dispatcher.follow(state)
        self._latest = json.loads(state[_LATEST].tobytes())
        self._date_example()

    def latest(self) -> dict[str, float]:
        return self._latest


def _example_of(model: StandaloneScorer, folder: Path) -> Record:
    if isinstance(model, ParsingScorer):
        from autoctr.values.table import ArrowTable

        examples = ArrowTable(ModelFolder(folder).examples())
        return own_columns(examples.as_json_frame().iloc[0].to_dict(), model.encoder)
    example: Record = {}
    for column, rule in model.form.inputs.values():
        cells = {"seconds": written(SOME_TIME.timestamp(), rule.time_format), "number": 0.0}
        example.setdefault(column, cells.get(rule.holds, "exampleA"))
    return example
