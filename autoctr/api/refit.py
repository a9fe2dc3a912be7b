"""Trains a finished model's recipe on new data, and keeps the result beside the old model."""

import re
import shutil
import time
import uuid
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from autoctr.api.cache import holding_rows_of, new_entry, scratch_entry
from autoctr.api.catalog import refit_rows_folder
from autoctr.api.data_options import PathName, Settings
from autoctr.api.home import (
    data_folder,
    explaining_full_disk,
    refit_folder,
    refit_names,
    search_folder,
    search_names,
)
from autoctr.api.levels import checked_negative_rate, require_same_level, unsampled
from autoctr.api.load import model_folder, open_plan, prepared_rows_of, with_lineage, with_newer_tables
from autoctr.api.notebook import observing
from autoctr.api.reading import parse_options_of, source_of
from autoctr.api.scoring import (
    MIN_NEW_ROWS,
    Scored,
    has_both_classes,
    n_impressions,
    widened,
    with_classes_of,
)
from autoctr.api.services import Services
from autoctr.api.show import show
from autoctr.config import parse_duration
from autoctr.dataset.fitting import Predecessor
from autoctr.dataset.newer_events import with_grown_files
from autoctr.dataset.omission import Omission
from autoctr.dataset.prepared import Prepared, can_extend, extended, is_intact
from autoctr.dataset.preparing import labelled_tables, prepare
from autoctr.errors import DamagedFileError, InputError
from autoctr.features.encoder import Encoder
from autoctr.host import leaving_host_alone
from autoctr.io.sources.side_tables import Joins, named_tables, with_sides
from autoctr.io.sources.source import Source, lasting_name
from autoctr.monitoring.lineage import lineage_of, with_held_out
from autoctr.platforms import require_training_platform
from autoctr.rows import Ragged, Rows, map_array
from autoctr.runtime.folder import OBSERVED_FILE, choices_in, observed_path
from autoctr.runtime.observed import Observed, with_observed
from autoctr.runtime.plan import ScoringPlan
from autoctr.schema import ParseOptions, Schema
from autoctr.storage import scratch_in, staged
from autoctr.tasks.classes import Classes
from autoctr.tasks.task import Array
from autoctr.training.card import usable_here
from autoctr.training.metrics import METRIC_TITLES, FinalScores, final_scores
from autoctr.training.run import RunOptions
from autoctr.tuning.finishing.diagnostics import last_part
from autoctr.tuning.finishing.retrain import Retrainer, on_all_rows, on_new_data, relearned
from autoctr.tuning.model_writer import write_models
from autoctr.tuning.observer import Observer
from autoctr.tuning.record.comparison import Contender, HeadToHead
from autoctr.tuning.record.manifest import Manifest, Trainer
from autoctr.tuning.record.record import Record
from autoctr.tuning.record.summary import REFIT_FILE, Refit
from autoctr.tuning.workers import Workers
from autoctr.values.joins import quoted
from autoctr.values.parsing import column_positions, with_fields
from autoctr.values.table import Frame, Table

_MAX_SHARE_LEARNED_TWICE = 0.05
_MAX_SHARE_OUTSIDE_FUNNEL = 0.01
_MAX_SHARE_UNLEARNED = 0.01


