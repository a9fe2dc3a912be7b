"""One default search, with the time at which each best model so far appeared and its test score."""

import json
import os
import sys
import time
from typing import Any

import autoctr
from autoctr.api.home import home, search_folder
from autoctr.api.observer import Observer
from autoctr.data.prepared.folder import Prepared
from autoctr.models.predictor import Predictor
from autoctr.serving.model import Model, Part
from autoctr.training.metrics import scores
from autoctr.tuning.record.folder import Record
from autoctr.tuning.record.summary import Summary, TrialSummary, ranked
from benchmarks.tables import LABELS, place_of


class Watcher(Observer):
    """Keeps each leader's weights. They meet the test rows only after the search has ended."""

    def __init__(self, name: str, started_at: float) -> None:
        super().__init__()
        self.started_at = started_at
        self.record = Record(search_folder(name))
        self.stages: dict[str, float] = {}
        self.leaders: dict[object, tuple[float, bytes]] = {}

    def stage(self, text: str) -> None:
        self.stages.setdefault(text, time.time() - self.started_at)

    def prepared(self, data: Prepared) -> None:
        self.data = data

    def searched(self, summary: Summary) -> None:
        if summary.baseline:
            self._keep("baseline")

    def trials(self, trials: tuple[TrialSummary, ...]) -> None:
        for leader in ranked(trials, "logloss")[:1]:
            self._keep(leader.number)

    def _keep(self, name: object) -> None:
        if name not in self.leaders:
            self.leaders[name] = (
                time.time() - self.started_at,
                self.record.trials.read(f"{name}/weights.safetensors") or b"",
            )

    def curve(self) -> list[dict[str, Any]]:
        data = self.data.with_crosses(self.record.findings().crosses.offered)
        points = []
        for seconds, weights in self.leaders.values():
            model = Model(data.encoder, [Part(1, Predictor.from_bytes(weights), {})])
            points.append({"seconds": seconds, "test": dict(scores(data.test, model.logits(data.test)))})
        return points


def main(table: str, seed: int, budget: int, started_at: float) -> None:
    watcher = Watcher(table, started_at)
    summary = autoctr.search(
        place_of(table), name=table, label=LABELS.get(table), seed=seed, budget=budget, _observer=watcher
    )
    seconds = time.time() - started_at
    busy = sum(trial.curve[-1].busy_seconds for trial in summary.trials if trial.curve)
    trial_stage = watcher.stages["Choosing the winner"] - watcher.stages["Running trials"]
    watched = summary.model_dump(mode="json") | {
        "seconds": seconds,
        "stages": watcher.stages,
        "busy_share": busy / trial_stage / len(os.sched_getaffinity(0)),
        "curve": [
            *watcher.curve(),
            {"seconds": watcher.stages["Writing the report"], "test": dict(summary.test)},
        ],
    }
    (home() / "watched.json").write_text(json.dumps(watched))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4]))
