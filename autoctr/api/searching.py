"""Starts or resumes a search: checks the request, opens the record and prepares the data."""

import math
import re
import time as clock
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import Field, PositiveInt

from autoctr.api.home import existing_search_folder, home
from autoctr.api.observer import Observer
from autoctr.api.opening import open_record, require_same_problem
from autoctr.api.running import run_search
from autoctr.config import Config
from autoctr.data.inference import infer_schema
from autoctr.data.prepared import FACTS_FILE, Prepared
from autoctr.data.preparing import data_key, prepare, prepared_folder
from autoctr.data.schema import Schema
from autoctr.data.sources import Source, data_name, find_source, is_known_name, store_frame
from autoctr.errors import InputError, StorageError, is_disk_full
from autoctr.storage import Store, staged
from autoctr.training.metrics import Metric
from autoctr.tuning.manifest import Manifest, Problem
from autoctr.tuning.record import DATA, DataRecord, Record
from autoctr.tuning.space import Space
from autoctr.tuning.summary import Summary
from autoctr.tuning.trainer import Trainer

DEFAULT_BUDGET = 50
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}

PathName = str | PathLike[str]


class _Options(Config):
    budget: PositiveInt | None = None
    metric: Metric = "logloss"
    seed: int = Field(0, ge=0, lt=2**32)


def search(
    data: pd.DataFrame | PathName,
    *,
    budget: int | None = None,
    time: str | float | None = None,
    name: str | None = None,
    space: PathName = "default",
    trainer: PathName | None = None,
    metric: str = "logloss",
    label: str | None = None,
    drop: Sequence[str] = (),
    schema: PathName | None = None,
    seed: int = 0,
    address: str | None = None,
    storage: PathName | None = None,
    _observer: Observer | None = None,
) -> Summary:
    """Search for the best model of `data`, or go on with the search of this name.

    `data` is a frame, a file, a pattern, a folder with `train.*`, or a known name such as `avazu`.
    `budget` counts trials (50 for a new search), and `time` (`"90m"`, or seconds) covers the whole call.
    The other arguments are the options of `autoctr search`. `autoctr.load(result.name)` gives the model.
    """
    observer = _observer or Observer()
    time_limit = _parse_time(time)
    deadline = observer.started_at + (time_limit or math.inf)
    options = _Options.from_user({"budget": budget, "metric": metric.lower(), "seed": seed}, "bad option")
    searched = Space.read(str(space)).model_dump(mode="json", exclude_defaults=True)
    profile = Trainer.read(str(trainer or "auto"))
    with _explaining_full_disk():
        observer.stage("Reading the data")
        place = str(store_frame(data, home() / "data") if isinstance(data, pd.DataFrame) else data)
        source = find_source(place, home() / "data", observer.progress_bar)
        columns = infer_schema(
            source.splits["train"][0],
            label=None if label is None else str(label),
            drop=[drop] if isinstance(drop, str) else drop,
            given=Schema.read(Path(schema)) if schema else None,
        )
        problem = Problem(
            files=source.digests, columns=columns, space=searched, metric=options.metric, seed=seed
        )
        name = data_name(place) if name is None else name
        with open_record(name, str(storage) if storage else None, observer) as (record, storage_address):
            if earlier := record.read(Manifest):
                require_same_problem(record, earlier, problem)
            manifest = Manifest(
                id=earlier.id if earlier else uuid.uuid4().hex,
                name=name,
                created_at=earlier.created_at if earlier else clock.time(),
                data=place.lower() if is_known_name(place) else str(Path(place).expanduser().absolute()),
                data_key=data_key(source, columns, seed),
                problem=problem,
                budget=options.budget or (earlier.budget if earlier else DEFAULT_BUDGET),
                time_limit=time_limit,
                trainer=earlier.trainer if earlier and trainer is None else profile,
                storage=storage_address,
            )
            return _run(record, manifest, source, address, deadline, observer)


