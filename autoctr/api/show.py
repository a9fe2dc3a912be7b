"""Reads searches without disturbing them. It imports neither torch nor Ray, so it is instant."""

from autoctr.api.home import existing_search_folder, search_names
from autoctr.errors import AutoCTRError, DamagedFileError
from autoctr.tuning.record.folder import Record
from autoctr.tuning.record.summary import Summary


def summarise(name: str) -> Summary:
    try:
        return Record(existing_search_folder(name)).summary()
    except DamagedFileError as error:
        error.add_note(f"Repair it with: autoctr resume {name}")
        raise


def summarise_all() -> list[Summary]:
    """A summary of every search. One that cannot be read at all is listed with only its name and why."""
    summaries = []
    for name in search_names():
        try:
            summaries.append(summarise(name))
        except (AutoCTRError, OSError) as error:
            summaries.append(Summary.unreadable(name, str(error)))
    return summaries
