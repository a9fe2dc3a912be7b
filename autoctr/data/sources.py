"""Turns what a user names as DATA into training, validation and test files."""

import glob
import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from autoctr.data.catalog import KNOWN_SETS
from autoctr.data.download import download
from autoctr.data.generators import write_demo
from autoctr.data.reading import FileTable, FrameTable, open_table
from autoctr.errors import InputError, suggest
from autoctr.storage import Store

DEMO = "demo"
_SPLIT_NAMES = {"train": "train(ing)?", "valid": "val(id(ation)?)?|dev", "test": "test"}


@dataclass(frozen=True)
class Source:
    splits: dict[str, list[FileTable]]
    """The files of `train`, and of `valid` and `test` where they are given."""
    needs_test_split: bool
    note: str = ""

    @property
    def digests(self) -> dict[str, tuple[str, ...]]:
        return {split: tuple(table.digest for table in tables) for split, tables in self.splits.items()}


def data_name(data: str) -> str:
    """A search's default name: `clicks` for logs/clicks.csv.gz, and `logs` for logs/*.csv."""
    if is_known_name(data):
        return data.lower()
    path = Path(data).expanduser().absolute()
    parts = (re.split(r"[.*?\[]", part)[0].strip("-_ ") for part in reversed(path.parts[1:]))
    return re.sub(r"[^\w.-]+", "-", next(filter(None, parts), "search"))


def is_known_name(data: str) -> bool:
    """A file, or a folder with training rows, comes before a known set of the same name."""
    is_users_own = Path(data).is_file() or bool(_split_files(Path(data), "train"))
    return data.lower() in (DEMO, *KNOWN_SETS) and not is_users_own


def find_source(
    data: str, own_folder: Path, progress_bar: Any = False, *, may_download: bool = True
) -> Source:
    """`own_folder` takes generated data, and downloads unless `AUTOCTR_DATA` names another place."""
    if is_known_name(data):
        if data.lower() == DEMO:
            note = write_demo(own_folder / DEMO)
            return Source(_folder_splits(own_folder / DEMO), needs_test_split=False, note=note)
        folder = Path(os.environ.get("AUTOCTR_DATA") or own_folder).expanduser() / data.lower()
        if may_download and not any(folder.glob("*")):
            download(KNOWN_SETS[data.lower()], folder, progress_bar)
        return Source(_folder_splits(folder), needs_test_split=False)
    path = Path(data).expanduser()
    if path.is_dir():
        return Source(_folder_splits(path), needs_test_split=False)
    paths = [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    if not paths:
        neighbours = [other.name for other in path.parent.glob("*")] if path.suffix else [DEMO, *KNOWN_SETS]
        hint = suggest(path.name, neighbours)
        hint = f"; {hint}" if hint.endswith("?") or not path.suffix else ""
        raise InputError(f"no such file, folder or known data set: {data}{hint}")
    return Source({"train": [open_table(match) for match in paths]}, needs_test_split=True)


def store_frame(frame: pd.DataFrame, folder: Path) -> Path:
    """Keep a frame as a file named by its content, so that its search can be resumed like any other."""
    sink = pa.BufferOutputStream()
    pyarrow.parquet.write_table(FrameTable(frame).content, sink)
    content = sink.getvalue()
    name = f"frame-{hashlib.sha256(content).hexdigest()[:8]}.parquet"
    Store(folder).write(name, content)
    return folder / name


def _split_files(folder: Path, split: str) -> list[Path]:
    pattern = re.compile(rf"({_SPLIT_NAMES[split]})(\..*)?", re.IGNORECASE)
    return sorted(path for path in folder.glob("*") if path.is_file() and pattern.fullmatch(path.name))


def _folder_splits(folder: Path) -> dict[str, list[FileTable]]:
    files = {split: paths for split in _SPLIT_NAMES if (paths := _split_files(folder, split))}
    if "train" not in files:
        raise InputError(
            f"{folder} holds no train.* file; name a file, or a pattern such as '{folder}/*.csv'"
        )
    for split, paths in files.items():
        if len(paths) > 1:
            raise InputError(
                f"{folder} holds several {split} files: {', '.join(p.name for p in paths)}; keep one"
            )
    return {split: [open_table(paths[0])] for split, paths in files.items()}
