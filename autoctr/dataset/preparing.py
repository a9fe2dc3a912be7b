"""Reads, splits and encodes a source once. Memory holds a few batches, and then a few columns, at a time."""

import hashlib
import inspect
import json
import shutil
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from filelock import FileLock

from autoctr.config import file_checksum
from autoctr.dataset.checks.leaks import Leak, find_label_means, objection_to_leaks
from autoctr.dataset.checks.sentinels import objections_to_sentinels
from autoctr.dataset.counter_selection import fit_timeline, with_counters
from autoctr.dataset.facts import FORMAT, PART_TITLES, DataFacts, FoundFeature, PartFacts
from autoctr.dataset.feature_search.stage import with_features_of, with_found_features
from autoctr.dataset.fitting import Fitter, Predecessor
from autoctr.dataset.joins import carried, notes_on_joins
from autoctr.dataset.log import Log, correct_row_ids, read_log
from autoctr.dataset.positions import position_offsets
from autoctr.dataset.prepared import (
    CLOCK_FILE,
    EARLIER,
    EXAMPLES_FILE,
    FACTS_FILE,
    N_EXAMPLES,
    FieldWriter,
    Prepared,
    is_intact,
    list_sizes,
    load_fields,
)
from autoctr.dataset.retrieval_rows import write_events
from autoctr.dataset.roles.labels import find_funnels, notes_on_labels, require_all_labels, settle_units
from autoctr.dataset.roles.samples import sample_of
from autoctr.dataset.screening import screen_columns
from autoctr.dataset.split.cuts import parts_to_cut
from autoctr.dataset.split.hold_out import HoldOut
from autoctr.dataset.split.requests import doubt_of_lasting
from autoctr.errors import InputError
from autoctr.features.derived import checked_class
from autoctr.features.encoder import Encoder
from autoctr.features.target_encoding import Outcomes, periods_of
from autoctr.host import return_freed_memory
from autoctr.io.sources.source import Source
from autoctr.mapper import IN_PROCESS, Mapper
from autoctr.rows import FieldRows, save_array
from autoctr.schema import Schema
from autoctr.storage import remove_drafts, staged
from autoctr.tasks.task import Array
from autoctr.values.cells import to_text
from autoctr.values.nested import source_name
from autoctr.values.parsing import column_positions
from autoctr.values.table import Table


def input_digests(source: Source, schema: Schema) -> dict[str, str]:
    """The checksum of each split, of each file of side vectors, and of the code of the user's features."""
    files = {f"{name} vectors": path for name, path in _vector_files(schema)}
    for derived in schema.derived:
        feature = checked_class(derived, schema)
        if derived.plugin:
            files[f"{derived.name} code"] = Path(inspect.getfile(feature))
    if schema.text_encoder and (folder := Path(schema.text_encoder)).is_dir():
        paths = sorted(path for path in folder.rglob("*") if path.is_file() and ".git" not in path.parts)
        files |= {f"the text encoder's {path.relative_to(folder).as_posix()}": path for path in paths}
    return source.digests | {title: file_checksum(path) for title, path in files.items()}


def _vector_files(schema: Schema) -> list[tuple[str, Path]]:
    files = [(column.name, Path(column.vectors)) for column in schema.features if column.vectors]
    for name, path in files:
        if not path.is_file():
            raise InputError(f"the vectors of {name!r} are not in {path}: no such file")
    return files


def data_key(source: Source, schema: Schema, seed: int) -> str:
    """Names prepared data by the files' content and by every setting that shapes it."""
    columns = schema.model_dump(exclude={"columns": {"__all__": {"reason", "basis"}}})
    for name in ("derived", "joins_many", "shown", "shown_with", "whole_requests", "text_encoder"):
        if not columns.get(name):  # Stored searches have keys that were made without these.
            columns.pop(name, None)
    content = json.dumps([FORMAT, input_digests(source, schema), source.needs_test_split, columns, seed])
    return hashlib.sha256(content.encode()).hexdigest()[:16]


def prepared_folder(cache: Path, key: str) -> Path:
    return cache / key / "data"


def prepare(
    source: Source,
    schema: Schema,
    seed: int,
    folder: Path,
    predecessor: Predecessor | None = None,
    found: Sequence[FoundFeature] | None = None,
    mapper: Mapper = IN_PROCESS,
) -> Prepared:
    """The prepared data in `folder`, which is written first if it is absent or damaged.

    What is ambiguous is not refused here, but kept in the facts' `objections`.
    A search that has begun gives the features that it has `found`, which are then built and not chosen anew.
    """
    _vector_files(schema)  # Refuses a missing one before any work is done.
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not is_intact(folder):
            remove_drafts(folder.parent)
            with staged(folder) as draft:
                if schema.retrieval:
                    write_events(source, schema, seed, draft)
                else:
                    _write(source, schema, seed, draft, predecessor, found, mapper)
            return_freed_memory()  # The mapper's threads have each kept some.
    return Prepared.load(folder)


