"""What a search stores of each trial: its entries in the journal, and its files."""

import io
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import TrialState
from safetensors import SafetensorError

from autoctr.errors import DamagedFileError
from autoctr.models.predictor import Predictor
from autoctr.storage import Store
from autoctr.tasks.task import Array
from autoctr.training.metrics import Metric, Progress
from autoctr.tuning.record.journal import Journal
from autoctr.tuning.record.record import Record
from autoctr.tuning.record.summary import Blend, TrialSummary

Trials = tuple[TrialSummary, ...]
CHECKPOINTS = "checkpoints"
_WEIGHTS = "weights.safetensors"
_LOGITS = "valid.npy"


class TrialLog:
    """Records what happens to each trial in the journal, one commit for each change."""

    def __init__(
        self,
        record: Record,
        metric: Metric,
        distributions: Mapping[str, BaseDistribution],
        on_change: Callable[[Trials], None],
    ) -> None:
        """`distributions` are those that new trials are drawn from."""
        self._record = record
        self._metric = metric
        self._on_change = on_change
        self._journal = Journal(record.local)
        self._journal.hide_outdated_draws(distributions)
        self.study = self._journal.study()
        self.trials: Trials = tuple(
            TrialSummary.of(trial, metric) for trial in self.study.get_trials(deepcopy=False)
        )

    def start(self, trial: optuna.Trial, **notes: Any) -> None:
        """Record a trial that was just asked of `study`. The notes are fields of its summary."""
        self._note(trial.number, notes | {"started_at": time.time()})
        self._commit(trial.number)

    def report(self, number: int, progress: Progress, is_pruned: bool) -> None:
        self._note(number, {f"validation {progress.validation}": progress.model_dump()})
        optuna.Trial(self.study, number).report(progress.scores.loss(self._metric), progress.validation)
        if is_pruned:
            self._end(number, TrialState.PRUNED, {"reason": None})
        else:
            self._commit(number)

    def complete(
        self, number: int, metrics: dict[str, float], reason: str | None, blend: Blend | None
    ) -> None:
        loss = self.trials[number].scores.loss(self._metric)
        notes = {"metrics": metrics, "reason": reason, "blend": blend and blend.model_dump()}
        self._end(number, TrialState.COMPLETE, notes, loss)

    def fail(self, number: int, reason: str, traceback: str | None) -> None:
        self._end(number, TrialState.FAIL, {"reason": reason, "traceback": traceback})

    def _end(self, number: int, state: TrialState, notes: dict[str, Any], loss: float | None = None) -> None:
        self._note(number, notes | {"finished_at": time.time()})
        self.study.tell(number, loss, state)
        self._commit(number)

    def _note(self, number: int, notes: dict[str, Any]) -> None:
        trial = optuna.Trial(self.study, number)
        for name, value in notes.items():
            trial.set_user_attr(name, value)

    def _commit(self, number: int) -> None:
        self._journal.commit(self._record.write)
        summary = TrialSummary.of(self.study.get_trials(deepcopy=False)[number], self._metric)
        self.trials = (*self.trials[:number], summary, *self.trials[number + 1 :])
        self._on_change(self.trials)


class TrialFiles:
    """A trial's checkpoints while it runs, and its weights and validation logits once it has ended."""

    def __init__(self, trials: Store, name: int | str) -> None:
        self._store = trials / str(name)
        self.checkpoints = self._store / CHECKPOINTS

    def save(self, predictor: Predictor, valid_logits: Array) -> None:
        buffer = io.BytesIO()
        np.save(buffer, valid_logits)
        self._store.write(_LOGITS, buffer.getvalue())
        self._store.write(_WEIGHTS, predictor.to_bytes())

    def predictor(self) -> Predictor:
        content = self._read(_WEIGHTS)
        try:
            return Predictor.from_bytes(content)
        except (SafetensorError, ValueError, KeyError):
            raise DamagedFileError.unreadable(self._store.place_of(_WEIGHTS)) from None

    def valid_logits(self) -> Array:
        content = self._read(_LOGITS)
        try:
            return np.load(io.BytesIO(content))
        except (ValueError, EOFError):
            raise DamagedFileError.unreadable(self._store.place_of(_LOGITS)) from None

    def check(self) -> None:
        """Raise `DamagedFileError` unless the files of an ended trial can be read."""
        self.valid_logits()
        self.predictor()

    def _read(self, name: str) -> bytes:
        content = self._store.read(name)
        if content is None:
            raise DamagedFileError.missing(self._store.place_of(name))
        return content
