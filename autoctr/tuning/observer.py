"""How a search tells its caller what it is doing."""

import logging
import math
import time
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from autoctr.dataset.prepared import Prepared
    from autoctr.tuning.record.summary import Summary, TrialSummary
    from autoctr.tuning.trials.promotion import Estimate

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

    def opened(self, name: str, storage: str | None, deadline: float) -> None:
        """From now on the search can be resumed."""

    def prepared(self, data: "Prepared") -> None:
        """The columns and the split are settled."""

    def estimated(self, forecast: "Estimate", n_free_bytes: int) -> None:
        hours = forecast.seconds / 3600
        gigabytes = forecast.n_bytes / 1e9
        self.note(
            f"Trials start on a sample of the rows, and the best {forecast.n_promoted} then get all.\n"
            f"Estimate: about {hours:.1f} hours of trials on CPU cores unless --time is shorter, "
            f"and {gigabytes:.1f} GB more of disk."
        )
        if forecast.n_bytes > n_free_bytes:
            self.warn(f"Only {n_free_bytes / 1e9:.1f} GB of disk is free.")

    def searched(self, summary: "Summary") -> None:
        """A stage has been committed."""

    def trials(self, trials: "tuple[TrialSummary, ...]") -> None:
        """A trial has started, validated or ended."""
