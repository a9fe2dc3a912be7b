"""Fits the encoder to spooled columns, one at a time, and writes each field's rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from autoctr.dataset.checks.leaks import Leaks
from autoctr.dataset.log import Log
from autoctr.dataset.prepared import FieldWriter
from autoctr.dataset.side_vectors import SideVectors
from autoctr.dataset.split.time_column import Clock
from autoctr.errors import InputError
from autoctr.features.categories import Categorical, Ids, Vocabulary, features_of
from autoctr.features.derived import Derivation
from autoctr.features.encoder import Encoder, FieldEncoder
from autoctr.features.histories import build_history
from autoctr.rows import MISSING_KEY, UNKNOWN_ID, FieldRows, Ragged
from autoctr.schema import Column, Derived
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


class Fitter:
    """Fits one column after another, and keeps what it notices of leaks."""

    def __init__(self, log: Log, writer: FieldWriter, predecessor: Predecessor | None) -> None:
        self._log = log
        self._writer = writer
        self._outcomes = writer.outcomes
        self._predecessor = predecessor
        self._old = {old.field.name: old for old in predecessor.encoder.fields} if predecessor else {}
        self.leaks = Leaks(writer.outcomes.rows)

    def fit(self) -> Encoder:
        log = self._log
        for column in sorted(log.schema.features, key=lambda column: column.role == "history"):
            self._add(column)
        for derived in log.schema.derived:
            self._add_derived(derived)
        if not self._writer.encoders:
            raise InputError(
                "no column is left to learn from: all but the label are constant, row ids or dropped"
            )
        return Encoder(log.schema, tuple(self._writer.encoders))

    def _add(self, column: Column) -> None:
        """The column's arrays go when this returns, before the next is loaded."""
        values = self._load(column)
        fields = self._fit_column(column, values)
        if fields:
            self.leaks.add_column(column.name, values, fields)
        else:
            self._log.change(column.replace(role="ignored", reason="constant in training rows"))

    def _fit_column(self, column: Column, values: Values) -> list[FieldRows]:
        """Fit and save the column's fields, and return the rows of those that are worth keeping."""
        writer, scratch = self._writer, self._log.spool.folder
        events = self._events_in_histories(column)
        given = SideVectors.read(column, scratch / "vectors", self._log.schema) if column.vectors else None
        is_needed = bool(self._predecessor or events or column.of) or self._log.schema.is_source(column)
        kept: list[FieldRows] = []
        for unfitted in features_of(column):
            field, side = unfitted.field, given if unfitted.is_category else None
            if self._predecessor:
                if field.name not in self._old:
                    continue
            elif unfitted.is_optional and not (kept and self._adds_to(kept[0], unfitted, column, values)):
                continue
            if column.of:
                owner = [encoder.field.column for encoder in writer.encoders].index(column.of)
                field = field.replace(parts=(owner,))
            also = [*events, side.values] if side else events
            if column.role == "text" and unfitted.is_category:
                also = [*also, _MISSING]
            feature, ids = writer.fit(field, values, also)
            if is_needed or len(feature.vocabulary) > 1 or (kept and feature.list_values):
                path = scratch / f"vectors-{len(writer.encoders)}.npy"
                kept.append(writer.add(feature, ids, side.by_id(feature.vocabulary, path) if side else None))
                self._keep_unseen(feature, values, ids)
                if side:
                    _require_vectors(writer.encoders[-1], side, column)
        return kept

    def _add_derived(self, derived: Derived) -> None:
        schema = self._log.schema
        parsed = {column.name: self._load(column) for column in schema.sources(derived)}
        if self._predecessor and self._predecessor.is_warm:  # Its buckets and ids are of the old values.
            derivation = self._old[derived.name].derived
            assert derivation is not None
            values = derivation.apply(parsed)
        else:
            derivation, values = Derivation.of(derived, schema).fit(self._outcomes, parsed)
        feature, ids = self._writer.fit(derivation.field_for(values), values)
        self._writer.add(feature, ids, derived=derivation)
        self._keep_unseen(feature, values, ids)

    def _keep_unseen(self, feature: Categorical, values: Values, ids: Ids) -> None:
        keys = feature.keys(values[np.flatnonzero(ids.ids == UNKNOWN_ID)])
        self._writer.keep_unseen(keys, feature.lists(values), ids.tokens)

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

    def _adds_to(self, buckets: FieldRows, finer: Categorical, column: Column, values: Values) -> bool:
        """Whether rows that share the finer value agree in label more than their bucket explains."""
        train = self._outcomes.rows
        if column.role == "time" and self._outcomes.periods is not None:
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

    def _events_in_histories(self, column: Column) -> list[Vocabulary]:
        """The values that the column's histories hold, each of which needs an id too."""
        vocabularies = []
        for history in self._log.schema.with_role("history"):
            if history.of == column.name:
                events = self._load(history)[: len(self._outcomes)]
                assert isinstance(events, Ragged)
                vocabularies.append(Vocabulary.fit(events.values))
        return vocabularies


def _require_vectors(encoder: FieldEncoder, side: SideVectors, column: Column) -> None:
    if not encoder.tallies[encoder.vocabulary.lookup(side.values.keys), 0].any():
        raise InputError(f"no value of {column.name!r} in the training rows has a vector in {column.vectors}")
