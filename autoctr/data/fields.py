"""A field is one input of a model: a column, a part of a time, or a cross of other fields."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np

from autoctr.config import Config
from autoctr.data.arrays import COUNT, RATE, SIGNALS, VALUE, Array, FieldCounts, FieldRows, Ragged
from autoctr.data.keys import MISSING_KEY, scramble
from autoctr.data.rates import Outcomes, count_signal
from autoctr.data.schema import Column
from autoctr.data.vocabulary import Vocabulary

MAX_CROSS_VALUES = 2_000_000
"""A cross keeps this many of its most frequent combinations; the rest count as unseen."""

_HOUR, _DAY = 3600, 86_400


class Field(Config):
    name: str
    kind: Literal["category", "number", "hour", "weekday", "list", "cross"]
    column: str | None = None
    parts: tuple[int, ...] = ()
    """The fields that a cross combines."""
    edges: tuple[float, ...] = ()
    """Where a number's buckets start."""
    ranks: tuple[float, ...] = ()
    """The centred rank of each edge among training rows; a number's size is read off between them."""

    def keys(self, values: Array | Ragged) -> Array:
        if isinstance(values, Ragged):
            # The list as a whole is a category too, whatever its order.
            return values.sums(scramble(values.values))
        match self.kind:
            case "number":
                buckets = np.searchsorted(self.edges[1:], values, side="right")
            case "hour":
                buckets = np.nan_to_num(values) // _HOUR % 24
            case "weekday":
                buckets = np.nan_to_num(values) // _DAY % 7
            case _:
                return values
        return np.where(np.isnan(values), MISSING_KEY, (buckets + 1).astype(np.uint64))


def fields_of(column: Column) -> list[Field]:
    name = column.name
    match column.role:
        case "time":
            return [
                Field(name=name, kind="number", column=name),
                Field(name=f"{name}.hour", kind="hour", column=name),
                Field(name=f"{name}.weekday", kind="weekday", column=name),
            ]
        case "category" | "number" | "list":
            return [Field(name=name, kind=column.role, column=name)]
        case "group":
            return [Field(name=name, kind="category", column=name)]
        case _:
            return []


@dataclass(frozen=True)
class FieldEncoder:
    """A field with what training rows taught about it. The same one serves trials and predictions."""

    field: Field
    vocabulary: Vocabulary
    rates: Array
    """The rate signal of each id, from all training rows; zeros where it would mislead."""
    tokens: Vocabulary | None = None

    @classmethod
    def fit(cls, field: Field, values: Array | Ragged, outcomes: Outcomes) -> tuple[Self, FieldRows]:
        """Learn from the rows that have outcomes, which come first, and encode all."""
        train = slice(len(outcomes.labels))
        if field.kind == "number" and not isinstance(values, Ragged):
            field = _with_buckets(field, values[train])
        keys = field.keys(values)
        vocabulary = Vocabulary.fit(keys[train], MAX_CROSS_VALUES if field.kind == "cross" else None)
        tokens = Vocabulary.fit(values[train].values) if isinstance(values, Ragged) else None
        ids = vocabulary.lookup(keys)
        train_ids = ids[train]

        rates, train_rates = outcomes.rates(train_ids)
        encoder = cls(field, vocabulary, rates.astype(np.float16), tokens)
        rows = encoder._rows(ids, values)
        rows.signals[train, RATE] = train_rates
        # A training row does not count itself, so that a lone value looks as an unseen one will.
        rows.signals[train, COUNT] = count_signal(encoder._counts_by_id - 1).astype(np.float16)[train_ids]
        return encoder, rows

    def encode(self, values: Array | Ragged) -> FieldRows:
        return self._rows(self.vocabulary.lookup(self.field.keys(values)), values)

    @property
    def counts(self) -> FieldCounts:
        tokens = None if self.tokens is None else self.tokens.counts
        return FieldCounts(self.field.name, self.vocabulary.counts, tokens)

    def _rows(self, ids: Array, values: Array | Ragged) -> FieldRows:
        signals = self._signals_by_id.take(ids, axis=0)
        if isinstance(values, Ragged):
            assert self.tokens is not None
            return FieldRows(ids, signals, Ragged(values.offsets, self.tokens.lookup(values.values)))
        if self.field.edges:
            signals[:, VALUE] = np.where(
                np.isnan(values), 0, np.interp(values, self.field.edges, self.field.ranks)
            )
        return FieldRows(ids, signals)

    @property
    def _counts_by_id(self) -> Array:
        return np.concatenate([[0], self.vocabulary.counts])

    @cached_property
    def _signals_by_id(self) -> Array:
        signals = np.zeros((len(self.rates), len(SIGNALS)), np.float16)
        signals[:, RATE], signals[:, COUNT] = self.rates, count_signal(self._counts_by_id)
        return signals


def _with_buckets(field: Field, values: Array) -> Field:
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
    ranks = 3 * ((np.cumsum(counts) - counts / 2) / n_rows - 0.5)
    return field.replace(edges=tuple(distinct[is_edge].tolist()), ranks=tuple(ranks[is_edge].tolist()))
