"""What a model has learned from, as sketches of its rows, and how much of that other rows share."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from autoctr.dataset.prepared import Prepared, can_extend
from autoctr.features.encoder import Encoder
from autoctr.rows import VALUE, FieldRows, Rows, scramble
from autoctr.runtime.folder import Lineage, Span
from autoctr.runtime.plan import Plan, counted_span
from autoctr.tasks.task import Array
from autoctr.values.nested import source_name

NEGLIGIBLE_SHARE = 0.01
_ALL_HASHES = 1 << 32
_MIN_KEPT = 1 << 16
_ROWS_PER_KEPT = 64
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_SURPRISE = math.log(1e4)
"""Rows are taken for learned ones only if fresh rows would look so less than once in 10,000 times."""
_MAX_CONCENTRATION = 10
_MIN_VARIANCE = 0.3
_MOSTLY_LONE = 0.8


def row_hashes(rows: Rows, fields: Sequence[int], keys_of: Callable[[int], Array]) -> Array:
    """32 bits for each row, from these fields' keys and its numbers' ranks."""
    hashes = np.zeros(len(rows), np.uint64)
    for field in fields:
        ranks = np.asarray(rows.fields[field].stored("signals")[:, VALUE])
        for part in (keys_of(field), ranks.view(np.uint16)):
            hashes *= _MULTIPLIER
            hashes += part
    return (scramble(hashes) >> np.uint64(32)).astype(np.uint32)


@dataclass(frozen=True, eq=False)
class Sketch:
    """How many rows had each hash below a limit, and how many of those were clicks. It holds no value."""

    fields: tuple[int, ...]
    """The fields that are hashed."""
    limit: int
    hashes: Array
    counts: Array
    clicks: Array

    @classmethod
    def of(
        cls, fields: Sequence[int], hashes: Array, counts: Array, clicks: Array, limit: int = _ALL_HASHES
    ) -> Self:
        is_kept = hashes < limit
        distinct, places = np.unique(hashes[is_kept], return_inverse=True)
        sums = (np.bincount(places, column[is_kept]).round().astype(np.int64) for column in (counts, clicks))
        return cls(tuple(fields), limit, distinct, *sums)

    @classmethod
    def of_rows(cls, fields: Sequence[int], hashes: Array, rows: Rows, limit: int = _ALL_HASHES) -> Self:
        counts = np.ones(len(rows), np.uint8) if rows.impressions is None else rows.impressions
        return cls.of(fields, hashes, counts, counts * rows.clicks, limit)

    def __add__(self, other: Self) -> Self:
        hashes, counts, clicks = map(np.concatenate, zip(self._columns, other._columns, strict=True))
        return self.of(self.fields, hashes, counts, clicks, min(self.limit, other.limit))

    def thinned(self) -> Self:
        """It keeps 65,536 hashes, or one in 64 if that is more."""
        size = max(_MIN_KEPT, len(self.hashes) * _ALL_HASHES // self.limit // _ROWS_PER_KEPT)
        if len(self.hashes) <= size:
            return self
        hashes, counts, clicks = (column[:size].copy() for column in self._columns)
        return replace(self, limit=int(self.hashes[size]), hashes=hashes, counts=counts, clicks=clicks)

    def share_of(self, hashes: Array, rows: Rows) -> float:
        """About what share of these rows it was made from: 0, unless chance cannot explain what they share.

        That a row's hash is here proves nothing, since fresh rows repeat old ones wherever values are few.
        """
        other = self.of_rows(self.fields, hashes, rows, self.limit)
        if not (len(self.hashes) and len(other.hashes)):
            return 0
        counts, clicks = self._at(other.hashes)
        shares = self._share_by_lone_rows(other, counts, clicks), _share_by_labels(other, counts, clicks)
        return min(1, max(shares))

    def surely_lacks(self, hashes: Array) -> Array:
        """Which rows it was not made from. None where rows repeat, as only the odd ones would be left."""
        if np.count_nonzero(self.counts == 1) < _MOSTLY_LONE * self.counts.sum():
            return np.zeros(len(hashes), bool)
        return (hashes < self.limit) & (self._at(hashes)[0] == 0)

    @classmethod
    def of_table(cls, table: pa.Table) -> Self:
        header = json.loads(table.schema.metadata[b"sketch"])
        return cls(tuple(header["fields"]), header["limit"], *(cells.to_numpy() for cells in table.columns))

    @property
    def table(self) -> pa.Table:
        header = {"sketch": json.dumps({"fields": self.fields, "limit": self.limit})}
        return pa.table(self._columns, names=["hash", "count", "clicks"], metadata=header)

    def save(self, path: Path) -> None:
        deltas = {"hash": "DELTA_BINARY_PACKED"}
        pyarrow.parquet.write_table(
            self.table, path, use_dictionary=False, column_encoding=deltas, compression="zstd"
        )

    @property
    def _columns(self) -> list[Array]:
        return [self.hashes, self.counts, self.clicks]

    def _at(self, hashes: Array) -> tuple[Array, Array]:
        places = np.searchsorted(self.hashes, hashes).clip(max=len(self.hashes) - 1)
        is_here = self.hashes[places] == hashes
        return is_here * self.counts[places], is_here * self.clicks[places]

    def _share_by_lone_rows(self, other: "Sketch", counts: Array, clicks: Array) -> float:
        """Where rows are many: too many of them meet a row that the sketch has only once."""
        # A log may hold every row twice, label and all.
        is_pure = (self.clicks == 0) | (self.clicks == self.counts)
        once = max(1, self.counts.min()) if is_pure.mean() > _MOSTLY_LONE else 1
        n_absent, n_lone, n_twice = np.bincount(-(-counts // once), minlength=3)[:3]
        # For fresh rows of any population, n_lone² <= 2 * n_absent * n_twice (Cauchy and Schwarz).
        chance = math.sqrt(2) * (math.sqrt(n_absent) + 1.5) * (math.sqrt(n_twice) + 1.5)
        # Good and Turing's estimate is far lower where hardly a row repeats, but is for the same population.
        n_pairs = np.count_nonzero(self.counts == 2 * once) + 1
        chance = min(chance, _MAX_CONCENTRATION * len(counts) * 2 * once * n_pairs / self.counts.sum())
        # A table with one row a customer meets itself each week, but with other labels.
        are_clicks_rare = 2 * self.clicks.sum() <= self.counts.sum()
        rare_here, rare_there = (
            (clicks, other.clicks) if are_clicks_rare else (counts - clicks, other.counts - other.clicks)
        )
        is_lone_and_rare = (counts == once) & (rare_here > 0)
        n_changed = np.count_nonzero(rare_there[is_lone_and_rare] == 0)
        chance = max(chance, 3 * n_lone * n_changed / max(1, np.count_nonzero(is_lone_and_rare)))
        if n_lone <= chance or n_lone * math.log(n_lone / chance) - n_lone + chance < _SURPRISE:
            return 0
        return float((n_lone - chance) / len(counts) / np.mean(self.counts == once))


def limit_for(hashes: Array) -> int:
    """A limit that spares sorting all of a large log's hashes, and leaves more than are kept."""
    least = _ALL_HASHES // _ROWS_PER_KEPT
    n_distinct = len(np.unique(hashes[hashes < least]))
    return int(np.clip(least * 2 * _MIN_KEPT // max(1, n_distinct), least, _ALL_HASHES))


def _share_by_labels(other: Sketch, counts: Array, clicks: Array) -> float:
    """Where rows are few and repeat: equal rows' click rates agree better than two samples' can."""
    totals = (counts + other.counts).astype(float)
    rates = (clicks + other.clicks) / np.maximum(totals, 1)
    variances = rates * (1 - rates) * counts * other.counts / np.maximum(totals - 1, 1)
    is_used = variances >= _MIN_VARIANCE
    if not is_used.any():
        return 0
    # Of fresh rows the mean is 1, or more after a drift. The twelfth is for counts being whole.
    spread = np.mean(((other.clicks - rates * other.counts) ** 2 + 1 / 12)[is_used] / variances[is_used])
    if spread >= 1 or is_used.sum() / 2 * (spread - 1 - math.log(spread)) < _SURPRISE:
        return 0
    share_of_used = (1 - spread) * totals[is_used].sum() / 2 / other.counts[is_used].sum()
    return float(share_of_used * np.average(counts > 0, weights=other.counts))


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


class LearnedRows:
    """Tells which rows a model has learned from."""

    def __init__(self, plan: Plan) -> None:
        self._encoder = plan.encoder
        self._span = plan.lineage.span
        self._sketches = list(map(Sketch.of_table, plan.lineage.sketches))

    def hashes(self, rows: Rows) -> Array:
        """[rows, sketches]. A row with a value that the model lacks gets a hash that no learned row has."""
        keys_of = partial(_known_keys, self._encoder, rows)
        hashes = [row_hashes(rows, sketch.fields, keys_of) for sketch in self._sketches]
        return np.array(hashes, np.uint32).reshape(len(hashes), len(rows)).T

    def overlap(self, rows: Rows, hashes: Array, times: Array) -> Overlap:
        """Time clears a row and never condemns one: a given test file may be from the days of training."""
        is_later = times > (self._span.last if self._span else np.inf)
        doubted = np.flatnonzero(~is_later)
        pairs = list(zip(self._sketches, hashes.T, strict=True))
        share = max((sketch.share_of(hashed[doubted], rows[doubted]) for sketch, hashed in pairs), default=0)
        if share and not is_later.any():
            return Overlap.of(
                share, np.all([sketch.surely_lacks(hashed) for sketch, hashed in pairs], axis=0)
            )
        return Overlap.of(share * len(doubted) / len(rows), is_later)


def lineage_of(
    prepared: Prepared, metric: str | None, learned: slice | None = None, parent: Lineage | None = None
) -> Lineage:
    """For a model that has `learned` these of the prepared rows, on top of those of any `parent`.

    By default they are the training rows and the validation rows, which chose and calibrated it.
    """
    encoder = prepared.encoder
    if encoder.catalogue:
        return Lineage(metric=metric)
    learned = learned or slice(prepared.facts.n_train + prepared.facts.n_valid)
    bare = tuple(FieldRows(field.stored("ids"), field.stored("signals")) for field in prepared.rows.fields)
    rows = replace(prepared.rows, fields=bare)[learned]
    earlier = {sketch.fields: sketch for sketch in map(Sketch.of_table, parent.sketches if parent else ())}
    sketches = []
    for fields in _sketched_fields(encoder):
        if can_extend(prepared):
            hashes = row_hashes(rows, fields, lambda field: prepared.keys(field)[learned])
        else:  # It has no keys of unseen values, and neither has its model.
            hashes = row_hashes(rows, fields, partial(_known_keys, encoder, rows))
        sketch = Sketch.of_rows(fields, hashes, rows, limit_for(hashes))
        sketches.append((sketch + earlier.pop(fields) if fields in earlier else sketch).thinned())
    return Lineage(
        metric=metric,
        span=_span_of(prepared, learned, parent.span if parent else None),
        n_rows=len(rows) if rows.impressions is None else rows.impressions.sum(dtype=float),
        rates=label_rates(rows, encoder.outputs.names),
        sketches=[sketch.table for sketch in (*sketches, *earlier.values())],
    )


def with_held_out(lineage: Lineage, prepared: Prepared) -> Lineage:
    """The lineage once the model has learned from all of its prepared rows."""
    whole = lineage_of(prepared, lineage.metric, slice(None))
    if prepared.earlier is None:
        return whole
    test = slice(prepared.facts.n_train + prepared.facts.n_valid, None)
    warm = lineage_of(prepared, lineage.metric, test, parent=lineage) if prepared.facts.n_test else lineage
    return warm.replace(n_rows=whole.n_rows, rates=whole.rates)


def known_lineage(plan: Plan) -> Lineage:
    """The model's record. If it has none, the tallies of its largest category are a coarse sketch."""
    encoder = plan.encoder
    if plan.lineage.n_rows or encoder.catalogue:
        return plan.lineage
    label = encoder.schema.label
    n_rows, others, clicks = encoder.fields[0].tallies[:, :3].sum(axis=0, dtype=float)
    rates = {"binary": clicks / (clicks + others), "amount": label.unit or 1}
    fields = sorted(_lasting_fields(encoder), key=lambda index: -len(encoder.fields[index].vocabulary))
    sketches = filter(None, (_sketch_of_tallies(encoder, index) for index in fields))
    return Lineage(
        metric=plan.lineage.metric,
        span=plan.lineage.span or counted_span(encoder),
        n_rows=n_rows,
        rates={label.name: rates[label.task]} if label.task in rates else {},
        sketches=[sketch.table for sketch in islice(sketches, 1)],
    )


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
    joined = list(encoder.side_columns)
    columns = {
        index: fitted.field.column
        for index, fitted in enumerate(encoder.fields)
        if fitted.field.column and not fitted.feature.is_history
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
    if not fitted.feature.is_category:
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
