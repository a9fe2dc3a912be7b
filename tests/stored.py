"""A finished search that needs no training, and variations of it."""

import json
import zipfile
from pathlib import Path

from autoctr.api.home import search_folder
from autoctr.tuning.record.record import Record


def stored_search(tmp_path):
    """Unpack format 1's samples, whose `home` is the test's own. The search has six complete trials."""
    with zipfile.ZipFile(Path(__file__).parent / "compatibility" / "format-1.zip") as archive:
        archive.extractall(tmp_path)
    return Record(tmp_path / "home" / "searches" / "finished")


def stored_kinds(tmp_path):
    """Unpack searches such as `several`, `amount`, `class` and `retrieval`, and return their folder."""
    with zipfile.ZipFile(Path(__file__).parent / "compatibility" / "kinds-3.zip") as archive:
        archive.extractall(tmp_path)
    return tmp_path / "home" / "searches"


def with_trial(summary, number, **changes):
    trials = [trial.replace(**changes) if trial.number == number else trial for trial in summary.trials]
    return summary.replace(trials=tuple(trials))


def overfitted(summary, number):
    """The same search, but that this trial's last validation is far worse than the one it kept."""
    *earlier, last = summary.trials[number].curve
    worse = last.replace(rows_seen=last.rows_seen + 50, scores=last.scores.replace(logloss=2.0, auc=0.5))
    return with_trial(summary, number, curve=(*earlier, last, worse))


def with_many_trials(summary):
    """The same search with 50 trials. Each added one is worse than the last, and 48 and 49 far worse."""
    worst = max(summary.trials, key=lambda trial: trial.scores.logloss)
    added = []
    for number in range(len(summary.trials), 50):
        loss = worst.scores.logloss + (5 if number >= 48 else number / 1000)
        added.append(worst.replace(number=number, metrics=worst.metrics | {"logloss": loss}))
    return summary.replace(budget=50, trials=(*summary.trials, *added))


def move_inputs(name, folder):
    """Point the search at the unpacked files, in place of the folder in which it was stored."""
    path = search_folder(name) / "search.json"
    old = Path(json.loads(path.read_text())["data"]).parent
    for copy in search_folder(name).rglob("search.json"):
        copy.write_text(copy.read_text().replace(str(old), str(folder)))