@leaving_host_alone()
def refit(
    model: PathName,
    data: Frame | PathName | None = None,
    *,
    warm: bool = False,
    join: Joins = None,
    join_many: Joins = None,
    name: str | None = None,
    choice: str | None = None,
    seed: int = 0,
    negative_rate: float | None = None,
    split_gap: str | None = None,
    trust_rate: bool = False,
    encoding: str | None = None,
    drop: str | Sequence[str] = (),
    trainer: Settings | None = None,
    _observer: Observer | None = None,
) -> Refit:
    """Train a model again on `data`, with no search, and compare the new model with the old.

    With no `data`, it takes in the rows that were held out from it.
    `negative_rate`, `split_gap` and `trainer` are by default the old model's.
    """
    require_training_platform()
    profile = _inherited_trainer(str(model)) if trainer is None else Trainer.read(trainer)
    drop = [drop] if isinstance(drop, str) else list(map(str, drop or ()))
    if drop and warm:
        raise InputError("the old weights depend on every column, so --drop trains afresh; leave out --warm")
    if data is None and (named_tables(join) or named_tables(join_many)):
        raise InputError("the model's own rows are joined already; name the data to join newer tables to")
    if data is None and (negative_rate is not None or split_gap):
        raise InputError("--negative-rate and --split-gap describe new rows; name the data to train on")
    with model_folder(model, choice) as folder:
        # What it has observed since may hold the outcomes of the very rows that are to be learned.
        old = with_lineage(open_plan(folder, choice, as_trained=True), model).require_scorer()
        choice = choice or choices_in(folder)[0]
    schema = _with_options(old.encoder.schema, negative_rate, split_gap, trust_rate)
    parse_options = parse_options_of(encoding or old.encoder.schema.encoding, None, None)
    clock = old.lineage.span.column if old.lineage.span else None
    omission = Omission.of(drop, old.encoder, clock) if drop else None
    if data is not None and not named_tables(join_many):
        old = old.with_encoder(with_grown_files(old.encoder, data_folder()))
    old = with_newer_tables(old, join, join_many, parse_options)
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
            dropped=omission.asked if omission else (),
            dropped_too=omission.going_along(old.encoder) if omission else (),
            metric=old.lineage.metric or "logloss",
            created_at=time.time(),
        )
        run_options = RunOptions(seed, runtime=usable_here(profile.alone, observer.warn))
        job = _Job(old, folder, choice, begun, run_options, observer, omission)
        observer.stage("Preparing the data")
        if data is None:
            result = job.on_the_same_rows(omission) if omission else job.on_held_out_rows()
        else:
            schema = schema.replace(joins=old.encoder.schema.joins)
            result = job.on_new_rows(data, parse_options, schema, negative_rate)
        Services.current().tracking.log_refit(result, observer)
    return result


def _inherited_trainer(name: str) -> Trainer:
    """That of the search which the model stems from. Its GPUs may have been other machines'."""
    unvisited = set(refit_names())
    manifest = None
    with suppress(DamagedFileError):  # The model itself may be whole.
        while name in unvisited:
            unvisited.remove(name)
            name = str(Refit.read(refit_folder(name)).parent)
        manifest = Record(search_folder(name)).read(Manifest) if name in search_names() else None
    trainer = manifest.trainer if manifest else Trainer()
    return trainer.replace(device="auto") if trainer.device == "gpu" else trainer


def _with_options(schema: Schema, negative_rate: float | None, split_gap: str | None, trusts: bool) -> Schema:
    if negative_rate is not None:
        schema = schema.replace(negative_rate=checked_negative_rate(negative_rate, schema))
    if split_gap:
        parse_duration(split_gap, "the gap")  # Refused before the data is read.
        schema = schema.replace(split=schema.split.replace(gap=str(split_gap)))
    return schema.replace(trust_rate=trusts)