def labelled_tables(source: Source, schema: Schema) -> dict[str, Table]:
    """The source's tables, less a test file that has no label."""
    return {
        part: table
        for part, table in source.splits.items()
        if part != "test" or schema.label.name in column_positions(table, schema)
    }


def _write(
    source: Source,
    schema: Schema,
    seed: int,
    folder: Path,
    predecessor: Predecessor | None,
    found: Sequence[FoundFeature] | None,
    mapper: Mapper,
) -> None:
    if predecessor:
        schema = schema.replace(split=schema.split.replace(at=()))  # Those dates were the old rows'.
    tables = labelled_tables(source, schema)
    notes = [source.note] if source.note else []
    if tables.keys() != source.splits.keys():
        notes.append(f"{Path(source.splits['test'].title).name} has no label, so it is not used.")
    log = read_log(tables, schema, folder / "spool", mapper, checks_guesses=predecessor is None)
    pa.default_memory_pool().release_unused()  # Fitting needs the most memory, and none of it is Arrow's.
    notes += notes_on_joins(tables, log.sizes)
    if predecessor is None:
        correct_row_ids(log)
        settle_units(log)  # For the split alone, since it counts rows that may yet be held out.

    sentinels = [] if schema.trust_rate else objections_to_sentinels(log, tables)
    label_means = find_label_means(log)
    joined = [name for side in source.sides for name in side.names]
    hold_out = HoldOut(log, tables, joined, seed, notes=notes, objections=sentinels)
    is_format_1 = schema.format == 1  # It looked for no requests, and its searches keep their inputs.
    to_cut = parts_to_cut(tables, needs_test=source.needs_test_split)
    method = hold_out.split(to_cut, may_change_roles=predecessor is None, doubts_ids=is_format_1)
    n_train, n_valid, n_test = log.sizes
    if predecessor is None:
        settle_units(log)
        find_funnels(log)
    require_all_labels(log)
    notes += notes_on_labels(log)
    if log.rows.weights is not None:
        weights = log.rows.weights / log.rows.weights[:n_train].mean(dtype=np.float64)
        log.with_arrays(weights=weights.astype(np.float32))
    old = predecessor.encoder if predecessor else None
    timeline = None if is_format_1 else (old.timeline if old else fit_timeline(log))
    periods = _save_times(hold_out, folder)

    if predecessor is None and not is_format_1:
        log.schema, screening_notes = screen_columns(log.schema, log.spool.load, log.rows[:n_train], seed)
        notes += screening_notes

    earlier = old if predecessor and predecessor.is_warm else None
    writer = FieldWriter(folder, Outcomes(log.rows[:n_train], seed, periods), earlier)
    fitter = Fitter(log, writer, predecessor)
    encoder = fitter.fit()
    fields = load_fields(folder, encoder)
    if timeline:
        encoder = with_counters(encoder, writer, timeline, hold_out, old)
    leaks = _report_leaks([*label_means, *fitter.leaks], hold_out, is_refit=predecessor is not None)
    features: Sequence[FoundFeature] = ()
    if predecessor:
        encoder = with_features_of(predecessor, encoder, writer, hold_out)
    elif schema.format > 2:  # The searches of earlier formats keep their fields.
        encoder, features = with_found_features(
            encoder, writer, hold_out, source, found, has_leak=bool(leaks)
        )
    encoder = replace(encoder, sides=carried(source.sides, encoder))
    encoder.save(folder)
    if predecessor:
        _save_for_refit(log, predecessor, folder)
    positions = log.read("position")
    if positions is not None:
        log.with_arrays(offsets=position_offsets(positions, fields, log.rows[:n_train]))
    for name, array in log.rows.arrays.items():
        save_array(folder, name, array)
    pyarrow.parquet.write_table(_examples(tables["train"], encoder), folder / EXAMPLES_FILE)

    parts = _describe_parts(log, encoder.first(len(fields)), fields)
    ranked_within = log.schema.single("group") or log.schema.single("request")
    if method.kind == "random" and log.rows.units is None:
        _report_sessions(encoder, fitter.column_aucs, hold_out, is_refit=predecessor is not None)
    facts = DataFacts(
        n_train=n_train,
        n_valid=n_valid,
        n_test=n_test,
        click_rate=parts[0].click_rate,
        task=log.rows.task.kind,
        split=method.words,
        split_kind=method.kind,
        seed=seed,
        parts=parts,
        ranked_within=ranked_within.name if ranked_within and log.rows.groups is not None else None,
        column_aucs=fitter.column_aucs,
        features=features,
        notes=notes,
        warnings=hold_out.warnings,
        objections=hold_out.objections,
        leaks=leaks,
    )
    shutil.rmtree(log.spool.folder)
    (folder / FACTS_FILE).write_text(facts.model_dump_json(indent=1), encoding="utf-8")
    list_sizes(folder)


