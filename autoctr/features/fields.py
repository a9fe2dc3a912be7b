"""A field is one input of a model: a column, a part of a time, or a cross of other fields."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from autoctr.config import Config
from autoctr.features.categories import Vocabulary
from autoctr.features.counters import Counters
from autoctr.features.target_encoding import Outcomes, count_signal
from autoctr.rows import (
    COUNT,
    RANK_SPAN,
    SIGNALS,
    UNKNOWN_ID,
    VALUE,
    FieldCounts,
    FieldRows,
    Ragged,
    rate_signals,
)
from autoctr.schema import Column
from autoctr.tasks.task import Array
from autoctr.values.keys import MISSING_KEY, scramble

MAX_CROSS_VALUES = 2_000_000
"""A cross keeps this many of its most frequent combinations; the rest count as unseen."""

_MIN_ROWS_TO_KEEP = 5
_SPAN = 600
_HOUR = 3600
_DAY = 86_400


class Field(Config):
    name: str
    kind: Literal[
        "category", "number", "exact", "span", "hour", "weekday", "list", "history", "pair", "cross"
    ]
    """A `pair` is two categories together, as a cross is, but it has only a past and no ids."""
    column: str | None = None
    parts: tuple[int, ...] = ()
    """The fields that a cross or a pair combines, or the one whose values a history holds."""
    edges: tuple[float, ...] = ()
    """Where a number's buckets start."""
    ranks: tuple[float, ...] = ()
    """The centred rank of each edge among training rows; a number's size is read off between them."""
    is_short_lived: bool = False
    """Whether its values soon give way to new ones, as a news site's articles do."""

    def keys(self, values: Array | Ragged) -> Array:
        if isinstance(values, Ragged):
            if self.kind == "history":
                return (2 * np.log2(values.lengths + 1)).astype(np.uint64)
            # The list as a whole is a category too, whatever its order.
            return values.sums(scramble(values.values))
        match self.kind:
            case "number":
                buckets = np.searchsorted(self.edges[1:], values, side="right")
            case "exact":
                buckets = scramble((values + 0.0).view(np.uint64))
            case "span":
                buckets = np.abs(np.nan_to_num(values)) // _SPAN
            case "hour":
                buckets = np.nan_to_num(values) // _HOUR % 24
            case "weekday":
                buckets = np.nan_to_num(values) // _DAY % 7
            case _:
                return values
        keys = buckets.view(np.uint64) if buckets.dtype == np.int64 else buckets.astype(np.uint64, copy=False)
        keys += np.uint64(1)  # In place, since a column may fill much of the memory.
        keys[np.isnan(values)] = MISSING_KEY
        return keys


def fields_of(column: Column) -> list[Field]:
    name = column.name
    match column.role:
        case "time":
            return [
                Field(name=name, kind="number", column=name),
                Field(name=f"{name}.hour", kind="hour", column=name),
                Field(name=f"{name}.weekday", kind="weekday", column=name),
            ]
        case "category" | "number" | "list" | "history":
            return [Field(name=name, kind=column.role, column=name)]
        case "group":
            return [Field(name=name, kind="category", column=name)]
        case _:
            return []


def finer_fields_of(column: Column) -> list[Field]:
    """What buckets blur: a number's exact value, which may be a code, and a time's ten minutes."""
    kinds = {"number": ["exact"], "time": ["exact", "span"]}.get(column.role, [])
    return [Field(name=f"{column.name}.{kind}", kind=kind, column=column.name) for kind in kinds]


