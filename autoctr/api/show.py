"""Reads searches without disturbing them. It imports neither torch nor Ray, so it is instant."""

from autoctr.api.home import existing_search_folder, known_names, refit_folder, refit_names
from autoctr.api.summary import Summary
from autoctr.errors import AutoCTRError, DamagedFileError
from autoctr.tuning.record.record import Record
from autoctr.tuning.record.summary import Refit


def show(name: str) -> Summary:
    """The search or the refit of this name, also while it runs."""
    if name in refit_names():
        return Summary.of_refit(Refit.read(refit_folder(name)))
    try:
        return Summary.of(Record(existing_search_folder(name)).summary())
    except DamagedFileError as error:
        error.add_note(f"Repair it with: autoctr resume {name}")
        raise


def list_searches() -> list[Summary]:
    """A summary of every search and refit. One that cannot be read has only its name and why."""
    summaries = []
    for name in known_names():
        try:
            summaries.append(show(name))
        except (AutoCTRError, OSError) as error:
            summaries.append(Summary.unreadable(name, str(error)))
    return summaries
