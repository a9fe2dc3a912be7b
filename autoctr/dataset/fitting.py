"""Fits the encoder to spooled columns, one at a time, and writes each field's rows."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from autoctr.dataset.checks.leaks import Leaks
from autoctr.dataset.log import Log, units_of
from autoctr.dataset.prepared import save_field, save_unseen_keys
from autoctr.dataset.side_vectors import SideVectors
from autoctr.dataset.split.time_column import Clock
from autoctr.errors import InputError
from autoctr.features.categories import Vocabulary
from autoctr.features.encoder import Encoder
from autoctr.features.fields import Field, FieldEncoder, fields_of, finer_fields_of
from autoctr.features.histories import build_history
from autoctr.features.target_encoding import Outcomes
from autoctr.rows import FieldRows, Ragged
from autoctr.schema import Column
from autoctr.values.parsing import Values

_FINER_ROWS = 200_000
_FINER_ERRORS = 4


@dataclass(frozen=True)
class Predecessor:
    """For a refit: the encoder whose fields the new one must have."""

    encoder: Encoder
    is_warm: bool
    """Whether its buckets, values and clicks are kept too."""


class Fitter:
    """Fits one column after another, and keeps what it notices of leaks."""

    def __init__(self, log: Log, outcomes: Outcomes, folder: Path, layout: Predecessor | None) -> None:
        self._log = log
        self._outcomes = outcomes
        self._folder = folder
        self._layout = layout
        self._earlier = {encoder.field.name: encoder for encoder in layout.encoder.fields} if layout else {}
        self._encoders: list[FieldEncoder] = []
        self.leaks = Leaks(outcomes.rows)

    def fit(self) -> Encoder:
        log = self._log
        for column in sorted(log.schema.features, key=lambda column: column.role == "history"):
            self._add(column)
        if not self._encoders:
            raise InputError(
                "no column is left to learn from: all but the label are constant, row ids or dropped"
            )
        return Encoder(log.schema, tuple(self._encoders))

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
        scratch = self._log.spool.folder
        events = self._events_in_histories(column)
        side = SideVectors.read(column, scratch / "vectors", self._log.schema) if column.vectors else None
        kept: list[FieldRows] = []
        for field in fields_of(column) + finer_fields_of(column):
            if self._layout:
                if field.name not in self._earlier:
                    continue
            elif field not in fields_of(column) and not (
                kept and self._adds_to(kept[0], field, column, values)
            ):
                continue
            tokens = None
            if column.role == "history":
                owner = [encoder.field.column for encoder in self._encoders].index(column.of)
                field = field.replace(parts=(owner,))
                tokens = self._encoders[owner].vocabulary
            encoder, rows = FieldEncoder.fit(
                field,
                values,
                self._outcomes,
                also=[*events, side.values] if side else events,
                tokens=tokens,
                earlier=self._earlier[field.name] if self._layout and self._layout.is_warm else None,
            )
            if side:
                encoder = _with_vectors(encoder, side, column, scratch / f"vectors-{len(self._encoders)}.npy")
            if self._layout or events or tokens or len(encoder.vocabulary) > 1:
                save_field(self._folder, len(self._encoders), rows)
                save_unseen_keys(self._folder, len(self._encoders), encoder.field, values, rows)
                self._encoders.append(encoder)
                kept.append(rows)
        return kept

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

    def _adds_to(self, buckets: FieldRows, field: Field, column: Column, values: Values) -> bool:
        """Whether rows that share the finer value agree in label more than their bucket explains."""
        train = self._outcomes.rows
        if column.role == "time" and self._outcomes.periods is not None:
            return False  # No later row has a time that training saw.
        rows = np.arange(min(len(train), _FINER_ROWS))
        if train.units is not None:
            # The rows of one request agree for reasons that no other request will share.
            shuffled = np.random.default_rng(0).permutation(rows)
            rows = shuffled[np.unique(train.units[shuffled], return_index=True)[1]]
        frame = pd.DataFrame({"bucket": buckets.ids[rows], "key": field.keys(values[rows])})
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


def _with_vectors(encoder: FieldEncoder, side: SideVectors, column: Column, path: Path) -> FieldEncoder:
    if not encoder.tallies[encoder.vocabulary.lookup(side.values.keys), 0].any():
        raise InputError(f"no value of {column.name!r} in the training rows has a vector in {column.vectors}")
    return replace(encoder, vectors=side.by_id(encoder.vocabulary, path))
