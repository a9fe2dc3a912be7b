"""Opens MLflow's UI on the latest search."""

from collections.abc import Callable

from autoctr.api.home import home, search_folder
from autoctr.api.show import list_searches
from autoctr.tracking.ui import serve_ui
from autoctr.tuning.record.record import Record
from autoctr.tuning.record.summary import Summary


def open_ui(port: int, on_ready: Callable[[str], None]) -> None:
    """Serve until interrupted. `on_ready` gets the address of the search that ran a trial last."""
    whole = [summary for summary in list_searches() if summary.state != "damaged" and not summary.refit]
    latest_first = sorted(whole, key=_last_trial_at, reverse=True)
    serve_ui(home(), [Record(search_folder(summary.name)) for summary in latest_first], port, on_ready)


def _last_trial_at(summary: Summary) -> float:
    """Return when the last trial began. A search that is running counts as the latest."""
    if summary.state == "running":
        return float("inf")
    return max((trial.started_at for trial in summary.trials), default=0)
