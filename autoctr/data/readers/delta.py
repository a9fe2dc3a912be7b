"""Tells which files of a Delta Lake table are current. Its folder also keeps those that were replaced."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow.parquet

from autoctr.data.readers.compression import open_bytes
from autoctr.errors import InputError

_LOG = "_delta_log"
_WAY_OUT = "write its current rows as plain Parquet, and pass that"


def current_files(files: Sequence[Path]) -> list[Path]:
    """The files, less those that a table format above them has replaced."""
    kept = list(files)
    for folder in {above for file in files for above in file.resolve().parents}:
        if (folder / _LOG).is_dir():
            current = _replay(folder)
            kept = [f for f in kept if f.resolve() in current or not f.resolve().is_relative_to(folder)]
        elif (folder / ".hoodie").is_dir():
            raise InputError(f"{folder} is a Hudi table, whose folder also holds replaced rows; {_WAY_OUT}")
        elif any((folder / "metadata").glob("*.metadata.json")) and (folder / "data").is_dir():
            raise InputError(
                f"{folder} is an Iceberg table, whose folder also holds replaced rows; {_WAY_OUT}"
            )
    return kept


def require_current_files(folder: Path) -> None:
    """Refuses a Delta Lake table that was copied in part, or whose log names files elsewhere."""
    if (folder / _LOG).is_dir():
        for file in sorted(_replay(folder.resolve())):
            if not file.is_file():
                raise InputError(f"the Delta Lake table {folder} lacks its file {file}")


def _replay(folder: Path) -> set[Path]:
    added: dict[str, dict[str, Any]] = {}
    settings: dict[str, str] = {}
    try:
        for actions in _commits(folder):
            # One commit may both remove a file and add it again.
            for action in actions:
                if action.get("remove"):
                    added.pop(unquote(action["remove"]["path"]), None)
            for action in actions:
                if action.get("add"):
                    added[unquote(action["add"]["path"])] = action["add"]
                if action.get("metaData"):
                    settings = dict(action["metaData"].get("configuration") or {})
    except (json.JSONDecodeError, KeyError, AttributeError, TypeError) as error:
        raise InputError(f"the log of the Delta Lake table {folder} is damaged ({error})") from None
    if any(file.get("deletionVector") for file in added.values()):
        raise InputError(f"the Delta Lake table {folder} has deletion vectors; {_WAY_OUT}")
    if settings.get("delta.columnMapping.mode", "none") != "none":
        raise InputError(f"the Delta Lake table {folder} uses column mapping; {_WAY_OUT}")
    return {(folder / name).resolve() for name in added}


def _commits(folder: Path) -> Iterator[list[dict[str, Any]]]:
    """The actions of the latest checkpoint, and then those of each later commit."""
    commits: dict[int, Path] = {}
    checkpoints: dict[int, list[Path]] = {}
    for file in (folder / _LOG).iterdir():
        if match := re.fullmatch(r"(\d{20})\.json", file.name):
            commits[int(match[1])] = file
        elif match := re.fullmatch(r"(\d{20})\.checkpoint(\.\d+\.(\d+))?\.parquet", file.name):
            checkpoints.setdefault(int(match[1]), []).append(file)
    first = 0
    if whole := [version for version, parts in checkpoints.items() if _is_whole(parts)]:
        first = max(whole) + 1
        for part in checkpoints[max(whole)]:
            with open_bytes(part) as stream:
                actions = pyarrow.parquet.ParquetFile(stream).read(["add", "metaData", "sidecar"]).to_pylist()
            if any(action.get("sidecar") for action in actions):
                raise InputError(f"the Delta Lake table {folder} has checkpoints with sidecars; {_WAY_OUT}")
            yield actions
    for version in range(first, max(commits, default=0) + 1):
        if version not in commits:
            raise InputError(f"the log of the Delta Lake table {folder} lacks version {version}; {_WAY_OUT}")
        with open_bytes(commits[version]) as stream:
            actions = [json.loads(line) for line in stream if line.strip()]
        yield actions


def _is_whole(parts: list[Path]) -> bool:
    """The name of a checkpoint's part ends with the number of its parts."""
    count = parts[0].name.split(".")[-2]
    return count == "checkpoint" or int(count) == len(parts)
