"""How a search tells its caller what it is doing."""

import logging
import time
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from autoctr.data.prepared import Prepared
    from autoctr.tuning.summary import Summary, TrialSummary

_logger = logging.getLogger("autoctr")


class Observer:
    """Logs to the `autoctr` logger. The command line has a subclass that draws."""

    progress_bar: Any = False
    """For downloads, with the interface of tqdm."""

    def __init__(self) -> None:
        self.started_at = time.time()
        """A time limit counts from here."""

    def stage(self, text: str) -> None:
        _logger.info(text)

    def note(self, text: str) -> None:
        _logger.info(text)

    def warn(self, text: str) -> None:
        _logger.warning(text)

    def opened(self, name: str, storage: str | None, deadline: float) -> None:
        """From now on the search can be resumed."""

    def prepared(self, data: "Prepared") -> None:
        """The columns and the split are settled."""

    def searched(self, summary: "Summary") -> None:
        """A stage has been committed."""

    def trials(self, trials: "tuple[TrialSummary, ...]") -> None:
        """A trial has started, validated or ended."""
