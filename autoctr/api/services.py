"""What searches and refits run on and report to: Ray and MLflow, unless a block of code says otherwise."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field

from autoctr.api.home import home
from autoctr.cluster.executor import RayExecutor
from autoctr.errors import AutoCTRError
from autoctr.tracking.tracker import Tracker, log_refit
from autoctr.tuning.baseline import BaselineGrid
from autoctr.tuning.executor import Executor
from autoctr.tuning.observer import Observer
from autoctr.tuning.record.manifest import Manifest
from autoctr.tuning.record.record import Record
from autoctr.tuning.record.summary import Refit
from autoctr.tuning.search import SearchTracker

_PATIENCE_SECONDS = 120.0
_PATIENCE_WHEN_STOPPED = 2.0
_OVERTIME = 1.04
"""A search may pass its time limit by this little, if MLflow would otherwise lack its winner."""


class Tracking:
    """Logs searches and refits to MLflow."""

    @contextmanager
    def of_search(self, record: Record, manifest: Manifest, observer: Observer) -> Iterator[SearchTracker]:
        """Keep the search's runs up to date, whether the block ends well or not."""
        tracker = Tracker(home(), manifest, record.folder, observer.warn)
        try:
            yield tracker
        except BaseException:
            if tracker.is_started:
                with suppress(AutoCTRError):
                    tracker.show_search(record.summary().replace(state="interrupted"), record.findings())
                tracker.close(_PATIENCE_WHEN_STOPPED)
            raise
        observer.stage("Logging to MLflow")
        tracker.show_search(record.summary(), record.findings())
        deadline = observer.deadline(manifest.time_limit and _OVERTIME * manifest.time_limit) - 1
        if not tracker.close(min(_PATIENCE_SECONDS, max(1.0, deadline - time.time())), deadline):
            observer.warn(f"MLflow is not up to date; `autoctr resume {manifest.name}` fills in the rest.")

    def log_refit(self, refit: Refit, observer: Observer) -> None:
        observer.stage("Logging to MLflow")
        log_refit(home(), refit, observer.warn)


@dataclass(frozen=True)
class Services:
    executor_at: Callable[[str | None], Executor] = RayExecutor
    """Gives the executor for a call's `address`."""
    tracking: Tracking = field(default_factory=Tracking)
    baseline_grid: BaselineGrid = field(default_factory=BaselineGrid)

    @staticmethod
    def current() -> "Services":
        return _in_use.get(None) or Services()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Have this thread's calls and commands use these, for the length of the block."""
        token = _in_use.set(self)
        try:
            yield
        finally:
            _in_use.reset(token)


_in_use: ContextVar[Services] = ContextVar("services")