def _save_times(hold_out: HoldOut, folder: Path) -> Array | None:
    """Returns the training rows' periods, if later rows are held out."""
    clock, n_train = hold_out.log.clock, hold_out.log.sizes[0]
    if clock and clock.is_of_event and clock.column.role == "time":
        save_array(folder, "times", np.asarray(hold_out.read(clock.column)))
        (folder / CLOCK_FILE).write_text(clock.column.model_dump_json(), encoding="utf-8")
    if not (clock and clock.holds_out_later_rows(n_train)):
        return None
    periods = periods_of(clock.times[:n_train])
    later = periods.max() + 1 + periods_of(clock.times[n_train:])
    save_array(folder, "periods", np.concatenate([periods, later]))
    return periods


def _save_for_refit(log: Log, predecessor: Predecessor, folder: Path) -> None:
    """Keep each row's place in the files, where the old model scores it, and what a warm start adds to."""
    save_array(folder, "places", np.arange(len(log.rows)) if log.spool.order is None else log.spool.order)
    if predecessor.is_warm:
        (folder / EARLIER).mkdir()
        predecessor.encoder.save(folder / EARLIER)


def _report_leaks(found: list[Leak], hold_out: HoldOut, *, is_refit: bool) -> list[str]:
    """Object to the certain leaks whose role the user has not settled, and return their names."""
    schema = hold_out.log.schema
    certain = []
    for column in schema.features:
        leaks = [leak for leak in found if leak.column == column.name]
        if surest := max(leaks, key=lambda leak: leak.is_certain, default=None):
            if surest.is_certain and column.guessed:
                certain.append(surest)
            else:
                hold_out.warnings.append(surest.warning)
    if certain:
        hold_out.objections.insert(0, objection_to_leaks(certain, schema, is_refit=is_refit))
    return [leak.column for leak in certain]


def _report_sessions(encoder: Encoder, aucs: dict[str, float], hold_out: HoldOut, *, is_refit: bool) -> None:
    for fitted in encoder.fields:
        if fitted.feature.is_category and fitted.field.column:
            column = encoder.schema.named(fitted.field.column)
            if doubt := doubt_of_lasting(column, fitted.vocabulary.counts, aucs[column.name]):
                question, is_decisive = doubt
                (hold_out.objections if is_decisive and not is_refit else hold_out.warnings).append(question)


def _examples(table: Table, encoder: Encoder) -> pa.Table:
    """Rows as a prediction needs them: with a header, every history, and nothing that is not read."""
    schema = encoder.schema
    head = sample_of(table)
    head = head.take(np.unique(np.linspace(0, len(head) - 1, N_EXAMPLES, dtype=int)))
    if not any(column.indices for column in schema.columns):
        positions = column_positions(table, schema)
        cells = {}
        for column in encoder.inputs:
            place = positions.get(column.name, head.num_columns)
            if place < head.num_columns:
                cells[column.name] = head.column(place)
            elif vector := source_name(column.name, table.names):
                cells[vector] = head[vector]
    else:
        cells = {name: head[name] for name in head.column_names if name not in schema.outputs.names}
    for column in schema.features:
        if column.is_built:
            cells[column.name] = to_text(cells[str(column.of)])[::-1]
    return pa.table(cells | encoder.times_to_serve(len(head)))


def _describe_parts(log: Log, encoder: Encoder, fields: tuple[FieldRows, ...]) -> list[PartFacts]:
    parts = []
    for title, (start, end) in zip(PART_TITLES, pairwise(np.cumsum([0, *log.sizes])), strict=True):
        if start == end:
            continue
        rows = log.rows[start:end]
        shown = rows.times_shown
        labels = rows.labels == 0 if rows.task.kind == "class" else rows.labels
        part = PartFacts(name=title, n_rows=len(rows), click_rate=np.average(labels, weights=shown))
        if log.clock and not np.isnan(times := log.clock.times[start:end]).all():
            part = part.replace(
                first_time=log.clock.describe(np.nanmin(times)),
                last_time=log.clock.describe(np.nanmax(times)),
            )
        if start > 0:
            part = _with_unseen_ids(part, encoder, [field[start:end] for field in fields])
        parts.append(part)
    return parts


def _with_unseen_ids(part: PartFacts, encoder: Encoder, fields: list[FieldRows]) -> PartFacts:
    has_unseen = np.zeros(part.n_rows, bool)
    n_unseen = {}
    for fitted, rows in zip(encoder.fields, fields, strict=True):
        if fitted.feature.is_category:
            is_unseen = fitted.tallies[rows.ids, 0] == 0
            has_unseen |= is_unseen
            n_unseen[fitted.field.name] = np.count_nonzero(is_unseen)
    most_unseen = max(n_unseen, key=n_unseen.__getitem__) if has_unseen.any() else None
    return part.replace(unseen_share=float(has_unseen.mean()), most_unseen=most_unseen)
