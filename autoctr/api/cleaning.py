"""Deletes searches and refits, and clears the cache of prepared rows."""

import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import Timeout

from autoctr.api.home import (
    cache_folder,
    data_folder,
    existing_search_folder,
    home,
    refit_folder,
    refit_names,
    refit_rows_folder,
    search_folder,
    search_names,
)
from autoctr.api.show import list_searches
from autoctr.errors import DamagedFileError, InputError
from autoctr.storage import is_draft, remove_folder
from autoctr.tracking.deleting import delete_runs
from autoctr.tuning.record.folder import Record
from autoctr.tuning.record.manifest import Manifest
from autoctr.tuning.record.refits import Refit

_DRAFT_SECONDS = 86_400
"""A draft that is older than this was left by a kill."""


@dataclass(frozen=True)
class CacheEntry:
    folder: Path
    n_bytes: int
    used_by: list[str]
    is_needed: bool
    """A search that has not finished needs its rows, and its files may be gone."""


def size_of(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):  # A running search replaces its files.
            total += path.stat().st_size if path.is_file() else 0
    return total


def cache_entries() -> list[CacheEntry]:
    """The largest come first."""
    states = {summary.name: summary.state for summary in list_searches()}
    folders = {name: cache_folder() / manifest.data_key for name, manifest in _manifests().items()}
    folders |= {name: refit_rows_folder(name).parent for name in refit_names()}
    entries = []
    for folder in filter(Path.is_dir, cache_folder().glob("*")):
        names = [name for name, own in folders.items() if own == folder]
        is_being_written = is_draft(folder) and time.time() - folder.stat().st_mtime < _DRAFT_SECONDS
        is_needed = is_being_written or any(states[name] != "finished" for name in names)
        entries.append(CacheEntry(folder, size_of(folder), names, is_needed))
    return sorted(entries, key=lambda entry: -entry.n_bytes)


def clear_cache() -> int:
    """Returns the bytes that were freed."""
    unneeded = [entry for entry in cache_entries() if not entry.is_needed]
    for entry in unneeded:
        remove_folder(entry.folder)
    return sum(entry.n_bytes for entry in unneeded)


def folder_to_delete(name: str) -> Path:
    return refit_folder(name) if name in refit_names() else existing_search_folder(name)


def delete(name: str) -> list[str]:
    """Delete a search or a refit, with its MLflow runs and what it alone has cached. Returns what stays."""
    folder = folder_to_delete(name)
    manifest = _manifests().get(name)
    search_id = manifest.id if manifest else None
    with ExitStack() as stack:
        if name in refit_names():
            with suppress(DamagedFileError):
                search_id = Refit.read(folder).id
        else:
            try:
                stack.enter_context(Record(folder).lock.acquire(timeout=1))
            except Timeout:
                raise InputError(f"the search {name!r} is running; stop it first") from None
        cached = [entry.folder for entry in cache_entries() if entry.used_by == [name]]
        # MLflow goes first: if it fails, the folder is still there to say which runs are meant.
        notes = delete_runs(home(), name, search_id) if search_id else []
        for own in (folder, *cached):
            remove_folder(own)
    if manifest:
        _remove_stored_frames(manifest)
        if manifest.storage:
            notes.append(f"Its copy in {manifest.storage} stays.")
    return notes


def _manifests() -> dict[str, Manifest]:
    manifests = {}
    for name in search_names():
        with suppress(DamagedFileError):
            if manifest := Record(search_folder(name)).read(Manifest):
                manifests[name] = manifest
    return manifests


def _remove_stored_frames(deleted: Manifest) -> None:
    """Remove the copies of the search's frames, unless another search has them too."""

    def files_of(manifest: Manifest) -> set[Path]:
        return {Path(manifest.data), *(Path(join.file) for join in manifest.problem.columns.joins)}

    for path in files_of(deleted).difference(*map(files_of, _manifests().values())):
        if path.parent == data_folder() and path.match("frame-*.parquet"):
            path.unlink(missing_ok=True)
        elif path.parent == data_folder() and path.match("frames-*") and path.is_dir():
            remove_folder(path)
