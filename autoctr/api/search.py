"""Starts a search, or goes on with the one that the same request began."""

import time as clock
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pydantic import Field, PositiveInt

from autoctr.api.data_options import DataOptions, PathName, Settings
from autoctr.api.driver import drive
from autoctr.api.home import explaining_full_disk, refit_names
from autoctr.api.migration import as_guessed_before
from autoctr.api.notebook import observing
from autoctr.api.reading import read_data
from autoctr.api.search_record import open_record, require_same_problem
from autoctr.api.summary import Summary
from autoctr.config import Config, parse_duration
from autoctr.dataset.preparing import data_key, input_digests
from autoctr.errors import InputError
from autoctr.host import leaving_host_alone
from autoctr.io.sources.side_tables import Joins
from autoctr.io.sources.source import data_name, lasting_name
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
def search(
    data: Frame | PathName,
    *,
    valid: Frame | None = None,
    test: Frame | None = None,
    join: Joins = None,
    budget: int | None = None,
    time: str | float | None = None,
    name: str | None = None,
    space: Settings = "default",
    trainer: Settings | None = None,
    metric: str = "logloss",
    max_latency: float | None = None,
    max_size: float | None = None,
    label: str | int | Sequence[str | int] | None = None,
    task: str | Sequence[str] = (),
    positive: str | Sequence[Any] = (),
    user: str | None = None,
    item: str | None = None,
    order: str | None = None,
    keep_seen: bool = False,
    drop: str | Sequence[str] = (),
    weight: str | None = None,
    group: str | None = None,
    request: str | None = None,
    position: str | None = None,
    impressions: str | None = None,
    roles: Mapping[str, str] | None = None,
    split_by: str | None = None,
    split_at: Any = None,
    split_gap: str | float | None = None,
    negative_rate: float | None = None,
    trust_rate: bool = False,
    feedback_delay: str | float | None = None,
    schema: Settings | None = None,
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
    With frames as `valid` or `test`, `data` holds the training rows.
    `join` adds side tables: a frame or a file, a list of them, or a dict from each key column to its table.
    `space`, `schema` and `trainer` are each a name, a YAML file, or its content as a dict.
    `budget` counts trials (50 for a new search), and `time` (`"90m"`, or seconds) covers the whole call.
    `label` may be a list, whose first chooses the winner, and `task` gives their kinds in that order.
    `roles` maps columns to roles, and `split_at` is one time or two.
    The other arguments are the options of `autoctr search`. `autoctr.load(result.name)` gives the model.
    """
    time_limit = None if time is None else parse_duration(time, "the time limit")
    metric = metric.lower().replace("-", "_")
    options = _Options.from_user({"budget": budget, "metric": metric, "seed": seed}, "bad option")
    limits = Limits.from_user({"max_latency": max_latency, "max_size": max_size}, "bad option")
    register = register and checked_registry_name(register)
    searched = Space.read(space)
    profile = Trainer.read("auto" if trainer is None else trainer)
    data_options = DataOptions(
        valid=valid,
        test=test,
        join=join,
        label=label,
        task=task,
        positive=positive,
        user=user,
        item=item,
        order=order,
        keep_seen=keep_seen,
        drop=drop,
        roles=roles,
        weight=weight,
        impressions=impressions,
        request=request,
        group=group,
        position=position,
        split_by=split_by,
        split_at=split_at,
        split_gap=split_gap,
        negative_rate=negative_rate,
        trust_rate=trust_rate,
        feedback_delay=feedback_delay,
        schema=schema,
        encoding=encoding,
        date_order=date_order,
        decimal=decimal,
    )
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
                time_limit=time_limit,
                trainer=profile,
                storage=storage_address,
                built_in_spaces=built_in_checksum(),
            )
            if earlier := record.read(Manifest):
                manifest = _continuing(record, earlier, manifest, observer.warn).replace(
                    budget=options.budget or earlier.budget,
                    trainer=earlier.trainer if trainer is None else profile,
                )
            return Summary.of(drive(record, manifest, reading.source, observer, address, register))


def _continuing(record: Record, earlier: Manifest, asked: Manifest, warn: Callable[[str], None]) -> Manifest:
    """The request as one for the search that exists, which must be of the same problem."""
    asked = asked.replace(id=earlier.id, created_at=earlier.created_at)
    if record.read(DataRecord) is None:
        return asked
    problem = asked.problem.replace(columns=as_guessed_before(asked.problem.columns, earlier.problem.columns))
    if earlier.built_in_spaces != asked.built_in_spaces and problem.space != earlier.problem.space:
        warn(
            "Another release began this search, and its built-in spaces differ. The search goes on in the "
            "space that it began with; for a new search in today's, pass --name."
        )
        problem = problem.replace(space=earlier.problem.space)
    require_same_problem(record, earlier, problem)
    kept = ("format", "problem", "data_key", "built_in_spaces")
    return asked.replace(**{name: getattr(earlier, name) for name in kept})
