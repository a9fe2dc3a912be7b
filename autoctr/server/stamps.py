"""Tells cheaply whether a file, or the model in a folder, has changed."""

from pathlib import Path
from typing import TypeAlias

Stamp: TypeAlias = tuple[int, ...] | None
MODEL_FILE = "model.json"
"""It has the checksums of all the other files, and so stands for the model."""


def stamp_of(path: Path) -> Stamp:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def model_stamp(folder: Path) -> Stamp:
    return stamp_of(folder / MODEL_FILE)


class FolderWatch:
    """Says when to try a folder's model: once its files are at rest, and again only if they change."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._seen: dict[str, Stamp] = {}
        self._tried: dict[str, Stamp] = {}

    def has_other_than(self, served: Stamp) -> bool:
        if model_stamp(self._folder) in (None, served):
            self._tried = {}
            return False
        try:
            before, self._seen = self._seen, {path.name: stamp_of(path) for path in self._folder.iterdir()}
        except OSError:  # It is being replaced.
            return False
        if self._seen != before or self._seen == self._tried:
            return False
        self._tried = self._seen
        return True
