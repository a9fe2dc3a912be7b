"""One default search, with the time at which each best model so far appeared and its test score."""

import json
import os
import sys
import time

import autoctr
from autoctr.api.home import home, search_folder
from autoctr.dataset.prepared import Prepared
from autoctr.models.predictor import Predictor
from autoctr.training.metrics import scores
from autoctr.tuning.observer import Observer
from autoctr.tuning.record.record import Record
from autoctr.tuning.record.summary import Blend, TrialSummary, latest_blend
from benchmarks.tables import LABELS
from benchmarks.time_to_quality import Curve


class Watcher(Observer):
    """Keeps each running ensemble and its members' weights. They meet the test rows only after the search."""

    def __init__(self, name: str, started_at: float) -> None:
        super().__init__()
        self.started_at = started_at
        self.record = Record(search_folder(name))
        self.stages: dict[str, float] = {}
        self.blends: list[tuple[float, Blend]] = []
        self.members: dict[int, bytes] = {}

    def stage(self, text: str) -> None:
        self.stages.setdefault(text.partition(",")[0], time.time() - self.started_at)

    def prepared(self, data: Prepared) -> None:
        self.data = data

    def trials(self, trials: tuple[TrialSummary, ...]) -> None:
        blend = latest_blend(trials)
        if blend and not (self.blends and blend == self.blends[-1][1]):
            self.blends.append((time.time() - self.started_at, blend))
            for number in blend.weights.keys() - self.members.keys():
                self.members[number] = self.record.trials.read(f"{number}/weights.safetensors") or b""

    def curve(self) -> Curve:
        test = self.data.with_crosses(self.record.findings().crosses.offered).test
        logits = {
            number: Predictor.from_bytes(stored).logits(test) for number, stored in self.members.items()
        }
        return [
            {
                "seconds": seconds,
                "test": dict(scores(test, sum(w * logits[n] for n, w in blend.weights.items()))),
            }
            for seconds, blend in self.blends
        ]


def main(table: str, place: str, seed: int, budget: int, started_at: float) -> None:
    watcher = Watcher(table, started_at)
    summary = autoctr.search(
        place, name=table, label=LABELS.get(table), seed=seed, budget=budget, _observer=watcher
    )
    seconds = time.time() - started_at
    trials_began_at = started_at + watcher.stages["Running trials"]
    busy = sum(t.curve[-1].busy_seconds for t in summary.trials if t.curve and t.started_at > trials_began_at)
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
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]), float(sys.argv[5]))