@dataclass(frozen=True)
class _Job:
    old: ScoringPlan
    old_folder: Path
    choice: str
    begun: Refit
    run_options: RunOptions
    observer: Observer
    omission: Omission | None

    def on_new_rows(
        self, data: Frame | PathName, parse_options: ParseOptions, schema: Schema, negative_rate: float | None
    ) -> Refit:
        old, is_warm = self.old, self.begun.warm
        place, source = source_of(data, parse_options, self.observer)
        source = with_sides(source, old.encoder.sides, schema)
        schema = _with_new_classes(schema, source.splits["train"], is_warm)
        encoder, kept = old.encoder, None
        if omission := self.omission:
            schema = omission.schema(schema)
            encoder, kept = omission.encoder(old.encoder), omission.kept_fields(old.encoder)
        with new_entry(self.begun.id) as entry:
            layout = Predecessor(encoder.sampled_at(schema.negative_rate), is_warm)
            prepared = prepare(source, schema, self.run_options.seed, entry / "data", layout)
            scored = self._scored_by_old(prepared, source)
            self._require_suited(prepared, scored, negative_rate)
            prepared = prepared.with_crosses(encoder.crosses)
            self.observer.prepared(prepared)
            for warning in prepared.facts.warnings:
                self.observer.warn(warning)
            new = on_new_data(old, prepared, is_warm, self.run_options, self.observer.stage, kept)
            new.lineage = lineage_of(prepared, self.begun.metric, parent=old.lineage if is_warm else None)
            self.observer.stage("Comparing it with the old model")
            result = self._measured(new, prepared, scored).replace(data=lasting_name(place))
            self._save(new, prepared, result)
        return result

    def on_held_out_rows(self) -> Refit:
        parent = str(self.begun.parent)
        with holding_rows_of(parent), scratch_entry(self.begun.id) as scratch:
            prepared, n_learned = _held_rows(parent, self.old)
            self.observer.stage(f"Training on all {len(prepared.rows):,} rows")
            # Trained afresh, a warm refit would forget all that came before its own rows.
            result = self.begun.replace(warm=self.begun.warm or prepared.earlier is not None)
            new = on_all_rows(self.old, prepared, n_learned, result.warm, scratch, self.run_options)
            new.lineage = with_held_out(self.old.lineage, prepared)
            self._save(new.with_encoder(self._with_latest_events(new.encoder)), prepared, result)
        return result

    def on_the_same_rows(self, omission: Omission) -> Refit:
        """The new model learns from the old one's rows, so only what is left out tells the two apart."""
        old, parent = self.old, str(self.begun.parent)
        with holding_rows_of(parent), new_entry(self.begun.id) as entry, scratch_in(entry) as scratch:
            whole, n_learned = _held_rows(parent, old)
            if whole.earlier:
                raise InputError(
                    f"{parent!r} is a warm refit, and has learned from more than its own rows; "
                    "name all the data to train on"
                )
            whole = replace(whole, encoder=self._with_latest_events(whole.encoder))
            prepared = learned = omission.prepared(whole, entry / "data")
            kept = omission.kept_fields(old.encoder)
            new = on_new_data(old, prepared, False, self.run_options, self.observer.stage, kept)
            summary = show(parent)
            result = self.begun.replace(
                data=summary.data, rows=prepared.facts, valid=_scores(new, prepared.dataset.valid)
            )
            if summary.relearning:
                self.observer.stage("Training on the validation rows too")
                result = result.replace(relearning="warm" if summary.relearning == "warm" else "afresh")
                whole = extended(whole, n_learned, scratch / "old")
                learned = extended(prepared, n_learned, scratch / "new")
                retrainer = Retrainer(prepared, learned, Workers(), self.run_options)
                new = relearned(new, old, retrainer, is_warm=result.relearning == "warm")
            new.lineage = lineage_of(prepared, self.begun.metric)
            self.observer.stage("Comparing it with the old model")
            held_out = last_part(prepared)
            rows = learned.rows[held_out]
            logits = _first_logits(old, whole.rows[held_out]), _first_logits(new, rows)
            result = result.replace(
                test=_scores(new, rows) if prepared.facts.n_test else None,
                comparison=self._head_to_head(prepared, rows, *logits),
            )
            self._save(new, prepared, result)
        return result

    def _with_latest_events(self, encoder: Encoder) -> Encoder:
        """The model's own rows were prepared when it held fewer events."""
        graph, fed = encoder.graph, self.old.encoder.graph
        return (
            replace(encoder, graph=graph.with_state(fed.state, graph.event_tables))
            if graph and fed
            else encoder
        )

    def _scored_by_old(self, prepared: Prepared, source: Source) -> Scored | None:
        """The old model's scores, for the rows as they are prepared. None if they lack what was dropped."""
        places = map_array(prepared.folder, "places")
        schema = prepared.encoder.schema
        tables = labelled_tables(source, schema).values()
        histories = _built_histories(prepared, places, tables)
        if self.omission:
            needed = {column.name for column in self.old.encoder.inputs} - histories.keys()
            if not all(needed <= column_positions(with_fields(one, schema), schema).keys() for one in tables):
                return None
        with warnings.catch_warnings(action="ignore"):  # New data is expected to have drifted.
            scored = Scored.of(
                self.old, tables, replays=True, negative_rate=schema.negative_rate, histories=histories
            )
        return replace(scored, rows=_outcomes(prepared), places=places)

    def _require_suited(self, prepared: Prepared, scored: Scored | None, negative_rate: float | None) -> None:
        if self.begun.warm and scored and (share := scored.learned.share) > _MAX_SHARE_LEARNED_TWICE:
            raise InputError(
                f"the model has learned from about {share:.0%} of these rows, and --warm would count them "
                "twice. Give it only the new rows, or leave out --warm"
            )
        prepared.facts.require_settled()
        _require_classes_in_training(prepared, self.old)
        rows = _outcomes(prepared)[: prepared.facts.n_train + prepared.facts.n_valid]
        if not prepared.encoder.schema.trust_rate:
            require_same_level(rows, self.old, negative_rate, prepared.is_split_by_time)
        _require_funnels(rows)

    def _measured(self, new: ScoringPlan, prepared: Prepared, scored: Scored | None) -> Refit:
        return self.begun.replace(
            valid=_scores(new, prepared.dataset.valid),
            test=_scores(new, prepared.test) if prepared.facts.n_test else None,
            rows=prepared.facts,
            comparison=self._compared(new, prepared, scored[last_part(prepared)]) if scored else None,
            parent_lacks_columns=scored is None,
            drift=tuple(scored.drift if scored else ()),
        )

    def _compared(self, new: ScoringPlan, prepared: Prepared, scored: Scored) -> HeadToHead | None:
        """On the held-out rows that are new to the old model too, if there are enough."""
        held_out = prepared.rows[last_part(prepared)]
        is_new = scored.known.is_new
        scored = scored[is_new]
        if len(scored.rows) < min(len(held_out), MIN_NEW_ROWS) or not has_both_classes(scored.rows):
            return None
        old_logits = scored.first_logits[scored.places]
        old_task, task = self.old.outputs.tasks[0], held_out.task
        if isinstance(old_task, Classes) and isinstance(task, Classes):
            old_logits = widened(old_logits, old_task, task.names)
        notes = []
        if not is_new.all():
            notes.append(f"These are those of the {len(held_out):,} held-out rows that are new to both.")
        if self.omission:
            notes.append("The two may differ by their training rows too. With no DATA, only --drop counts.")
        return self._head_to_head(
            prepared, scored.rows, old_logits, _first_logits(new, held_out)[is_new], notes
        )

    def _head_to_head(
        self, prepared: Prepared, rows: Rows, old_logits: Array, new_logits: Array, notes: Sequence[str] = ()
    ) -> HeadToHead:
        comparison = HeadToHead.of(
            unsampled(rows, prepared.encoder.schema.negative_rate),
            n_impressions(rows),
            Contender(Path(str(self.begun.parent)).name, old_logits),
            Contender(self.begun.name, new_logits),
            self.begun.metric,
        )
        notes = [*comparison.notes, *notes]
        if not prepared.facts.n_test:
            notes.append("There are no test rows. These rows calibrated the new model, so they flatter it.")
        if self.omission:
            notes.insert(0, _describe_loss(comparison, self.omission))
        return comparison.replace(notes=tuple(notes))

    def _save(self, new: ScoringPlan, prepared: Prepared, result: Refit) -> None:
        with staged(Path(result.model)) as draft:
            write_models(draft, {self.choice: new}, prepared.examples)
            (draft / REFIT_FILE).write_text(result.model_dump_json(indent=1), encoding="utf-8")
            if not self._has_observed_beyond(new):
                return
            if self.omission:
                fed = with_observed(self.old.encoder, self.old_folder)
                Observed(draft, self.omission.encoder(fed), ()).save()
            else:
                shutil.copy(observed_path(self.old_folder), draft / OBSERVED_FILE)

    def _has_observed_beyond(self, new: ScoringPlan) -> bool:
        old = self.old.encoder
        latest = with_observed(old, self.old_folder).latest_outcome
        is_sampled_alike = old.schema.negative_rate == new.encoder.schema.negative_rate
        return is_sampled_alike and latest > max(old.latest_outcome, new.encoder.latest_outcome)


