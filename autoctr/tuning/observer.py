"""How a search tells its caller what it is doing."""

import logging
import math
import time
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from autoctr.dataset.prepared import Prepared
    from autoctr.tuning.forecast import Forecast
    from autoctr.tuning.record.summary import Summary, TrialSummary

_logger = logging.getLogger("autoctr")


class Observer:
    """Logs to the `autoctr` logger. The command line has a subclass that draws."""

    progress_bar: Any = False
    """What shows the progress of downloads. It has the interface of tqdm."""

    def __init__(self) -> None:
        self.started_at = time.time()
        """A time limit counts from here."""

    def deadline(self, time_limit: float | None) -> float:
        """The Unix time by which the call should have returned."""
        return self.started_at + (time_limit or math.inf)

    def stage(self, text: str) -> None:
        _logger.info(text)

    def progress(self, n_done: int, n_all: int) -> None:
        """How far the stage has come."""

    def note(self, text: str) -> None:
        _logger.info(text)

    def warn(self, text: str) -> None:
        _logger.warning(text)

    def opened(self, name: str, storage: str | None, deadline: float, is_budget_open: bool) -> None:
        """From now on the search can be resumed."""

    def prepared(self, data: "Prepared") -> None:
        """The columns and the split are settled."""

    def foresaw(self, forecast: "Forecast", n_free_bytes: int) -> None:
        rungs = ", ".join(f"{rung.n_rows:,}" for rung in forecast.rungs if rung.n_trials)
        minutes = (time.time() - self.started_at + forecast.seconds) / 60
        duration = f"{minutes:,.0f} minutes in all, " if math.isfinite(minutes) else ""
        self.note(
            f"The most promising trials go on with more rows: {rungs}.\n"
            f"Forecast: about {duration}{forecast.memory_bytes / 1e9:.1f} GB of memory "
            f"and {forecast.disk_bytes / 1e9:.1f} GB of disk."
        )
        if forecast.more_disk_bytes > n_free_bytes:
            needed = forecast.more_disk_bytes / 1e9
            self.warn(f"Only {n_free_bytes / 1e9:.1f} GB of disk is free, and {needed:.1f} more are needed.")

    def searched(self, summary: "Summary") -> None:
        """A stage has been committed."""

    def trials(self, trials: "tuple[TrialSummary, ...]") -> None:
        """A trial has started, validated or ended."""
