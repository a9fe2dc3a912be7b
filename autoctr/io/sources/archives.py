"""Unpacks a zip archive of several files, so that it is read as the folder that it was made from."""

import zipfile
from pathlib import Path

from filelock import FileLock

from autoctr.errors import InputError
from autoctr.io.readers.compression import data_members, reporting_damage
from autoctr.storage import file_checksum, staged


def unpacked(path: Path, folder: Path) -> Path:
    """Returns the archive's content below `folder`, or the path itself if a reader can open it as it is."""
    if path.suffix.lower() != ".zip" or not path.is_file():
        return path
    with reporting_damage(path), zipfile.ZipFile(path) as archive:
        if len(data_members(archive)) <= 1:
            return path
        target = folder / file_checksum(path)[:16] / path.stem
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.parent / ".lock"):
            if not target.exists():
                with staged(target) as draft:
                    _extract(archive, draft)
    # An archive of a folder holds that folder, and macOS adds one of its own.
    inside = [entry for entry in target.iterdir() if entry.name != "__MACOSX"]
    is_wrapped = len(inside) == 1 and inside[0].is_dir() and "=" not in inside[0].name
    return inside[0] if is_wrapped else target


def _extract(archive: zipfile.ZipFile, folder: Path) -> None:
    try:
        archive.extractall(folder)
    except RuntimeError as error:  # It has a password, or a method that Python lacks.
        raise InputError(f"cannot read {archive.filename}: {error}; unzip it first") from None
