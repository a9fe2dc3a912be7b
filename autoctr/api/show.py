"""Reads searches without disturbing them. It imports neither torch nor Ray, so it is instant."""

from autoctr.api.home import existing_search_folder, search_names
from autoctr.tuning.record.folder import Record
from autoctr.tuning.record.summary import Summary


def summarise(name: str) -> Summary:
    return Record(existing_search_folder(name)).summary()


def summarise_all() -> list[Summary]:
    return [summarise(name) for name in search_names()]
