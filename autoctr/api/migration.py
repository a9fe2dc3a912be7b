"""Moves a search of an earlier format onto rows that are prepared by today's rules.

Each step can be repeated, and the manifest is saved last, so a kill loses nothing.
"""

import shutil
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import optuna
from optuna.trial import FrozenTrial, TrialState

from autoctr.api.cache import holding
from autoctr.api.home import cache_folder
from autoctr.dataset.prepared import Prepared, is_intact
from autoctr.dataset.preparing import data_key, prepare, prepared_folder
from autoctr.errors import DamagedFileError, InputError
from autoctr.io.sources.source import Source
from autoctr.rows import ITEM, RATE, Rows, sample_of
from autoctr.schema import Schema
from autoctr.storage import staged
from autoctr.tasks.task import Array
from autoctr.tuning.baseline import BASELINE_FILES
from autoctr.tuning.record.findings import AutoFisFindings, CrossFindings, RangeTest
from autoctr.tuning.record.journal import Journal, quiet_optuna
from autoctr.tuning.record.manifest import FORMAT, Manifest
from autoctr.tuning.record.record import MODEL, DataRecord, Record
from autoctr.tuning.record.summary import Baseline, Result, TrialSummary
from autoctr.tuning.record.trials import TrialFiles
from autoctr.tuning.trials.finalists import finalists

EARLIER_MODEL = "earlier-model"
_CHECKED_ROWS = 1_000_000


def migrate(
    record: Record, manifest: Manifest, source: Source | None, note: Callable[[str], None]
) -> Manifest:
    """If the rows are split as they were, all stays. Otherwise what was measured on them is done again."""
    if source is None or manifest.format >= FORMAT:
        return manifest
    schema, seed = _with_guesses_marked(manifest.problem.columns), manifest.problem.seed
    key = data_key(source, schema, seed)
    with holding(key):
        if record.has_begun:
            prepared = prepare(source, schema, seed, prepared_folder(cache_folder(), key))
            if _has_same_split(prepared_folder(cache_folder(), manifest.data_key), prepared):
                return manifest
            if not _has_same_rows(record, prepared):
                _begin_anew(record, manifest, prepared, note)
        problem = manifest.problem.replace(columns=schema)
        manifest = manifest.replace(format=FORMAT, data_key=key, problem=problem)
        record.save(manifest)
    return manifest


def refuse_backward_rates(prepared: Prepared, manifest: Manifest) -> None:
    """Without its files a search cannot be migrated, and must not go on if its rows show format 1's leak."""
    if prepared.facts.format > 1:
        return
    train = sample_of(prepared.dataset.train, _CHECKED_ROWS)
    for encoder, rows in zip(prepared.encoder.fields, train.fields, strict=True):
        if np.cov(rows.signals[:, RATE], train.labels)[0, 1] < 0:
            raise InputError(
                f"an earlier release prepared the rows of {manifest.name!r}, and their rates of "
                f"{encoder.field.name!r} give held-out labels away. They can only be prepared anew from "
                f"{manifest.data}, which is gone. Restore it, or repeat the first command with its new path "
                f"and --name {manifest.name}"
            )


def as_guessed_before(schema: Schema, earlier: Schema) -> Schema:
    """An earlier release guessed by other rules, so only a role that the user gave can differ from its."""
    if earlier.format >= schema.format:
        return schema
    before = {column.name: column for column in earlier.columns}
    columns = []
    for column in schema.columns:
        old = before.get(column.name)
        is_same = old is not None and (old.role, old.positive) == (column.role, column.positive)
        if old and (is_same or (column.guessed and old.basis != "option")):
            columns.append(old)
        elif not column.guessed or old:
            columns.append(column)
    names = {column.name for column in schema.columns}
    columns += [column for column in earlier.columns if column.name not in names]
    return schema.replace(columns=tuple(columns))