def _describe_loss(comparison: HeadToHead, omission: Omission) -> str:
    names, title = quoted(omission.asked), METRIC_TITLES[comparison.metric]
    gain = comparison.gains[comparison.metric]
    if comparison.verdict == "worse":
        return f"Something is lost without {names}: {-gain.gain:.4f} of {title}."
    bound = f": any loss is under {max(-gain.low, 1e-4):.4f} of {title}" if gain.verdict == "tie" else ""
    return f"By these rows, {names} can go{bound}."


def _outcomes(prepared: Prepared) -> Rows:
    """All rows, with nothing that a model reads."""
    return replace(prepared.rows, fields=(), offsets=None)


def _scores(model: ScoringPlan, rows: Rows) -> FinalScores:
    return final_scores(unsampled(rows, model.encoder.schema.negative_rate), model.corrected_logits(rows))


def _first_logits(model: ScoringPlan, rows: Rows) -> Array:
    return model.outputs.served(model.corrected_logits(rows))[0]


def _with_new_classes(schema: Schema, table: Table, is_warm: bool) -> Schema:
    columns = [
        with_classes_of(table, schema, column) if column.role == "label" else column
        for column in schema.columns
    ]
    for old, new in zip(schema.columns, columns, strict=True):
        if is_warm and (added := new.classes[len(old.classes) :]):
            raise InputError(
                f"{new.name!r} has classes that the model lacks, and --warm cannot add: "
                f"{', '.join(map(repr, added))}. Leave out --warm, and give all the rows to learn from"
            )
    return schema.replace(columns=tuple(columns))


