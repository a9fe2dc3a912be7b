"""Trains a finished model's recipe on new data, and keeps the result beside the old model."""

import math
import re
import time
import uuid
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from autoctr.api.finding_models import model_folder, prepared_rows_of
from autoctr.api.home import (
    cache_folder,
    explaining_full_disk,
    home,
    refit_folder,
    refit_names,
    refit_rows_folder,
    search_names,
)
from autoctr.api.load import with_newer_tables
from autoctr.api.notebook import observing
from autoctr.api.observer import Observer
from autoctr.api.reading import PathName, parse_options_of, source_of
from autoctr.api.scoring import Scored, n_impressions
from autoctr.api.show import show
from autoctr.data.arrays import Array, Ragged
from autoctr.data.encoding.array_files import map_array
from autoctr.data.prepared.extending import can_extend
from autoctr.data.prepared.fitting import Layout
from autoctr.data.prepared.folder import Prepared, is_intact
from autoctr.data.prepared.preparing import labelled_tables, prepare
from autoctr.data.readers.frames import Frame
from autoctr.data.readers.table import Table
from autoctr.data.schema import ParseOptions
from autoctr.data.sources.finding import Source, lasting_name
from autoctr.data.sources.side_tables import Joins, named_tables, with_sides
from autoctr.errors import InputError
from autoctr.host import leaving_host_alone
from autoctr.serving.folder import choices_in, load_model, write_models
from autoctr.serving.model import Model
from autoctr.storage import scratch_in, staged
from autoctr.tracking.refits import log_refit
from autoctr.training.metrics import Metric, final_scores
from autoctr.training.run import RunOptions
from autoctr.tuning.finishing.refitting import refitted
from autoctr.tuning.finishing.relearning import on_all_rows
from autoctr.tuning.record.comparison import Contender, HeadToHead
from autoctr.tuning.record.refits import REFIT_FILE, Refit


@leaving_host_alone()
def refit(
    model: PathName,
    data: Frame | PathName | None = None,
    *,
    warm: bool = False,
    join: Joins = None,
    name: str | None = None,
    choice: str | None = None,
    seed: int = 0,
    encoding: str | None = None,
    _observer: Observer | None = None,
) -> Refit:
    """Train a model's recipe on new data, which is split as for a search, and compare the two models.

    With no `data`, the model of a search or a refit takes in the rows that were held out from it.
    With `warm`, training goes on from the old weights and click counts, and adds the new values.
    `join` gives newer side tables, in place of those that the model carries.
    """
    if data is None and named_tables(join):
        raise InputError("the model's own rows are joined already; name the data to join newer tables to")
    with model_folder(model, choice) as folder:
        # What it has observed since may hold the outcomes of the very rows that are to be learned.
        old = load_model(folder, choice, as_trained=True).require_scorer()
        choice = choice or choices_in(folder)[0]
    parse_options = parse_options_of(encoding or old.encoder.schema.encoding, None, None)
    old = with_newer_tables(old, join, parse_options)
    cache_folder().mkdir(parents=True, exist_ok=True)
    with (
        explaining_full_disk(),
        observing(_observer) as observer,
        _reserved_name(name, Path(model).name) as name,
    ):
        begun = Refit(
            id=uuid.uuid4().hex,
            name=name,
            model=str(refit_folder(name)),
            valid=None,
            test=None,
            parent=str(model),
            warm=warm,
            metric=_metric_of(str(model)),
            created_at=time.time(),
        )
        job = _Job(old, choice, begun, RunOptions(seed), observer)
        observer.stage("Preparing the data")
        result = job.on_held_out_rows() if data is None else job.on_new_rows(data, parse_options)
        observer.stage("Logging to MLflow")
        log_refit(home(), result, observer.warn)
    return result


