"""Rows that never happened, drawn a column at a time from the keys and counts that a model holds."""

from collections.abc import Mapping

import numpy as np

from autoctr.features.encoder import Encoder, FieldEncoder
from autoctr.monitoring.shares import Shares, column_counters
from autoctr.rows import N_HALF_LIVES, Ragged
from autoctr.tasks.task import Array
from autoctr.values.keys import MISSING_KEY
from autoctr.values.parsing import Values

N_TYPICAL_ROWS = 16
_UNSEEN_KEY = ~np.uint64(0)
_WEEK = 7 * 86_400


class TypicalRows:
    """What an explanation sets a row against: rows that are typical at its time."""

    def __init__(self, encoder: Encoder, expected: Mapping[str, Shares], clock: str | None) -> None:
        self._values = typical_values(encoder, expected, N_TYPICAL_ROWS)
        self._clock = clock or ""
        self._latest = encoder.latest_outcome
        edges = (fitted.field.edges for fitted in encoder.fields if fitted.field.name == clock)
        self._end_of_training = max(next(edges, ()), default=np.nan)
        self._ages: dict[str, Array] = {}
        random = np.random.default_rng(1)
        for index, past in encoder.pasts.items():
            field = encoder.fields[index].field
            if field.column and field.is_short_lived and len(past):
                keys, weights, ages = past.recent()
                drawn = _evenly_drawn(
                    weights, past.read(keys)[:, 2 * N_HALF_LIVES - 1], N_TYPICAL_ROWS, random
                )
                self._values[field.column], self._ages[field.column] = keys[drawn], ages[drawn]

    def times(self, parsed: Mapping[str, Values], n_rows: int) -> Array:
        return np.asarray(parsed.get(self._clock, np.full(n_rows, np.nan)))

    def beside(self, parsed: Mapping[str, Values], n_rows: int) -> dict[str, Values]:
        """`N_TYPICAL_ROWS` rows for each of these."""
        places = np.tile(np.arange(N_TYPICAL_ROWS), n_rows)
        typical = {name: values[places] for name, values in self._values.items()}
        times = self.times(parsed, n_rows).repeat(N_TYPICAL_ROWS)
        for name, ages in self._ages.items():
            # As much of the traffic is new since the latest outcome as was new in so long a time before it.
            is_new = ages[places] < times - self._latest
            typical[name] = np.where(is_new, _UNSEEN_KEY, np.asarray(typical[name]))
        if self._clock in typical:
            earlier, end = np.asarray(typical[self._clock]), self._end_of_training
            typical[self._clock] = np.where(times > end, end + (earlier - end) % _WEEK, earlier)
        return typical


def typical_values(encoder: Encoder, expected: Mapping[str, Shares], n_rows: int) -> dict[str, Values]:
    """Each column's parsed values, as common as in training, and unseen as often as is `expected`."""
    random = np.random.default_rng(0)
    fitted = {name: counter.encoder for name, counter in column_counters(encoder).items()}
    for other in encoder.fields:  # A time may have kept only its hour.
        fitted.setdefault(other.field.column or "", other)
    drawn: dict[str, Values] = {}
    for column in encoder.columns:
        field = fitted[column.name]
        keys = field.vocabulary.keys_of(_evenly_drawn(field.tallies[:, 0], field.rates, n_rows, random))
        if column.holds_lists:
            drawn[column.name] = _lists(field, keys, random)
        elif column.role in ("number", "time"):
            edges = np.array([np.nan, *field.field.edges])
            drawn[column.name] = edges[np.minimum(keys, np.uint64(len(edges) - 1))]
        else:
            is_unseen = random.permutation(n_rows) + 0.5 < n_rows * expected[column.name].unseen
            drawn[column.name] = np.where(is_unseen, _UNSEEN_KEY, keys)
    return drawn


def _evenly_drawn(weights: Array, rates: Array, size: int, random: np.random.Generator) -> Array:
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
