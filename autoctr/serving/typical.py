"""Rows that never happened, drawn a column at a time from the keys and counts that a model holds."""

from collections.abc import Mapping

import numpy as np

from autoctr.data.arrays import Array, Ragged
from autoctr.data.encoding.encoder import Encoder
from autoctr.data.encoding.fields import FieldEncoder
from autoctr.data.readers.parsing import Values
from autoctr.data.values.keys import MISSING_KEY
from autoctr.serving.shares import Shares, column_counters

UNSEEN_KEY = ~np.uint64(0)


def typical_values(encoder: Encoder, expected: Mapping[str, Shares], n_rows: int) -> dict[str, Values]:
    """Each column's parsed values, as common as in training, and unseen as often as is `expected`."""
    random = np.random.default_rng(0)
    fitted = {name: counter.encoder for name, counter in column_counters(encoder).items()}
    for other in encoder.fields:  # A time may have kept only its hour.
        fitted.setdefault(other.field.column or "", other)
    drawn: dict[str, Values] = {}
    for column in encoder.columns:
        field = fitted[column.name]
        keys = field.vocabulary.keys_of(evenly_drawn(field.tallies[:, 0], field.rates, n_rows, random))
        if column.holds_lists:
            drawn[column.name] = _lists(field, keys, random)
        elif column.role in ("number", "time"):
            edges = np.array([np.nan, *field.field.edges])
            drawn[column.name] = edges[np.minimum(keys, np.uint64(len(edges) - 1))]
        else:
            is_unseen = random.permutation(n_rows) + 0.5 < n_rows * expected[column.name].unseen
            drawn[column.name] = np.where(is_unseen, UNSEEN_KEY, keys)
    return drawn


def evenly_drawn(weights: Array, rates: Array, size: int, random: np.random.Generator) -> Array:
    """Places, by their weights. They are spread over the click rates, so that even a few are typical."""
    order = np.argsort(rates.reshape(len(rates), -1)[:, 0].astype(np.float32), kind="stable")
    ends = np.cumsum(weights[order], dtype=float)
    return order[np.searchsorted(ends, ends[-1] * (random.permutation(size) + 0.5) / size)]


def _lists(field: FieldEncoder, keys: Array, random: np.random.Generator) -> Ragged:
    tokens = field.tokens
    assert tokens is not None
    if field.field.kind == "history":  # Its key is its length, on a scale of logarithms.
        lengths = np.ceil(2 ** (keys / 2) - 1)
    else:
        n_filled = field.vocabulary.counts[field.vocabulary.keys != MISSING_KEY].sum()
        lengths = (keys != MISSING_KEY) * (tokens.counts.sum() / max(1, n_filled) + random.random(len(keys)))
    lengths = lengths.astype(np.int64)
    if not lengths.any():
        return Ragged.from_lengths(lengths, tokens.keys[:0])
    shares = tokens.counts / tokens.counts.sum()
    return Ragged.from_lengths(lengths, random.choice(tokens.keys, lengths.sum(), p=shares))