@dataclass(frozen=True)
class _Job:
    old: Model
    choice: str
    begun: Refit
    run_options: RunOptions
    observer: Observer

    def on_new_rows(self, data: Frame | PathName, parse_options: ParseOptions) -> Refit:
        old = self.old
        schema = old.encoder.schema
        place, source = source_of(data, parse_options, self.observer)
        source = with_sides(source, old.encoder.sides)
        with staged(refit_rows_folder(self.begun.name).parent) as draft:
            layout = Layout(old.encoder, self.begun.warm)
            prepared = prepare(source, schema, self.run_options.seed, draft / "data", layout)
            prepared = prepared.with_crosses(old.encoder.crosses)
            self.observer.prepared(prepared)
            for warning in prepared.facts.warnings:
                self.observer.warn(warning)
            new = refitted(old, prepared, self.begun.warm, self.run_options, self.observer.stage)
            self.observer.stage("Comparing it with the old model")
            result = self._measured(new, prepared, source).replace(data=lasting_name(place))
            self._save(new, prepared, result)
        return result

    def on_held_out_rows(self) -> Refit:
        prepared, n_learned = _own_rows(str(self.begun.parent), self.old)
        self.observer.stage(f"Training on all {len(prepared.rows):,} rows")
        # Trained afresh, a warm refit would forget all that came before its own rows.
        result = self.begun.replace(warm=self.begun.warm or prepared.earlier is not None)
        with scratch_in(cache_folder()) as scratch:
            new = on_all_rows(self.old, prepared, n_learned, result.warm, scratch, self.run_options)
            self._save(new, prepared, result)
        return result

    def _measured(self, new: Model, prepared: Prepared, source: Source) -> Refit:
        facts = prepared.facts
        valid = prepared.dataset.valid
        held_out = slice(facts.n_train + (facts.n_valid if facts.n_test else 0), None)
        rows = prepared.rows[held_out]
        places = map_array(prepared.folder, "places")
        tables = labelled_tables(source, prepared.encoder.schema).values()
        with warnings.catch_warnings(action="ignore"):  # New data is expected to have drifted.
            scored = Scored.of(self.old, tables, _built_histories(prepared, places, tables))
        # These rows are thinned out as the training rows are.
        old_logits = scored.first_logits[places[held_out]]
        old = Contender(
            Path(str(self.begun.parent)).name, old_logits - math.log(new.encoder.schema.negative_rate)
        )
        logits = new.logits(rows)
        comparison = HeadToHead.of(
            replace(rows, fields=(), offsets=None),
            n_impressions(rows),
            old,
            Contender(self.begun.name, new.outputs.served(logits)[0]),
            self.begun.metric,
        )
        return self.begun.replace(
            valid=final_scores(valid, new.logits(valid)),
            test=final_scores(rows, logits) if facts.n_test else None,
            rows=facts,
            comparison=comparison.replace(notes=(*comparison.notes, *self._caveats(prepared, held_out))),
            drift=tuple(scored.drift),
        )

    def _caveats(self, prepared: Prepared, held_out: slice) -> Sequence[str]:
        notes = []
        if not prepared.facts.n_test:
            notes.append("There are no test rows. These rows calibrated the new model, so they flatter it.")
        if prepared.encoder.timeline and np.any(prepared.times[held_out] < self.old.encoder.latest_outcome):
            notes.append("Some of these rows are older than the old model's latest, so they may flatter it.")
        elif not prepared.is_split_by_time:
            notes.append("If the old model has learned from any of these rows, they flatter it.")
        return notes

    def _save(self, new: Model, prepared: Prepared, result: Refit) -> None:
        with staged(Path(result.model)) as draft:
            write_models(draft, {self.choice: new}, prepared.examples)
            (draft / REFIT_FILE).write_text(result.model_dump_json(indent=1))


def _built_histories(prepared: Prepared, places: Array, tables: Iterable[Table]) -> dict[str, Ragged]:
    """The histories that no column holds, in the tables' order. A row that no part has gets the first's."""
    schema = prepared.encoder.schema
    columns = [own.field.column for own in prepared.encoder.fields]
    built = [column.name for column in schema.features if column.is_built]
    if not built:
        return {}
    rows = np.zeros(sum(len(batch) for table in tables for batch in table.batches()), np.intp)
    rows[places] = np.arange(len(places))
    return {name: prepared.lists(columns.index(name))[rows] for name in built}


def _metric_of(name: str) -> Metric:
    """A refit is judged as its search was."""
    return show(name).metric if name in (*search_names(), *refit_names()) else "logloss"


def _own_rows(name: str, model: Model) -> tuple[Prepared, int]:
    """The rows of a search or a refit, and how many of the first of them its model has learned from."""
    if name in refit_names():
        if show(name).rows is None:
            raise InputError(f"{name!r} has no held-out rows; name the data to train on")
        if not is_intact(refit_rows_folder(name)):
            raise InputError(f"the cache has no held-out rows of {name!r}; name the data to train on")
        prepared = Prepared.load(refit_rows_folder(name))
        return prepared.with_crosses(model.encoder.crosses), prepared.facts.n_train
    if name not in search_names():
        raise InputError(
            f"{name!r} is not a search, and so has no rows of its own; name the data to train on"
        )
    summary = show(name)
    rows = prepared_rows_of(name)
    if summary.state != "finished" or rows is None:
        raise InputError(f"the search {name!r} must be finished on this machine first: autoctr resume {name}")
    if not can_extend(rows):
        raise InputError(f"an earlier release prepared the rows of {name!r}; name the data to train on")
    n_learned = rows.facts.n_train + (rows.facts.n_valid if summary.relearning else 0)
    if n_learned == len(rows.rows):
        raise InputError(f"the search {name!r} has no test rows, and its model has learned from all others")
    return rows.with_crosses(model.encoder.crosses), n_learned


@contextmanager
def _reserved_name(wanted: str | None, old: str) -> Iterator[str]:
    """Yield a name that no model has and no other refit can take. A killed refit's name is free again."""
    stem = re.sub(r"[^\w.-]", "", old.partition("-refit")[0]).lstrip(".-")[:80] or "model"
    for name in (f"{stem}-refit-{number}" for number in count(1)) if wanted is None else [wanted]:
        lock = FileLock(refit_folder(name).with_name(f".{name}.lock"))
        try:
            lock.acquire(blocking=False)
        except Timeout:
            continue
        try:
            if name not in search_names() and not refit_folder(name).exists():
                yield name
                return
        finally:
            lock.release()
    raise InputError(f"there is a search or a model named {wanted!r} already; choose another --name")
