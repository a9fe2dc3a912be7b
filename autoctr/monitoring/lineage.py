"""What a model has learned from, and what it was chosen by."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Self

import numpy as np
from pydantic import ConfigDict, Field

from autoctr.config import Config
from autoctr.dataset.prepared import Prepared, can_extend
from autoctr.features.encoder import Encoder
from autoctr.monitoring.sketch import Sketch, limit_for, row_hashes
from autoctr.rows import FieldRows, Rows
from autoctr.schema import Column
from autoctr.tasks.task import Array
from autoctr.values.nested import source_name

NEGLIGIBLE_SHARE = 0.01


class Span(Config):
    column: Column
    first: float
    last: float
    """In seconds since 1970."""


@dataclass(frozen=True)
class Overlap:
    """What some rows have in common with those that a model knows."""

    share: float
    is_new: Array
    """The rows on which the model can be tested: all, unless there is a `share`."""

    @classmethod
    def of(cls, share: float, is_new: Array) -> Self:
        return cls(share, is_new) if share > NEGLIGIBLE_SHARE else cls(0, np.ones(len(is_new), bool))

    def __or__(self, other: Self) -> Self:
        return type(self)(max(self.share, other.share), self.is_new & other.is_new)


class Lineage(Config):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    metric: str | None = None
    """The metric that chose the model. Formats 1 and 2 did not record it."""
    span: Span | None = None
    n_rows: float = 0
    rates: dict[str, float] = {}  # noqa: RUF012
    """The mean of each binary label and amount over the `n_rows` of its latest training, as sampled."""
    sketches: tuple[Sketch, ...] = Field((), exclude=True)

    @classmethod
    def of(
        cls, prepared: Prepared, metric: str | None, learned: slice | None = None, parent: Self | None = None
    ) -> Self:
        """For a model that has `learned` these of the prepared rows, on top of those of any `parent`.

        By default they are the training rows and the validation rows, which chose and calibrated it.
        """
        encoder = prepared.encoder
        if encoder.catalogue:
            return cls(metric=metric)
        learned = learned or slice(prepared.facts.n_train + prepared.facts.n_valid)
        bare = tuple(FieldRows(field.ids, field.signals) for field in prepared.rows.fields)
        rows = replace(prepared.rows, fields=bare)[learned]
        earlier = {sketch.fields: sketch for sketch in (parent.sketches if parent else ())}
        sketches = []
        for fields in _sketched_fields(encoder):
            if can_extend(prepared):
                hashes = row_hashes(rows, fields, lambda field: prepared.keys(field)[learned])
            else:  # It has no keys of unseen values, and neither has its model.
                hashes = row_hashes(rows, fields, partial(_known_keys, encoder, rows))
            sketch = Sketch.of_rows(fields, hashes, rows, limit_for(hashes))
            sketches.append((sketch + earlier.pop(fields) if fields in earlier else sketch).thinned())
        return cls(
            metric=metric,
            span=_span_of(prepared, learned, parent.span if parent else None),
            n_rows=len(rows) if rows.impressions is None else rows.impressions.sum(dtype=float),
            rates=label_rates(rows, encoder.outputs.names),
            sketches=(*sketches, *earlier.values()),
        )

    @classmethod
    def estimated(cls, encoder: Encoder, metric: str | None = None) -> Self:
        """For a model that has no record. The tallies of its largest category are a coarse sketch."""
        if encoder.catalogue:
            return cls(metric=metric)
        label = encoder.schema.label
        n_rows, others, clicks = encoder.fields[0].tallies[:, :3].sum(axis=0, dtype=float)
        rates = {"binary": clicks / (clicks + others), "amount": label.unit or 1}
        fields = sorted(_lasting_fields(encoder), key=lambda index: -len(encoder.fields[index].vocabulary))
        sketches = filter(None, (_sketch_of_tallies(encoder, index) for index in fields))
        span = None
        if encoder.timeline and np.isfinite(encoder.latest_outcome):
            span = Span(column=encoder.timeline.column, first=0, last=encoder.latest_outcome)
        return cls(
            metric=metric,
            span=span,
            n_rows=n_rows,
            rates={label.name: rates[label.task]} if label.task in rates else {},
            sketches=tuple(islice(sketches, 1)),
        )

    def with_held_out(self, prepared: Prepared) -> Self:
        """The lineage once the model has learned from all of its prepared rows."""
        whole = self.of(prepared, self.metric, slice(None))
        if prepared.earlier is None:
            return whole
        test = slice(prepared.facts.n_train + prepared.facts.n_valid, None)
        warm = self.of(prepared, self.metric, test, parent=self) if prepared.facts.n_test else self
        return warm.replace(n_rows=whole.n_rows, rates=whole.rates)

    def hashes(self, encoder: Encoder, rows: Rows) -> Array:
        """[rows, sketches]. A row with a value that the model lacks gets a hash that no learned row has."""
        hashes = [
            row_hashes(rows, sketch.fields, partial(_known_keys, encoder, rows)) for sketch in self.sketches
        ]
        return np.array(hashes, np.uint32).reshape(len(hashes), len(rows)).T

    def overlap(self, rows: Rows, hashes: Array, times: Array) -> Overlap:
        """Time clears a row and never condemns one: a given test file may be from the days of training."""
        is_later = times > (self.span.last if self.span else np.inf)
        doubted = np.flatnonzero(~is_later)
        sketches = list(zip(self.sketches, hashes.T, strict=True))
        share = max((sketch.share_of(own[doubted], rows[doubted]) for sketch, own in sketches), default=0)
        if share and not is_later.any():
            return Overlap.of(share, np.all([sketch.surely_lacks(own) for sketch, own in sketches], axis=0))
        return Overlap.of(share * len(doubted) / len(rows), is_later)


def label_rates(rows: Rows, names: Sequence[str]) -> dict[str, float]:
    return {
        name: float(np.average(labelled.labels.astype(float), weights=labelled.weights))
        for name, labelled in zip(names, rows.by_label, strict=True)
        if labelled.task.kind != "class" and (labelled.weights is None or labelled.weights.any())
    }


def _known_keys(encoder: Encoder, rows: Rows, field: int) -> Array:
    return encoder.fields[field].vocabulary.keys_of(rows.fields[field].ids)


def _lasting_fields(encoder: Encoder) -> list[int]:
    """The fields that a row has whenever it is read: not its history, nor what a newer side table changes."""
    joined = [name for side in encoder.sides for name in side.names]
    columns = {
        index: fitted.field.column
        for index, fitted in enumerate(encoder.fields)
        if fitted.field.column and fitted.field.kind != "history"
    }
    return [index for index, name in columns.items() if not source_name(name, joined)] or list(columns)


def _sketched_fields(encoder: Encoder) -> list[tuple[int, ...]]:
    """All lasting fields, and those without the times, which another export may round or shift."""
    lasting = _lasting_fields(encoder)
    times = {column.name for column in encoder.schema.with_role("time")}
    untimed = [index for index in lasting if encoder.fields[index].field.column not in times]
    return list(dict.fromkeys(tuple(fields) for fields in (lasting, untimed) if fields))


def _span_of(prepared: Prepared, learned: slice, earlier: Span | None) -> Span | None:
    if prepared.clock is None or prepared.times is None:
        return None
    times = prepared.times[learned]
    ends = [np.nanmin(times), np.nanmax(times), *((earlier.first, earlier.last) if earlier else ())]
    return Span(column=prepared.clock, first=min(ends), last=max(ends))


def _sketch_of_tallies(encoder: Encoder, index: int) -> Sketch | None:
    fitted = encoder.fields[index]
    if fitted.field.kind != "category":
        return None
    ids = 1 + np.flatnonzero(fitted.tallies[1:, 1:3].sum(axis=1))
    counts, others, clicks = fitted.tallies[ids, :3].astype(float).T
    rates = clicks / (clicks + others) * (encoder.schema.label.task != "amount")  # Those are no counts.
    mean = np.average(rates, weights=counts)
    # Where each user is given one click in five rows, fresh rows agree with these as learned ones do.
    if np.mean(counts * (rates - mean) ** 2) < 0.8 * mean * (1 - mean):
        return None
    rows = Rows((FieldRows(ids, fitted.signals_by_id[ids]),), np.zeros(len(ids), np.uint8))
    hashes = row_hashes(rows, [0], lambda _: fitted.vocabulary.keys_of(ids))
    return Sketch.of([index], hashes, counts, counts * rates, limit_for(hashes)).thinned()
