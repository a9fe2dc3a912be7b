"""Starts a search, resumes one that was interrupted, hurried or damaged, or extends one."""

import time as clock
import uuid
from collections.abc import Callable
from typing import Unpack

from pydantic import Field, PositiveInt

from autoctr.api.data_options import DataOptions, PathName, Settings, spelling_out_options
from autoctr.api.driver import drive
from autoctr.api.home import existing_search_folder, explaining_full_disk, refit_names
from autoctr.api.migration import as_guessed_before
from autoctr.api.notebook import observing
from autoctr.api.reading import read_data
from autoctr.api.search_data import unchanged_source
from autoctr.api.search_record import open_record, require_same_problem
from autoctr.api.show import Summary
from autoctr.config import Config, parse_duration
from autoctr.dataset.preparing import data_key, input_digests
from autoctr.errors import InputError
from autoctr.host import leaving_host_alone
from autoctr.io.sources.source import data_name, lasting_name
from autoctr.platforms import require_training_platform
from autoctr.tracking.registry import checked_registry_name
from autoctr.training.metrics import Metric, metric_for
from autoctr.tuning.observer import Observer
from autoctr.tuning.problem import Problem
from autoctr.tuning.record.manifest import Limits, Manifest, Terms, Trainer
from autoctr.tuning.record.record import DataRecord, Record
from autoctr.tuning.space.space import Space, built_in_checksum
from autoctr.values.table import Frame

DEFAULT_BUDGET = 50


class _Options(Config):
    budget: PositiveInt | None = None
    metric: Metric = "logloss"
    seed: int = Field(0, ge=0, lt=2**32)


@leaving_host_alone()
@spelling_out_options
def search(
    data: Frame | PathName,
    *,
    budget: int | None = None,
    time: str | float | None = None,
    name: str | None = None,
    space: Settings = "default",
    trainer: Settings | None = None,
    metric: str = "logloss",
    max_latency: float | None = None,
    max_size: float | None = None,
    seed: int = 0,
    address: str | None = None,
    storage: PathName | None = None,
    register: str | None = None,
    _observer: Observer | None = None,
    **data_options: Unpack[DataOptions],
) -> Summary:
    """Search for the best model of `data`, or go on with the search of this name.

    `data` is a frame, or what the command takes. With frames as `valid` or `test`, it is the training rows.
    `join` is a frame or a file, a list of them, or a dict from each key column to its table.
    `space`, `schema` and `trainer` may be dicts, `label` and `task` lists, and `time` seconds.
    `roles` maps columns to roles, and `split_at` is one time or two.
    The search ends at its `budget` or its `time`, whichever comes first; with neither, after 50 trials.
    """
    require_training_platform()
    time_limit = None if time is None else parse_duration(time, "the time limit")
    metric = metric.lower().replace("-", "_")
    options = _Options.from_user({"budget": budget, "metric": metric, "seed": seed}, "bad option")
    limits = Limits.from_user({"max_latency": max_latency, "max_size": max_size}, "bad option")
    register = register and checked_registry_name(register)
    searched = Space.read(space)
    profile = Trainer.read("auto" if trainer is None else trainer)
    with explaining_full_disk(), observing(_observer) as observer:
        reading = read_data(data, data_options, observer)
        problem = Problem.of(reading.schema)
        searched = Space.read(problem.default_space) if space == "default" else searched
        problem.require_suited(searched, limits)
        terms = Terms(
            files=input_digests(reading.source, reading.schema),
            columns=reading.schema,
            space=searched.model_dump(mode="json", exclude_defaults=True),
            metric=metric_for(reading.schema.kind, options.metric),
            limits=limits,
            seed=seed,
        )
        name = data_name(reading.place) if name is None else name
        if name in refit_names():
            raise InputError(f"{name!r} is the name of a refitted model; choose another with --name")
        with open_record(name, str(storage) if storage else None, observer) as (record, storage_address):
            manifest = Manifest(
                id=uuid.uuid4().hex,
                name=name,
                created_at=clock.time(),
                data=lasting_name(reading.place),
                data_key=data_key(reading.source, reading.schema, seed),
                problem=terms,
                budget=options.budget or DEFAULT_BUDGET,
                is_budget_open=options.budget is None,
                time_limit=time_limit,
                trainer=profile,
                storage=storage_address,
                built_in_spaces=built_in_checksum(),
            )
            if earlier := record.read(Manifest):
                manifest = _continuing(record, earlier, manifest, observer.warn).replace(
                    budget=options.budget or earlier.budget,
                    is_budget_open=earlier.is_budget_open and options.budget is None,
                    trainer=earlier.trainer if trainer is None else profile,
                )
            return Summary.of(drive(record, manifest, reading.source, observer, address, register))


@leaving_host_alone()
def resume(
    name: str,
    *,
    budget: int | None = None,
    time: str | float | None = None,
    trainer: Settings | None = None,
    address: str | None = None,
    storage: PathName | None = None,
    register: str | None = None,
    _observer: Observer | None = None,
) -> Summary:
    """Go on with an interrupted search, or extend a finished one to a higher `budget`.

    With `storage`, the search need not be on this machine. What is not given stays as it was.
    """
    require_training_platform()
    register = register and checked_registry_name(register)
    options = _Options.from_user({"budget": budget}, "bad option")
    time_limit = None if time is None else parse_duration(time, "the time limit")
    profile = None if trainer is None else Trainer.read(trainer)
    if name in refit_names():
        raise InputError(f"{name!r} is a refitted model, which has no trials to go on with")
    if storage is None:
        existing_search_folder(name)
    with (
        explaining_full_disk(),
        observing(_observer) as observer,
        open_record(name, str(storage) if storage else None, observer) as (record, storage_address),
    ):
        earlier = record.read(Manifest)
        if earlier is None:
            raise InputError(f"no search named {name!r} in {storage}")
        # More time for a search that has no budget of the user's is for more trials.
        n_least = len(record.summary().trials) + 1 if time_limit and earlier.is_budget_open else 0
        manifest = earlier.replace(
            budget=options.budget or max(earlier.budget, n_least),
            is_budget_open=earlier.is_budget_open and options.budget is None,
            time_limit=time_limit or earlier.time_limit,
            trainer=profile or earlier.trainer,
            storage=storage_address,
        )
        source = unchanged_source(record, manifest)
        return Summary.of(drive(record, manifest, source, observer, address, register))


def _continuing(record: Record, earlier: Manifest, asked: Manifest, warn: Callable[[str], None]) -> Manifest:
    """The request as one for the search that exists, which must be of the same problem."""
    asked = asked.replace(id=earlier.id, created_at=earlier.created_at)
    if record.read(DataRecord) is None:
        return asked
    terms = asked.problem.replace(columns=as_guessed_before(asked.problem.columns, earlier.problem.columns))
    if earlier.built_in_spaces != asked.built_in_spaces and terms.space != earlier.problem.space:
        warn(
            "Another release began this search, and its built-in spaces differ. The search goes on in the "
            "space that it began with; for a new search in today's, pass --name."
        )
        terms = terms.replace(space=earlier.problem.space)
    require_same_problem(record, earlier, terms)
    kept = ("format", "problem", "data_key", "built_in_spaces")
    return asked.replace(**{name: getattr(earlier, name) for name in kept})
