"""Deletes searches and refits, and clears the cache of prepared rows. Both work on a full disk."""

import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from filelock import Timeout

from autoctr.api.cache import is_held, remove_unless_held
from autoctr.api.catalog import Stored, catalog
from autoctr.api.home import cache_folder, data_folder, existing_search_folder, refit_names
from autoctr.api.show import list_searches
from autoctr.api.tombstone import Tombstone
from autoctr.errors import AutoCTRError, InputError
from autoctr.storage import remove_folder
from autoctr.tuning.record.record import Record


@dataclass(frozen=True)
class CacheEntry:
    folder: Path
    n_bytes: int
    used_by: list[str]
    need: Literal["in use", "unfinished"] | None
    """Why it must stay. A search that has not finished needs its rows, since its files may be gone."""


def size_of(folder: Path) -> int:
    total = 0
    with suppress(FileNotFoundError):  # Another command has removed it.
        for path in folder.rglob("*"):
            with suppress(FileNotFoundError):  # A running search replaces its files.
                total += path.stat().st_size if path.is_file() else 0
    return total


def cache_entries() -> list[CacheEntry]:
    """The largest come first."""
    unfinished = {summary.name for summary in list_searches() if summary.state != "finished"}
    everything = catalog()
    entries = []
    for folder in filter(Path.is_dir, cache_folder().glob("*")):
        names = [stored.name for stored in everything if stored.rows == folder]
        is_unfinished = not unfinished.isdisjoint(names)
        entries.append(
            CacheEntry(
                folder,
                size_of(folder),
                names,
                "unfinished" if is_unfinished else "in use" if is_held(folder) else None,
            )
        )
    return sorted(entries, key=lambda entry: -entry.n_bytes)


def clear_cache() -> int:
    """Returns the bytes that were freed."""
    unneeded = [entry for entry in cache_entries() if not entry.need]
    return sum(entry.n_bytes for entry in unneeded if remove_unless_held(entry.folder))


def folder_to_delete(name: str) -> Path:
    if stored := Stored.named(name):
        return stored.folder
    folders = [tombstone.folder for tombstone in Tombstone.all() if tombstone.name == name]
    return folders[0] if folders else existing_search_folder(name)


def delete(name: str) -> list[str]:
    """Delete a search or a refit, with its MLflow runs and what it alone has cached. Returns what stays."""
    folder_to_delete(name)
    stored = Stored.named(name)
    notes = _remove_files(stored) if stored else []
    return notes + finish_deletions(name)


def finish_deletions(required: str | None = None) -> list[str]:
    """Delete the MLflow runs that deletions have left. A failure is an error only for the `required` name."""
    notes = []
    tombstones = sorted(Tombstone.all(), key=lambda tombstone: tombstone.name != required)
    for tombstone in tombstones:
        tombstone.empty()
    for tombstone in tombstones:
        try:
            notes += tombstone.delete_runs()
        except AutoCTRError as error:
            problem = (
                f"{tombstone.name!r} is deleted, but not its MLflow runs ({error}). "
                f"Once that is put right, run: {_command_for(tombstone.name)}"
            )
            if tombstone.name == required:
                raise AutoCTRError(problem) from error
            return [*notes, problem]
    return notes


def _command_for(deleted: str) -> str:
    """The command that finishes a deletion. Another search may have taken the name since."""
    return "autoctr cache --clear" if Stored.named(deleted) else f"autoctr delete {shlex.quote(deleted)}"


def _remove_files(stored: Stored) -> list[str]:
    """The folder goes last: until then, it says to another try what is meant."""
    notes = []
    with _undriven(stored):
        others = [other for other in catalog() if other.folder != stored.folder]
        is_only_user = all(other.rows != stored.rows for other in others)
        if stored.rows and is_only_user and not remove_unless_held(stored.rows):
            notes.append("Its cached rows are in use; afterwards, `autoctr cache --clear` removes them.")
        for path in stored.inputs.difference(*(other.inputs for other in others)):
            _remove_if_stored_frame(path)
        if stored.storage and not stored.is_copy:
            notes.append(f"Its copy in {stored.storage}, under {stored.given_name}/, stays.")
        if stored.folder.is_symlink():
            notes.append(f"It was a link to {stored.folder.resolve()}, which stays.")
            stored.folder.unlink()
        else:
            Tombstone.replace(stored)
    return notes


@contextmanager
def _undriven(stored: Stored) -> Iterator[None]:
    with ExitStack() as stack:
        if stored.name not in refit_names():
            try:
                stack.enter_context(Record(stored.folder).lock.acquire(timeout=1))
            except Timeout:
                raise InputError(f"the search {stored.name!r} is running; stop it first") from None
        yield


def _remove_if_stored_frame(path: Path) -> None:
    if path.parent == data_folder() and path.match("frame-*.parquet"):
        path.unlink(missing_ok=True)
    elif path.parent == data_folder() and path.match("frames-*") and path.is_dir():
        remove_folder(path)
