"""What follows when workers die: a warning each time, and soon an end.

A trial that dies again and again may be too large, and must then fail alone. Or something kills every
worker, and then no trial is to blame. Whether other trials end meanwhile tells the two apart.
"""

from collections.abc import Callable

from autoctr.errors import WorkerError
from autoctr.storage import Store
from autoctr.tuning.record.trials import TrialFiles
from autoctr.tuning.trials.study import Study
from autoctr.tuning.trials.trial import Failed

MAX_RESTARTS = 3
_MAX_SUSPECTS = 2
_MARK = "stopped-the-search"
_REASON = "its process died again and again; it may need more memory than its node has"


def describe_death(worker: str, n_deaths: int) -> str:
    sequel = (
        f"Starting it again ({n_deaths} of {MAX_RESTARTS})." if n_deaths <= MAX_RESTARTS else "Giving up."
    )
    return f"{worker} died, perhaps for lack of memory. {sequel}"


def workers_keep_dying() -> WorkerError:
    return WorkerError(
        "workers keep dying. Most likely the system kills them for lack of memory: free some, or pass "
        "--trainer a file with `max_concurrent: 1`"
    )


class TrialDeaths:
    def __init__(self, study: Study, trials: Store, warn: Callable[[str], None]) -> None:
        self._study = study
        self._trials = trials
        self._warn = warn
        self._died: set[int] = set()
        self._outlived: set[int] = set()
        """The trials since whose first death another has ended."""
        self._suspects: dict[int, str | None] = {}
        """The trials that were given up but have not failed, with Ray's account of each."""

    @property
    def has_any(self) -> bool:
        return bool(self._died)

    def on_death(self, number: int, n_deaths: int, details: str | None) -> None:
        self._died.add(number)
        self._warn(describe_death(f"A worker of trial {number}", n_deaths))
        if n_deaths <= MAX_RESTARTS:
            return
        self._suspects[number] = details
        if number in self._outlived:
            self._fail_suspects()
        else:
            self._stop_at(_MAX_SUSPECTS)

    def on_trial_end(self) -> None:
        self._outlived.update(self._died)
        self._fail_suspects()

    def on_waiting(self) -> None:
        """A promotion may be waiting for trials that were given up, and no other will end meanwhile."""
        if all(trial.number in self._suspects for trial in self._study.trials if trial.state == "running"):
            self.on_last_trial()

    def on_last_trial(self) -> None:
        self._stop_at(1)
        self._fail_suspects()

    def _stop_at(self, n_suspects: int) -> None:
        """A trial stops the search only once. Otherwise one that is too large would block every resume."""
        folders = [TrialFiles(self._trials, number).checkpoints for number in self._suspects]
        unmarked = [folder for folder in folders if folder.read(_MARK) is None]
        if len(unmarked) >= n_suspects:
            for folder in unmarked:
                folder.write(_MARK, b"")
            raise workers_keep_dying()

    def _fail_suspects(self) -> None:
        while self._suspects:
            number, details = self._suspects.popitem()
            self._study.on_trial_event(number, Failed(reason=_REASON, traceback=details))
