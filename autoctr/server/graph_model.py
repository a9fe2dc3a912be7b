"""A stored graph alone, behind the server's contract. It serves where only an export's requirements are."""

from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from autoctr.config import require_full_install
from autoctr.dispatcher import Dispatcher
from autoctr.engine.cells import Rule
from autoctr.errors import InputError
from autoctr.server.contract import ColumnInfo, Columns, Description, Record, Rows, ServedModel, State
from autoctr.serving import RequestScorer
from autoctr.tasks.outputs import Outputs

_SOME_TIME = datetime(2026, 1, 1)


class GraphModel(ServedModel):
    def __init__(self, folder: Path, choice: str | None) -> None:
        dispatcher = Dispatcher.of_folder(folder, choice, _refuse)
        scorer = dispatcher and dispatcher.scorer()
        if not (dispatcher and scorer and scorer.reader and scorer.stands_alone):
            require_full_install(f"the model in {folder} needs more than its graph")
            _refuse()
        self._scorer = RequestScorer(dispatcher)
        self._outputs = dispatcher.outputs
        example = {column: _example_of(rule) for column, rule in scorer.reader.form.inputs.values()}
        self.description = scoring_description(example, self._outputs, observes=False)

    def predict(self, rows: Rows) -> Columns:
        return listed(self._outputs.columns(self._scorer.predictions(rows)))

    def rank(self, context: Record, candidates: Rows) -> Columns:
        return listed(self._outputs.columns(self._scorer.dispatcher.ranking([context], candidates)))

    def latest(self) -> dict[str, float]:
        return {}

    def _has_no_use(self, *arguments: Any, **options: Any) -> NoReturn:
        _refuse()

    recommend = observe = state = follow = restore = discard = is_superseded = save = _has_no_use


def scoring_description(example: Record, outputs: Outputs, *, observes: bool) -> Description:
    row = np.zeros((1, *outputs.blank(0).shape[1:]))
    predicted = {name: cells[0] for name, cells in listed(outputs.columns(row)).items()}
    return Description(columns_like(example), columns_like(predicted), example, False, observes)


def listed(columns: State) -> Columns:
    return {name: array.tolist() for name, array in columns.items()}


def columns_like(row: Record) -> tuple[ColumnInfo, ...]:
    kinds: dict[type, Any] = {float: "number", int: "integer"}
    return tuple(ColumnInfo(name, kinds.get(type(cell), "text")) for name, cell in row.items())


def _example_of(rule: Rule) -> Any:
    if rule.holds == "seconds":
        has_format = rule.time_format not in (None, "%s")
        return _SOME_TIME.strftime(str(rule.time_format)) if has_format else _SOME_TIME.isoformat()
    return 0.0 if rule.holds == "number" else "exampleA"


def _refuse(*arguments: Any) -> NoReturn:
    raise InputError("this server has only the model's graph")