def _with_guesses_marked(schema: Schema) -> Schema:
    """Format 1 marked none, and took a request's id for a category. Only a guess can be put right."""
    if schema.format > 1:
        return schema
    columns = (
        column.replace(guessed=column.role == "category" and bool(column.reason) and column.basis != "option")
        for column in schema.columns
    )
    return schema.replace(columns=tuple(columns))


def _has_same_split(folder: Path, prepared: Prepared) -> bool:
    """Whether the search still has its rows, and holds out those that it would today."""
    if not is_intact(folder) or (earlier := Prepared.load(folder)).facts.format == 1:
        return False
    return (
        (earlier.facts.sizes, _field_names(earlier)) == (prepared.facts.sizes, _field_names(prepared))
        and np.array_equal(_outcomes(earlier.valid), _outcomes(prepared.valid))
        and np.array_equal(_outcomes(earlier.test), _outcomes(prepared.test))
    )


def _field_names(prepared: Prepared) -> tuple[str, ...]:
    return tuple(encoder.field.name for encoder in prepared.encoder.fields)


def _outcomes(rows: Rows) -> Array:
    return rows.fields[ITEM].ids if rows.items else rows.labels


def _has_same_rows(record: Record, prepared: Prepared) -> bool:
    """Whether the stored baseline scores today's validation rows as it did. Format 1 had other rates."""
    before = record.read(DataRecord)
    if before is None or before.facts.format == 1:
        return False
    if (before.facts.sizes, before.field_names) != (prepared.facts.sizes, _field_names(prepared)):
        return False
    files = TrialFiles(record.trials, BASELINE_FILES)
    try:
        logits, stored = files.predictor().logits(prepared.dataset.valid), files.valid_logits()
    except DamagedFileError:
        return False
    return logits.shape == stored.shape and np.allclose(logits, stored, atol=1e-3)


def _begin_anew(record: Record, manifest: Manifest, prepared: Prepared, note: Callable[[str], None]) -> None:
    """Every trial keeps its number and parameters, and those that could have joined the winner run again."""
    model, kept_model = record.folder / MODEL, record.folder / EARLIER_MODEL
    if model.exists() and not kept_model.exists():
        with staged(kept_model) as draft:
            shutil.copytree(model, draft)
        record.push(EARLIER_MODEL)
    for document in (Result, Baseline, RangeTest, AutoFisFindings, CrossFindings):
        record.forget(document)
    record.trials.delete("")

    metric = manifest.problem.metric
    journal = Journal(record.local)
    trials = journal.study().get_trials()
    summaries = [TrialSummary.of(trial, metric) for trial in trials]
    to_repeat = {trial.number for trial in finalists(summaries, metric)}
    to_repeat |= {trial.number for trial in summaries if trial.state == "running"}
    study = journal.begin_anew()
    for trial, summary in zip(trials, summaries, strict=True):
        _carry_over(study, trial, summary, runs_again=trial.number in to_repeat)
    journal.commit(record.write)
    note(
        "An earlier release began this search, and its rows are prepared anew by today's rules. "
        f"Of its {len(trials)} trials, the best {len(to_repeat)} run again."
        + (f" Its old model stays in {kept_model}." if kept_model.exists() else "")
    )


def _carry_over(study: optuna.Study, old: FrozenTrial, summary: TrialSummary, *, runs_again: bool) -> None:
    with quiet_optuna():
        study.enqueue_trial(old.params)
        trial = study.ask(old.distributions)
    notes = summary.model_dump(include={"params", "sample_rows", "promoted_from", "reason", "traceback"})
    curve = summary.earlier_curve or summary.curve
    notes |= {"earlier_curve": [progress.model_dump() for progress in curve], "started_at": time.time()}
    if not runs_again:
        notes |= {"finished_at": time.time(), "is_outdated": summary.state != "failed"}
    for name, value in notes.items():
        trial.set_user_attr(name, value)
    if not runs_again:
        study.tell(trial, state=TrialState.FAIL)  # The sampler learns nothing from these.
