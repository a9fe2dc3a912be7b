"""Fits the encoder to spooled columns, each as a task of its own, and writes each field's rows."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from autoctr.dataset.checks.leaks import Leak, Leaks
from autoctr.dataset.field_files import load_ids
from autoctr.dataset.fitted_fields import BYTES_PER_ROW, FittedField, UnfittedField
from autoctr.dataset.log import Log
from autoctr.dataset.prepared import FieldWriter, restored_keys
from autoctr.dataset.side_vectors import SideVectors
from autoctr.dataset.split.time_column import Clock
from autoctr.errors import InputError
from autoctr.features.categories import Categorical, Vocabulary, features_of
from autoctr.features.derived import Derivation
from autoctr.features.encoder import Encoder, FieldEncoder
from autoctr.features.histories import build_history
from autoctr.features.target_encoding import Outcomes
from autoctr.rows import MISSING_KEY, FieldRows, Ragged
from autoctr.schema import BUILT_LENGTH, Column, Derived
from autoctr.tasks.task import Array
from autoctr.values.keys import units_of
from autoctr.values.parsing import Values

_FINER_ROWS = 200_000
_FINER_ERRORS = 4
_MISSING = Vocabulary(np.array([MISSING_KEY]), np.zeros(1, np.int64))
"""New texts are usual, so a missing one needs an id of its own to show as drift."""


@dataclass(frozen=True)
class Predecessor:
    """For a refit: the encoder whose fields the new one must have."""

    encoder: Encoder
    is_warm: bool
    """Whether its buckets, values and clicks are kept too."""


@dataclass(frozen=True)
class _ColumnTask:
    column: Column
    values: Values
    fields: Sequence[UnfittedField]
    is_needed: bool
    """Whether its fields are kept even if they are constant."""
    is_refit: bool
    """Its optional fields have then been chosen."""


class _FittedColumn(NamedTuple):
    fields: list[FittedField]
    """Those that are worth keeping."""
    leaks: list[Leak]
    aucs: dict[str, float]


class Fitter:
    """Fits the columns on the log's mapper, and keeps what it notices of leaks."""

    def __init__(self, log: Log, writer: FieldWriter, predecessor: Predecessor | None) -> None:
        self._log = log
        self._writer = writer
        self._outcomes = writer.outcomes
        self._predecessor = predecessor
        self._old = {old.field.name: old for old in predecessor.encoder.fields} if predecessor else {}
        self.leaks: list[Leak] = []
        self.column_aucs: dict[str, float] = {}

    def fit(self) -> Encoder:
        log = self._log
        shared = (self._outcomes, Leaks(self._outcomes.rows))
        # A history takes its ids from a category, which must have been written.
        for are_histories in (False, True):
            columns = [one for one in log.schema.features if (one.role == "history") == are_histories]
            n_values = max([len(log.rows), *map(self._n_values, columns)])
            tasks = map(self._task, columns)
            for (column, side), fitted in log.mapper.map_tagged(
                _fit_column, shared, tasks, n_bytes=BYTES_PER_ROW * n_values
            ):
                self._write(column, side, fitted)
                del fitted  # Before the next column is loaded.
        for derived in log.schema.derived:  # Here, since the user's code need not be safe in threads.
            self._add_derived(derived)
        if not self._writer.encoders:
            raise InputError(
                "no column is left to learn from: all but the label are constant, row ids or dropped"
            )
        return Encoder(log.schema, tuple(self._writer.encoders))

    def _n_values(self, column: Column) -> int:
        if column.is_built:
            return len(self._log.rows) * (column.max_length or BUILT_LENGTH)
        return self._log.spool.n_values(column)

    def _task(self, column: Column) -> tuple[tuple[Column, SideVectors | None], _ColumnTask]:
        writer, schema = self._writer, self._log.schema
        values, events = self._load(column), self._events_in_histories(column)
        side = None
        if column.vectors:
            scratch = self._log.spool.folder / f"given-vectors-{schema.columns.index(column)}"
            side = SideVectors.read(column, scratch, schema)
        fields = []
        for unfitted in features_of(column):
            field = unfitted.field
            if self._predecessor and field.name not in self._old:
                continue
            if column.of:
                owner = [encoder.field.column for encoder in writer.encoders].index(column.of)
                field = field.replace(parts=(owner,))
            also = [*events, side.values] if side and unfitted.is_category else events
            if column.role == "text" and unfitted.is_category:
                also = [*also, _MISSING]
            fields.append(UnfittedField.of(field, writer, also))
        is_needed = bool(self._predecessor or events or column.of) or schema.is_source(column)
        return (column, side), _ColumnTask(column, values, fields, is_needed, self._predecessor is not None)

    def _write(self, column: Column, side: SideVectors | None, fitted: _FittedColumn) -> None:
        log, writer = self._log, self._writer
        self.leaks += fitted.leaks
        self.column_aucs |= fitted.aucs
        if not fitted.fields:
            log.change(column.replace(role="ignored", reason="constant in training rows"))
        for field in fitted.fields:
            index, feature, vectors = len(writer.encoders), field.encoder.feature, None
            if side and feature.is_category:
                _require_vectors(field.encoder, side, column)
                vectors = side.by_id(feature.vocabulary, log.spool.folder / f"vectors-{index}.npy")
            field.write(writer, vectors=vectors)
            if column.role == "category" and feature.is_category:
                log.spool.release(column, partial(_keys_of_field, writer.folder, index, feature.vocabulary))

    def _add_derived(self, derived: Derived) -> None:
        schema = self._log.schema
        parsed = {column.name: self._load(column) for column in schema.sources(derived)}
        if self._predecessor and self._predecessor.is_warm:  # Its buckets and ids are of the old values.
            derivation = self._old[derived.name].derived
            assert derivation is not None
            values = derivation.apply(parsed)
        else:
            derivation, values = Derivation.of(derived, schema).fit(self._outcomes, parsed)
        field = UnfittedField.of(derivation.field_for(values), self._writer)
        field.fit(self._outcomes, values).write(self._writer, derived=derivation)

    def _load(self, column: Column) -> Values:
        log = self._log
        if not column.is_built:
            return log.spool.load(column)
        users, items, times = (
            log.spool.array(log.schema.named(name)) for name in (column.user, column.of, column.time)
        )
        requests = log.read("request")
        if requests is not None:
            times = Clock(column, times).by_unit(units_of(requests)).times
        return build_history(column, users, items, times, log.rows.labels, np.cumsum(log.sizes).tolist())

    def _events_in_histories(self, column: Column) -> list[Vocabulary]:
        """The values that the column's histories hold, each of which needs an id too."""
        vocabularies = []
        for history in self._log.schema.with_role("history"):
            if history.of == column.name:
                events = self._load(history)[: len(self._outcomes)]
                assert isinstance(events, Ragged)
                vocabularies.append(Vocabulary.fit(events.values))
        return vocabularies