def resume(
    name: str,
    *,
    budget: int | None = None,
    time: str | float | None = None,
    trainer: PathName | None = None,
    address: str | None = None,
    storage: PathName | None = None,
    _observer: Observer | None = None,
) -> Summary:
    """Go on with an interrupted search, or extend a finished one to a higher `budget`.

    With `storage`, the search need not be on this machine. What is not given stays as it was.
    """
    observer = _observer or Observer()
    changes: dict[str, Any] = {
        "budget": _Options.from_user({"budget": budget}, "bad option").budget,
        "time_limit": _parse_time(time),
        "trainer": trainer and Trainer.read(str(trainer)),
    }
    if storage is None:
        existing_search_folder(name)
    with _explaining_full_disk(), open_record(name, str(storage) if storage else None, observer) as opened:
        record, changes["storage"] = opened
        if (manifest := record.read(Manifest)) is None:
            raise InputError(f"no search named {name!r} in {storage}")
        manifest = manifest.replace(**{key: value for key, value in changes.items() if value})
        deadline = observer.started_at + (manifest.time_limit or math.inf)
        return _run(record, manifest, _unchanged_source(record, manifest), address, deadline, observer)


def _run(
    record: Record,
    manifest: Manifest,
    source: Source | None,
    address: str | None,
    deadline: float,
    observer: Observer,
) -> Summary:
    record.save(manifest)
    observer.opened(manifest.name, manifest.storage, deadline)
    observer.stage("Preparing the data")
    try:
        prepared = _prepared_data(record, manifest, source)
    except InputError:
        if record.read(DataRecord) is None:
            record.forget(Manifest)
        raise
    observer.prepared(prepared)
    run_search(record, manifest, prepared, address, deadline, observer)
    return record.summary()


def _prepared_data(record: Record, manifest: Manifest, source: Source | None) -> Prepared:
    """From the cache, or else from the search's storage, or else from the files."""
    folder = prepared_folder(home() / "cache", manifest.data_key)
    stored = record.remote / DATA if record.remote else None
    is_stored = bool(stored and record.read(DataRecord) and stored.read(FACTS_FILE))
    if stored and is_stored and not folder.exists():
        with staged(folder) as draft:
            stored.copy_to(Store(draft), stored.names())
    if not folder.exists():
        if source is None:
            raise InputError(f"the search {manifest.name!r} needs its data, but {manifest.data} is gone")
        prepare(source, manifest.problem.columns, manifest.problem.seed, folder)
    prepared = Prepared.load(folder)
    if stored and not is_stored:
        cache = Store(folder)
        cache.copy_to(stored, sorted(cache.names(), key=lambda name: name == FACTS_FILE))
    names = [encoder.field.name for encoder in prepared.encoder.fields]
    record.save(DataRecord(facts=prepared.facts, columns=prepared.encoder.schema, field_names=names))
    return prepared


def _unchanged_source(record: Record, manifest: Manifest) -> Source | None:
    """The search's files, if this machine has them. Without them it goes on from its prepared rows."""
    try:
        source = find_source(manifest.data, home() / "data", may_download=False)
    except InputError:
        return None
    if source.digests != manifest.problem.files and record.read(DataRecord) is None:
        raise InputError(f"{manifest.data} has changed before it was prepared; run `autoctr search` again")
    advice = f"Restore {manifest.data}, or move it away to go on with the rows as they were prepared."
    require_same_problem(record, manifest, manifest.problem.replace(files=source.digests), advice)
    return source


def _parse_time(limit: str | float | None) -> float | None:
    if limit is None:
        return None
    text = str(limit).lower().replace(" ", "")
    part = r"(\d+(?:\.\d+)?)(?:([smhd])(?:ec|in|our|r|ay)?(?:ond|ute)?s?|$)"
    seconds = sum(float(amount) * _SECONDS[unit or "s"] for amount, unit in re.findall(part, text))
    if not re.fullmatch(f"(?:{part})+", text) or seconds <= 0 or re.search(r"[a-z][\d.]+$|ms$", text):
        raise InputError(f"the time limit {limit!r} is not a duration such as 90s, 45m or 1h30m")
    return seconds


@contextmanager
def _explaining_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not is_disk_full(error):
            raise
        raise StorageError(f"cannot write {error.filename or home()}: the disk is full") from error
