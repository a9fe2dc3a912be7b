"""Passes a running search's state on to its observer and to MLflow."""

from autoctr.api.observer import Observer
from autoctr.tracking.tracker import Tracker
from autoctr.training.metrics import Metric
from autoctr.tuning.record.record import Record
from autoctr.tuning.record.summary import describe_plateau
from autoctr.tuning.record.trials import Trials


class Publisher:
    def __init__(self, record: Record, metric: Metric, tracker: Tracker, observer: Observer) -> None:
        self._record = record
        self._metric = metric
        self._tracker = tracker
        self._observer = observer
        self._has_told_of_plateau = False

    def show_search(self) -> None:
        summary = self._record.summary().replace(state="running")
        self._tracker.show_search(summary, self._record.findings())
        self._observer.searched(summary)

    def show_trials(self, trials: Trials) -> None:
        self._tracker.show_trials(trials)
        self._observer.trials(trials)
        if not self._has_told_of_plateau and (plateau := describe_plateau(trials, self._metric)):
            self._observer.note(plateau)
            self._has_told_of_plateau = True