def _fit_column(shared: tuple[Outcomes, Leaks], task: _ColumnTask) -> _FittedColumn:
    (outcomes, blank), column, values = shared, task.column, task.values
    kept: list[FittedField] = []
    for field in task.fields:
        is_in_doubt = field.feature.is_optional and not task.is_refit
        if is_in_doubt and not (kept and _adds_to(outcomes, kept[0].rows, field.feature, column, values)):
            continue
        feature, ids = field.feature.fit(outcomes, values, field.also)
        if task.is_needed or len(feature.vocabulary) > 1 or (kept and feature.list_values):
            kept.append(field.encoded(outcomes, values, feature, ids))
    leaks = copy.deepcopy(blank)
    if kept:
        leaks.add_column(column.name, values, [field.rows for field in kept])
    return _FittedColumn(kept, leaks.found, leaks.column_aucs)


def _adds_to(
    outcomes: Outcomes, buckets: FieldRows, finer: Categorical, column: Column, values: Values
) -> bool:
    """Whether rows that share the finer value agree in label more than their bucket explains."""
    train = outcomes.rows
    if column.role == "time" and outcomes.periods is not None:
        return False  # No later row has a time that training saw.
    rows = np.arange(min(len(train), _FINER_ROWS))
    if train.units is not None:
        # The rows of one request agree for reasons that no other request will share.
        shuffled = np.random.default_rng(0).permutation(rows)
        rows = shuffled[np.unique(train.units[shuffled], return_index=True)[1]]
    frame = pd.DataFrame({"bucket": buckets[rows].ids, "key": finer.keys(values[rows])})
    labels = pd.Series(train.clicks[rows], dtype=float)
    residuals = labels - labels.groupby(frame["bucket"]).transform("mean")
    groups = residuals.groupby([frame["bucket"], frame["key"]])
    agreements = residuals * (groups.transform("sum") - residuals) / groups.transform("size")
    # Each pair of rows is counted twice, which doubles the variance.
    return bool(agreements.sum() > _FINER_ERRORS * np.sqrt(2 * agreements.pow(2).sum()))


def _keys_of_field(folder: Path, index: int, vocabulary: Vocabulary) -> Array:
    return restored_keys(folder, f"{index}.unseen", vocabulary, load_ids(folder, index))


def _require_vectors(encoder: FieldEncoder, side: SideVectors, column: Column) -> None:
    if not encoder.tallies[encoder.vocabulary.lookup(side.values.keys), 0].any():
        raise InputError(f"no value of {column.name!r} in the training rows has a vector in {column.vectors}")