@dataclass(frozen=True)
class FieldEncoder:
    """A field with what training rows taught about it. The same one serves trials and predictions."""

    field: Field
    vocabulary: Vocabulary
    tallies: Array
    """For each id: its rows, and their weighted non-clicks and clicks of each target."""
    rates: Array
    """The rate signal of each id, from all training rows; zeros where it would mislead.

    With more targets than one, it has a column for each.
    """
    tokens: Vocabulary | None = None
    """A list's own values. A history has the vocabulary of the field that it holds."""
    vectors: Array | None = None
    past: Counters | None = None
    """The one part that changes after training: it can take in outcomes."""

    @classmethod
    def fit(
        cls,
        field: Field,
        values: Array | Ragged,
        outcomes: Outcomes,
        *,
        also: Sequence[Vocabulary] = (),
        tokens: Vocabulary | None = None,
        earlier: Self | None = None,
    ) -> tuple[Self, FieldRows]:
        """Learn from the rows that have outcomes, which come first, and encode all.

        The values of `also` get ids too. An `earlier` encoder's buckets, values and clicks are kept.
        """
        train = slice(len(outcomes))
        if earlier:
            field = earlier.field
            also = [*also, earlier.vocabulary]
        elif field.kind == "number" and not isinstance(values, Ragged):
            field = with_buckets(field, values[train])
        keys = field.keys(values)
        vocabulary = sum(also, start=Vocabulary.fit(keys[train], outcomes.rows.impressions))
        if field.kind == "cross":
            vocabulary = vocabulary.head(MAX_CROSS_VALUES)
        if field.kind == "list" and isinstance(values, Ragged):
            tokens = Vocabulary.fit(values[train].values)
            tokens = tokens + earlier.tokens if earlier and earlier.tokens else tokens
        encoder, rows = cls.tally(field, vocabulary, keys, outcomes, earlier)
        encoder = replace(encoder, tokens=tokens)
        return encoder, encoder._completed(rows, values)

    @classmethod
    def tally(
        cls,
        field: Field,
        vocabulary: Vocabulary,
        keys: Array,
        outcomes: Outcomes,
        earlier: Self | None = None,
    ) -> tuple[Self, FieldRows]:
        """Add the rows that have outcomes to any `earlier` tallies, and give every row its signals."""
        train = slice(len(outcomes))
        ids = vocabulary.lookup(keys)
        targets = outcomes.targets
        tallies = np.zeros((len(vocabulary) + 1, 1 + 2 * len(targets)))
        if earlier:
            tallies[vocabulary.lookup(earlier.vocabulary.keys)] = earlier.tallies[1:]
        tallies[:, 0] += np.bincount(ids[train], outcomes.rows.impressions, len(tallies))
        tallies[UNKNOWN_ID, 0] = 0
        found = [target.rates(ids, tallies[:, 1 + 2 * n : 3 + 2 * n]) for n, target in enumerate(targets)]
        for n, (by_id, by_row) in enumerate(found):
            # The earlier model has not learned to read rates that it never had.
            if earlier and not earlier.rates.reshape(len(earlier.rates), -1)[:, n].any():
                by_id[:] = by_row[:] = 0
        rates = found[0][0] if len(targets) == 1 else np.column_stack([by_id for by_id, _ in found])
        encoder = cls(field, vocabulary, tallies.astype(np.float32), rates.astype(np.float16))
        signals = encoder.signals_by_id.take(ids, axis=0)
        for signal, (_, by_row) in zip(rate_signals(signals.shape[1]), found, strict=True):
            signals[train, signal] = by_row
        # A training row does not count itself, so that a lone value looks as an unseen one will.
        if outcomes.own_impressions is None:
            signals[train, COUNT] = count_signal(tallies[:, 0] - 1).astype(np.float16)[ids[train]]
        else:
            signals[train, COUNT] = count_signal(tallies[ids[train], 0] - outcomes.own_impressions)
        return encoder, FieldRows(ids, signals)

    @classmethod
    def of_pair(cls, field: Field, like: Self) -> Self:
        no_values = Vocabulary(np.zeros(0, np.uint64), np.zeros(0, np.int64))
        return cls(field, no_values, np.zeros_like(like.tallies[:1]), np.zeros_like(like.rates[:1]))

    def encode(self, values: Array | Ragged) -> FieldRows:
        ids = self.vocabulary.lookup(self.field.keys(values))
        return self._completed(FieldRows(ids, self.signals_by_id.take(ids, axis=0)), values)

    @property
    def counts(self) -> FieldCounts:
        field = self.field
        return FieldCounts(
            name=field.name,
            ids=self.vocabulary.counts,
            tokens=self.tokens.counts if self.tokens is not None and field.kind == "list" else None,
            is_number=field.kind == "number",
            history_of=field.parts[0] if field.kind == "history" else None,
            vector_width=0 if self.vectors is None else self.vectors.shape[1],
            has_past=self.past is not None,
            is_short_lived=field.is_short_lived,
        )

    @property
    def arrays(self) -> dict[str, Array]:
        """All that must be stored, but for side vectors and the past."""
        arrays = {"tallies": self.tallies, "rates": self.rates}
        arrays |= {"values.keys": self.vocabulary.keys, "values.counts": self.vocabulary.counts}
        if self.tokens is not None and self.field.kind == "list":
            arrays |= {"tokens.keys": self.tokens.keys, "tokens.counts": self.tokens.counts}
        return arrays

    @cached_property
    def signals_by_id(self) -> Array:
        rates = self.rates.reshape(len(self.rates), -1)
        signals = np.zeros((len(rates), len(SIGNALS) - 1 + rates.shape[1]), np.float16)
        signals[:, rate_signals(signals.shape[1])] = rates
        signals[:, COUNT] = count_signal(self.tallies[:, 0])
        return signals

    def _completed(self, rows: FieldRows, values: Array | Ragged) -> FieldRows:
        """Add what does not follow from the id: a list's own values, or a number's size."""
        if isinstance(values, Ragged):
            assert self.tokens is not None
            return FieldRows(
                rows.ids, rows.signals, Ragged(values.offsets, self.tokens.lookup(values.values))
            )
        if self.field.edges:
            rows.signals[:, VALUE] = np.interp(values, self.field.edges, self.field.ranks)
            rows.signals[np.isnan(values), VALUE] = 0
        return FieldRows(rows.ids, rows.signals, vectors=self.vectors)


def with_buckets(field: Field, values: Array) -> Field:
    """Buckets of about equal shares of the rows: some 20 for 10,000 rows, and at most 128."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if not len(distinct):
        return field
    n_rows = counts.sum()
    n_buckets = int(np.clip(n_rows ** (1 / 3), 4, 128))
    # A value that fills a bucket, as 0 often does, has it to itself and takes no buckets from the others.
    is_common = counts >= n_rows / n_buckets
    filled = np.cumsum(np.minimum(counts, n_rows / n_buckets))
    is_edge = is_common | np.roll(is_common, 1)
    is_edge[np.searchsorted(filled, np.linspace(0, filled[-1], n_buckets + 1))] = True
    ranks = RANK_SPAN * ((np.cumsum(counts) - counts / 2) / n_rows - 0.5)
    edges = _blurred(distinct[is_edge], counts[is_edge] < _MIN_ROWS_TO_KEEP)
    return field.replace(edges=tuple(edges.tolist()), ranks=tuple(ranks[is_edge].tolist()))


def _blurred(edges: Array, is_rare: Array) -> Array:
    """Edges are exported, so one that only a few rows have is lowered by up to a tenth of a bucket."""
    if len(edges) < 2:
        return edges
    widths = np.diff(edges)
    steps = 10 ** np.floor(np.log10(np.append(widths[0], widths)) - 1)
    return np.where(is_rare, np.minimum(np.floor(edges / steps) * steps, edges), edges)
