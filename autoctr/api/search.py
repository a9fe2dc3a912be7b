"""Starts or resumes a search: checks the request, opens the record and prepares the data."""

import math
import re
import time as clock
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pandas as pd
from pydantic import Field, PositiveInt

from autoctr.api.driver.opening import open_record, require_same_problem
from autoctr.api.driver.preparing import prepared_data, unchanged_source
from autoctr.api.driver.running import run_search
from autoctr.api.export import checked_registry_name, register_model
from autoctr.api.home import existing_search_folder, home, refit_names
from autoctr.api.observer import Observer
from autoctr.api.reading import PathName, read_data
from autoctr.config import Config
from autoctr.data.prepared.preparing import data_key, input_digests
from autoctr.data.sources.finding import Source, data_name, lasting_name
from autoctr.errors import InputError, StorageError, is_disk_full
from autoctr.training.metrics import Metric
from autoctr.tuning.record.folder import MODEL, DataRecord, Record
from autoctr.tuning.record.manifest import Limits, Manifest, Problem
from autoctr.tuning.record.summary import Summary
from autoctr.tuning.record.trainer import Trainer
from autoctr.tuning.space.definition import Space

DEFAULT_BUDGET = 50
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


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
    max_latency: float | None = None,
    max_size: float | None = None,
    label: str | int | None = None,
    positive: str | Sequence[Any] = (),
    drop: str | Sequence[str] = (),
    weight: str | None = None,
    group: str | None = None,
    negative_rate: float | None = None,
    schema: PathName | None = None,
    encoding: str | None = None,
    date_order: str | None = None,
    decimal: str | None = None,
    seed: int = 0,
    address: str | None = None,
    storage: PathName | None = None,
    register: str | None = None,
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
    limits = Limits.from_user({"max_latency": max_latency, "max_size": max_size}, "bad option")
    register = register and checked_registry_name(register)
    searched = Space.read(str(space)).model_dump(mode="json", exclude_defaults=True)
    profile = Trainer.read(str(trainer or "auto"))
    with _explaining_full_disk():
        reading = read_data(
            data,
            observer,
            label=label,
            positive=positive,
            drop=drop,
            weight=weight,
            group=group,
            negative_rate=negative_rate,
            schema=schema,
            encoding=encoding,
            date_order=date_order,
            decimal=decimal,
        )
        place, source, columns = reading.place, reading.source, reading.schema
        problem = Problem(
            files=input_digests(source, columns),
            columns=columns,
            space=searched,
            metric=options.metric,
            limits=limits,
            seed=seed,
        )
        name = data_name(place) if name is None else name
        if name in refit_names():
            raise InputError(f"{name!r} is the name of a refitted model; choose another with --name")
        with open_record(name, str(storage) if storage else None, observer) as (record, storage_address):
            if earlier := record.read(Manifest):
                require_same_problem(record, earlier, problem)
            manifest = Manifest(
                id=earlier.id if earlier else uuid.uuid4().hex,
                name=name,
                created_at=earlier.created_at if earlier else clock.time(),
                data=lasting_name(place),
                data_key=data_key(source, columns, seed),
                problem=problem,
                budget=options.budget or (earlier.budget if earlier else DEFAULT_BUDGET),
                time_limit=time_limit,
                trainer=earlier.trainer if earlier and trainer is None else profile,
                storage=storage_address,
            )
            return _run(record, manifest, source, address, deadline, register, observer)


def resume(
    name: str,
    *,
    budget: int | None = None,
    time: str | float | None = None,
    trainer: PathName | None = None,
    address: str | None = None,
    storage: PathName | None = None,
    register: str | None = None,
    _observer: Observer | None = None,
) -> Summary:
    """Go on with an interrupted search, or extend a finished one to a higher `budget`.

    With `storage`, the search need not be on this machine. What is not given stays as it was.
    """
    observer = _observer or Observer()
    register = register and checked_registry_name(register)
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
        return _run(
            record, manifest, unchanged_source(record, manifest), address, deadline, register, observer
        )


def _run(
    record: Record,
    manifest: Manifest,
    source: Source | None,
    address: str | None,
    deadline: float,
    register: str | None,
    observer: Observer,
) -> Summary:
    record.save(manifest)
    observer.opened(manifest.name, manifest.storage, deadline)
    observer.stage("Preparing the data")
    try:
        prepared = prepared_data(record, manifest, source)
    except InputError:
        if record.read(DataRecord) is None:
            record.forget(Manifest)
        raise
    observer.prepared(prepared)
    for warning in prepared.facts.warnings:
        observer.warn(warning)
    run_search(record, manifest, prepared, address, deadline, observer)
    if register:
        observer.stage("Registering the winner")
        observer.note(f"Registered the winner as {register_model(record.folder / MODEL, register)}")
    return record.summary()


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
