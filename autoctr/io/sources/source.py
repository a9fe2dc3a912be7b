"""Turns what a user names as DATA into training, validation and test tables."""

import hashlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet

from autoctr.errors import InputError, suggest
from autoctr.io.readers.compression import unpacked
from autoctr.io.readers.formats import open_parts, open_table
from autoctr.io.sources.catalog import KNOWN_SETS, download
from autoctr.io.sources.demo import write_demo
from autoctr.io.sources.remote import local_copy
from autoctr.schema import PLAIN, ManyJoin, ParseOptions, Schema
from autoctr.storage import Store
from autoctr.values.joins import SideTable
from autoctr.values.shown import PART_ROWS, with_shown
from autoctr.values.table import Frame, Table, as_table

DEMO = "demo"
_SPLIT_NAMES = {"train": "train(ing)?", "valid": "val(id(ation)?)?|dev", "test": "test(ing)?"}


class OpenMany(NamedTuple):
    join: ManyJoin
    table: Table


@dataclass(frozen=True)
class Source:
    """The tables that a search reads."""

    splits: dict[str, Table]
    """`train`, and `valid` and `test` where they are given."""
    needs_test_split: bool
    note: str = ""
    sides: tuple[SideTable, ...] = ()
    """The side tables. They are joined to each split, and to each of `many`, that has their key."""
    many: tuple[OpenMany, ...] = ()
    """The tables with many rows a key."""

    @property
    def digests(self) -> dict[str, str]:
        sides = {f"side table {n}": side.source for n, side in enumerate(self.sides, start=1) if side.source}
        many = {f"table of many rows {n}": table for n, (_, table) in enumerate(self.many, start=1)}
        return {name: table.digest for name, table in (self.splits | sides | many).items()}

    @property
    def n_bytes(self) -> int:
        """The size of the files that hold its rows and events."""
        return sum(table.n_bytes for table in (*self.splits.values(), *(many.table for many in self.many)))

    def with_shown(self, schema: Schema) -> "Source":
        """With a row for each shown item, if the schema says that a row of the files is a request."""
        splits = {
            split: with_shown(table, schema, labelled=True, n_before=place * PART_ROWS)
            for place, (split, table) in enumerate(self.splits.items())
        }
        return replace(self, splits=splits)


def data_name(data: str) -> str:
    """A search's default name: `clicks` for logs/clicks.csv.gz, and `logs` for logs/*.csv."""
    if is_known_name(data):
        return data.lower()
    path = Path(data).expanduser().absolute()
    parts = (re.split(r"[.*?\[]", part)[0].strip("-_ ") for part in reversed(path.parts[1:]))
    return re.sub(r"[^\w.-]+", "-", next(filter(None, parts), "search"))


def is_known_name(data: str) -> bool:
    """A file, or a folder with training rows, comes before a known set of the same name."""
    is_on_disk = Path(data).is_file() or bool(_split_files(Path(data), "train"))
    return data.lower() in (DEMO, *KNOWN_SETS) and not is_on_disk


def lasting_name(data: str) -> str:
    """The name that finds the same data again from any working directory."""
    if is_known_name(data):
        return data.lower()
    return data if "://" in data else str(Path(data).expanduser().absolute())


def local_path(place: str | Path, data_folder: Path) -> Path:
    """Where readers find the place: objects are copied below `data_folder`, and archives unpacked."""
    path = local_copy(str(place), data_folder) if "://" in str(place) else Path(place).expanduser()
    return unpacked(path, data_folder / "zip")


def find_source(
    data: str,
    data_folder: Path,
    parse_options: ParseOptions = PLAIN,
    progress_bar: Any = False,
    *,
    may_download: bool = True,
) -> Source:
    """Opens DATA. `data_folder` takes generated data, and downloads unless `AUTOCTR_DATA` is set."""
    note = ""
    if not is_known_name(data):
        path = local_path(data, data_folder)
    elif data.lower() == DEMO:
        path = data_folder / DEMO
        note = write_demo(path)
    else:
        path = Path(os.environ.get("AUTOCTR_DATA") or data_folder).expanduser() / data.lower()
        if may_download and not any(path.glob("*")):
            download(KNOWN_SETS[data.lower()], path, progress_bar)
    if re.fullmatch(r"[\w-]+", data) and not is_known_name(data) and not path.exists():
        raise InputError(
            f"no such file, folder or known data set: {data}; {suggest(data, [DEMO, *KNOWN_SETS])}"
        )
    files = {split: paths for split in _SPLIT_NAMES if (paths := _split_files(path, split))}
    if files and "train" not in files:
        raise InputError(f"{path} holds {next(iter(files))} rows but no train.* file")
    if not files:
        return Source({"train": open_table(path, parse_options)}, needs_test_split=True)
    splits = {
        split: open_parts(str(path / split), paths, path, parse_options) for split, paths in files.items()
    }
    return Source(splits, needs_test_split=False, note=note)


def store_frame(frame: Frame, folder: Path) -> Path:
    """Keep a frame as a file named by its content, so that its search can be resumed like any other."""
    content = _as_parquet(frame)
    name = f"frame-{hashlib.sha256(content).hexdigest()[:8]}.parquet"
    Store(folder).write(name, content)
    return folder / name


def store_frames(splits: Mapping[str, Frame], folder: Path) -> Path:
    """Keep the frames of a given split as a folder that is named by their content."""
    files = {f"{split}.parquet": _as_parquet(frame) for split, frame in splits.items()}
    digests = " ".join(f"{name} {hashlib.sha256(content).hexdigest()}" for name, content in files.items())
    place = folder / f"frames-{hashlib.sha256(digests.encode()).hexdigest()[:8]}"
    for name, content in files.items():
        Store(place).write(name, content)
    return place


def _as_parquet(frame: Frame) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    try:
        pyarrow.parquet.write_table(as_table(frame).content, sink)
    except pa.ArrowNotImplementedError as error:
        raise InputError(f"the frame cannot be kept as Parquet ({error}); leave that column out") from None
    return sink.getvalue()


def _split_files(folder: Path, split: str) -> list[Path]:
    """Finds `train.csv`, a folder `train`, shards such as `train-001.pq`, or RecBole's `a.train.inter`."""
    pattern = re.compile(rf"([^.]+\.)?({_SPLIT_NAMES[split]})([-_]\d[^.]*)?(\..*)?", re.IGNORECASE)
    paths = sorted(path for path in folder.glob("*") if pattern.fullmatch(path.name))
    if len(paths) > 1 and not all(re.search(r"\d", path.name.split(".")[0]) for path in paths):
        raise InputError(
            f"{folder} holds several {split} files: {', '.join(p.name for p in paths)}; keep one"
        )
    return paths
