"""Finds and loads the model that a user names. A search that has not finished gives its best so far.

A stored model needs only the runtime, so all else is imported where it is used.
"""

import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, Union, cast

from autoctr.api.home import (
    cache_folder,
    data_folder,
    home,
    known_names,
    refit_folder,
    refit_names,
    search_folder,
    search_names,
)
from autoctr.api.model import Model, Recommender
from autoctr.config import has_full_install, is_path, require_full_install
from autoctr.errors import InputError, suggest
from autoctr.host import leaving_host_alone
from autoctr.runtime.folder import MODEL_FILE, scorer_names
from autoctr.schema import PLAIN, ManyJoin, ParseOptions

if TYPE_CHECKING:
    from autoctr.dataset.prepared import Prepared
    from autoctr.io.sources.side_tables import Joins
    from autoctr.runtime.plan import Plan

ModelName: TypeAlias = Union[Model, Recommender, "Plan", str, PathLike[str]]
AnyPlan = TypeVar("AnyPlan", bound="Plan")


def load(
    model: str | PathLike[str], choice: str | None = None, *, join: "Joins" = None, join_many: "Joins" = None
) -> Any:
    """Load a search's, a refit's or a folder's `Model` or, for retrieval, `Recommender`.

    `choice` is `winner`, `single` or `light`. `join` and `join_many` give newer tables.
    """
    with model_folder(model, choice) as folder:
        if join is None and join_many is None and not has_full_install():
            from autoctr.api.standalone import load_alone

            return load_alone(folder, choice)
        if join is None and join_many is None and any(folder.glob(scorer_names("*")[0])):
            from autoctr.dispatcher import Dispatcher

            if stored := Dispatcher.of_folder(folder, choice, partial(open_plan, choice=choice)):
                return Model(stored)
        plan: Any = with_newer_tables(open_plan(folder, choice), join, join_many)
    return Recommender(plan) if plan.encoder.schema.retrieval else Model(plan)


def plan_of(model: ModelName, choice: str | None = None) -> "Plan":
    if is_path(model):
        with model_folder(model, choice) as folder:
            return open_plan(folder, choice)
    return model.plan if isinstance(model, Model | Recommender) else cast("Plan", model)


def open_plan(folder: Path, choice: str | None = None, *, as_trained: bool = False) -> "Plan":
    """As `load_plan`. Rows from before a table's latest event are scored from that table's file."""
    require_full_install(f"the model in {folder} needs more than a graph")
    with leaving_host_alone():  # Libraries add warning filters as they load.
        from autoctr.runtime.plan import load_plan

    plan = load_plan(folder, choice, as_trained=as_trained)
    graph = plan.encoder.graph
    if graph is None or not graph.event_tables:
        return plan
    with leaving_host_alone():
        from autoctr.dataset.newer_events import from_files

    graph = replace(graph, recall=from_files(plan.encoder, data_folder))
    return plan.with_encoder(replace(plan.encoder, graph=graph))


def with_newer_tables(
    plan: AnyPlan, join: "Joins", join_many: "Joins" = None, parse_options: ParseOptions = PLAIN
) -> AnyPlan:
    if join is None and join_many is None:
        return plan
    with leaving_host_alone():  # Libraries add warning filters as they load.
        from autoctr.dataset.joins import with_newer_table
        from autoctr.dataset.newer_events import with_newer_many
        from autoctr.io.readers.formats import open_table
        from autoctr.io.sources.many_tables import named_many, open_many
        from autoctr.io.sources.side_tables import named_tables
        from autoctr.io.sources.source import OpenMany, local_path
        from autoctr.values.event_lists import unnested, without_events
        from autoctr.values.joins import name_in
        from autoctr.values.table import as_table

    for rows, asked in named_tables(join):
        if is_path(rows):
            table = open_table(local_path(str(rows), data_folder()), parse_options)
        else:
            table = as_table(rows)
            table.title = asked.title
        if plan.encoder.schema.joins_many and (rest := without_events(table)):
            events = OpenMany(ManyJoin(**dict(asked)), unnested(table))
            plan, table = plan.with_encoder(with_newer_many(plan.encoder, events)), rest
            if not any(name_in(table, name) for name in plan.encoder.side_columns):
                continue
        plan = plan.with_encoder(with_newer_table(plan.encoder, table, asked))
    for rows, many in named_many(join_many):
        opened = open_many(many, data_folder(), parse_options, None if is_path(rows) else rows)
        plan = plan.with_encoder(with_newer_many(plan.encoder, opened))
    return plan


