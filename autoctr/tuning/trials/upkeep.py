"""Looks after the trials' files: deletes those that nothing needs, and replaces those that are damaged."""

import io
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from autoctr.errors import AutoCTRError, DamagedFileError
from autoctr.rows import Dataset
from autoctr.storage import Store
from autoctr.training.metrics import Metric
from autoctr.training.run import RunOptions
from autoctr.tuning.record.summary import TrialSummary
from autoctr.tuning.record.trials import CHECKPOINTS, TrialFiles
from autoctr.tuning.trials.finalists import contenders, finalists, not_cleared
from autoctr.tuning.trials.setup import SearchSetup
from autoctr.tuning.trials.trial import Failed, TrialPlan, run_trial


def delete_needless_files(
    store: Store, trials: Sequence[TrialSummary], metric: Metric, waiting: Sequence[TrialSummary]
) -> None:
    """Only running trials keep checkpoints, and only those that may join the winner or go on keep weights."""
    kept: set[int | None] = {trial.number for trial in (*contenders(trials, metric), *waiting)}
    kept.update(trial.promoted_from for trial in trials if trial.state == "running")
    names = store.names()
    for trial in trials:
        if trial.state != "running":
            needless = f"{trial.number}/{CHECKPOINTS}" if trial.number in kept else f"{trial.number}"
            if any(name.startswith(f"{needless}/") for name in names):
                store.delete(needless)


def discard_damaged_checkpoints(store: Store, warn: Callable[[str], None]) -> None:
    """A run with no checkpoint starts again, and takes the same steps."""
    for name in store.names():
        if name.endswith(".pt") and not _is_whole_archive(store.read(name) or b""):
            warn(f"{DamagedFileError.unreadable(store.place_of(name))}. Its training starts again.")
            store.delete(name)


def _is_whole_archive(content: bytes) -> bool:
    """torch saves a zip archive, which has a checksum for each member."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return archive.testzip() is None
    except (zipfile.BadZipFile, ValueError, EOFError):
        return False


@dataclass(frozen=True)
class Restoration:
    """A task that trains a complete trial again, for its files alone."""

    plan: TrialPlan
    store: Store
    run_options: RunOptions


def plans_of_damaged_finalists(
    store: Store, trials: Sequence[TrialSummary], setup: SearchSetup, warn: Callable[[str], None]
) -> list[TrialPlan]:
    plans = []
    for trial in not_cleared(store, finalists(trials, setup.metric), trials):
        try:
            TrialFiles(store, trial.number).check()
        except DamagedFileError as error:
            warn(f"{error}. Trial {trial.number} is trained again.")
            plans.append(setup.plan_of(trial))
    return plans


def restore_files(data: Dataset, task: Restoration) -> None:
    *_, last = run_trial(task.plan, data, task.store, task.run_options)
    TrialFiles(task.store, task.plan.number).checkpoints.delete("")
    if isinstance(last, Failed):
        raise AutoCTRError(f"trial {task.plan.number} could not be trained again: {last.reason}")