def _require_classes_in_training(prepared: Prepared, old: ScoringPlan) -> None:
    labels = zip(
        prepared.encoder.schema.labels, old.encoder.schema.labels, prepared.rows.by_label, strict=True
    )
    for label, known, rows in labels:
        for code in range(len(known.classes), len(label.classes)):
            is_of_class = rows.labels == code
            share = is_of_class[prepared.facts.n_train :].mean()
            if share > _MAX_SHARE_UNLEARNED and not is_of_class[: prepared.facts.n_train].any():
                raise InputError(
                    f"{label.classes[code]!r} is a new class of {label.name!r}, in {share:.0%} of the "
                    "held-out rows and in no training row, so a refit cannot learn it. Refit once older rows "
                    "have it too, or run `autoctr search` on these with --split-by random"
                )


def _require_funnels(rows: Rows) -> None:
    """The model never makes a step of a funnel likelier than the one before it."""
    outputs = rows.outputs
    for step, before in enumerate(outputs.steps_before):
        if before is not None and rows.all_labels is not None:
            outcomes = rows.all_labels[rows.all_labels[:, step] == 1, before]
            if np.count_nonzero(outcomes == 0) > _MAX_SHARE_OUTSIDE_FUNNEL * len(outcomes):
                raise InputError(
                    f"the model takes it that {outputs.names[step]!r} never occurs without "
                    f"{outputs.names[before]!r}, and in these rows it does; run `autoctr search` on them"
                )


def _built_histories(prepared: Prepared, places: Array, tables: Iterable[Table]) -> dict[str, Ragged]:
    """The histories that no column holds, in the tables' order. A row that no part has gets the first's."""
    schema = prepared.encoder.schema
    columns = [field.field.column for field in prepared.encoder.fields]
    built = [column.name for column in schema.features if column.is_built]
    if not built:
        return {}
    rows = np.zeros(sum(len(batch) for table in tables for batch in table.batches()), np.intp)
    rows[places] = np.arange(len(places))
    return {name: prepared.lists(columns.index(name))[rows] for name in built}


def _held_rows(name: str, model: ScoringPlan) -> tuple[Prepared, int]:
    """The rows of a search or a refit, and how many of the first of them its model has learned from."""
    if name in refit_names():
        summary = show(name)
        if summary.rows is None:
            raise InputError(f"{name!r} has no held-out rows; name the data to train on")
        folder = refit_rows_folder(name)
        if folder is None or not is_intact(folder):
            raise InputError(f"the cache has no held-out rows of {name!r}; name the data to train on")
        prepared = Prepared.load(folder)
        n_learned = prepared.facts.n_train + (prepared.facts.n_valid if summary.relearning else 0)
        return prepared.with_crosses(model.encoder.crosses), n_learned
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
        raise InputError(
            f"the search {name!r} has no test rows, and its model has learned from all others; "
            "name the data to train on"
        )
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