def with_lineage(plan: AnyPlan, name: ModelName) -> AnyPlan:
    """A model of format 1 or 2 has no record. Its search or refit has the metric, and may have the rows."""
    from autoctr.api.cache import holding_rows_of
    from autoctr.api.catalog import Stored
    from autoctr.api.show import show
    from autoctr.dataset.prepared import Prepared, is_intact
    from autoctr.monitoring.lineage import known_lineage, lineage_of
    from autoctr.monitoring.stability import expected_of
    from autoctr.runtime.plan import ScoringPlan

    plan.lineage = known_lineage(plan)
    if isinstance(plan, ScoringPlan):
        plan.expected = expected_of(plan)  # Format 1 lacks these too, and a refit hands them on.
    if plan.lineage.metric or plan.encoder.catalogue or not is_path(name) or str(name) not in known_names():
        return plan
    plan.lineage = plan.lineage.replace(metric=show(str(name)).metric)
    with holding_rows_of(str(name)):
        stored = Stored.named(str(name))
        if stored and stored.rows and is_intact(stored.rows / "data"):
            prepared = Prepared.load(stored.rows / "data")
            if prepared.facts.format <= 2:  # Rows that were prepared anew are split otherwise.
                parent = plan.lineage if prepared.earlier else None
                plan.lineage = lineage_of(prepared, plan.lineage.metric, parent=parent)
    return plan


@contextmanager
def model_folder(model: str | PathLike[str], choice: str | None = None) -> Iterator[Path]:
    """Yield the folder of the model that this names: a search, a refit, or the path of an export."""
    if folder := stored_folder(model):
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        _write_best_so_far(str(model), choice, Path(scratch) / "model")
        yield Path(scratch) / "model"


def is_model(model: str | PathLike[str]) -> bool:
    return _exported_folder(model) is not None or str(model) in known_names()


def stored_folder(model: str | PathLike[str]) -> Path | None:
    """None for a search that has stored no model yet."""
    if exported := _exported_folder(model):
        return exported
    name = str(model)
    if name in refit_names():
        return refit_folder(name)
    if name not in search_names():
        if (path := Path(model).expanduser()).is_dir():
            raise InputError(f"{path} is not a model folder, or is damaged: it has no {MODEL_FILE}")
        raise InputError(
            f"no search named {name!r} in {home()}, nor such a folder; {suggest(name, known_names())}"
        )
    folder = search_folder(name) / "model"
    return folder if folder.is_dir() else None


def finished_folder(model: str) -> Path:
    if folder := stored_folder(model):
        return folder
    raise InputError(f"the search {model!r} has not finished, so it has no stored model yet")


def prepared_rows_of(name: str) -> "Prepared | None":
    """A search's prepared data, if this machine has it."""
    from autoctr.dataset.prepared import Prepared, is_intact
    from autoctr.dataset.preparing import prepared_folder
    from autoctr.tuning.record.manifest import Manifest
    from autoctr.tuning.record.record import Record

    manifest = Record(search_folder(name)).read(Manifest)
    folder = prepared_folder(cache_folder(), manifest.data_key) if manifest else None
    return Prepared.load(folder) if folder and is_intact(folder) else None


def _exported_folder(model: str | PathLike[str]) -> Path | None:
    """The path itself, or the folder inside it if it is an MLflow model."""
    path = Path(model).expanduser()
    folders = (path, path / "artifacts" / "model")
    return next((folder for folder in folders if (folder / MODEL_FILE).is_file()), None)


def _write_best_so_far(name: str, choice: str | None, folder: Path) -> None:
    with leaving_host_alone():  # Libraries add warning filters as they load.
        from autoctr.api.cache import holding_rows_of
        from autoctr.storage import Store
        from autoctr.tuning.model_writer import write_models
        from autoctr.tuning.problem import Problem
        from autoctr.tuning.record.manifest import Manifest
        from autoctr.tuning.record.record import Record

    record = Record(search_folder(name))
    summary = record.summary()
    advice = "wait for it" if summary.state == "running" else f"finish it with: autoctr resume {name}"
    if choice == "light":
        raise InputError(f"the search {name!r} gets its distilled net only at its end; {advice}")
    manifest = record.read(Manifest)
    assert manifest is not None
    record.remote = Store(manifest.storage) / manifest.name if manifest.storage else None
    with holding_rows_of(name):
        prepared = None if summary.damage else prepared_rows_of(name)
        models: Mapping[str, Plan] = {}
        if prepared:
            models = Problem.of(prepared.encoder.schema).models_so_far(record, summary, manifest, prepared)
        if not (prepared and models):
            raise InputError(f"the search {name!r} has no model yet; {advice}")
        write_models(folder, models, prepared.examples)
    n_ended = sum(trial.state != "running" for trial in summary.trials)
    warnings.warn(
        f"The search {name!r} has not finished. This is its best model after {n_ended} of "
        f"{summary.budget} trials, and has not learned from the validation rows.",
        stacklevel=5,
    )
