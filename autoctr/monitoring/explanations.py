"""What each column adds to a row's logit: its Shapley value, against typical rows that never happened."""

from collections.abc import Iterator, Mapping

import numpy as np

from autoctr.errors import InputError
from autoctr.features.encoder import FieldEncoder
from autoctr.monitoring.stability import column_counters, expected_of
from autoctr.rows import N_HALF_LIVES, Ragged
from autoctr.runtime.plan import ScoringPlan
from autoctr.tasks.task import Array
from autoctr.values.keys import MISSING_KEY
from autoctr.values.parsing import Values, parse_table
from autoctr.values.table import Table

BASE = "(base)"
MAX_COLUMNS = 500
_SCORED_ROWS = 1 << 15
N_TYPICAL_ROWS = 16
_UNSEEN_KEY = ~np.uint64(0)
_WEEK = 7 * 86_400


class Explainer:
    """Turns a typical row into the row to explain, one column at a time, and credits each with its step.

    Each order is also taken backwards, which shares out what two columns do together exactly.
    """

    def __init__(self, plan: ScoringPlan) -> None:
        if plan.outputs.widths[0] > 1:
            raise InputError(
                "only a binary label or an amount can be explained, and the first label is a class"
            )
        encoder = plan.encoder
        n_columns = len(encoder.columns)
        if n_columns > MAX_COLUMNS:
            raise InputError(
                f"the model has {n_columns:,} columns, and the limit for explaining is {MAX_COLUMNS}"
            )
        self.names = [BASE, *(column.name for column in encoder.columns)]
        self._encoder = encoder
        self._plan = plan
        self._typical = _TypicalRows(plan)
        self._starts = np.tile(np.arange(N_TYPICAL_ROWS), 2)
        forwards = np.random.default_rng(0).random((N_TYPICAL_ROWS, n_columns)).argsort(axis=1)
        self._steps = np.concatenate([forwards, n_columns - 1 - forwards])
        """[paths, columns]: the step at which each column takes the row's own value."""

    def batches(self, table: Table) -> Iterator[Array]:
        """For each of the table's batches, [rows, names]. A row's parts sum to its logit."""
        n_at_once = max(1, _SCORED_ROWS // self._steps.size)
        for parsed in parse_table(self._encoder.joined(table), self._encoder.schema, self._encoder.columns):
            starts = range(0, len(parsed[self.names[1]]), n_at_once)
            chunks = (
                {name: cells[start : start + n_at_once] for name, cells in parsed.items()} for start in starts
            )
            yield np.concatenate(list(map(self._parts, chunks)))

    def _parts(self, parsed: Mapping[str, Values]) -> Array:
        n_rows = len(parsed[self.names[1]])
        n_paths, n_columns = self._steps.shape
        explained = np.arange(n_rows)[:, None, None]
        typical_rows = n_rows + explained * N_TYPICAL_ROWS + self._starts[:, None]
        typical = self._typical.beside(parsed, n_rows)
        mixed = {}
        for name, steps in zip(self.names[1:], self._steps.T, strict=True):
            is_turned = steps[:, None] < np.arange(n_columns + 1)
            mixed[name] = _joined(parsed[name], typical[name])[
                np.where(is_turned, explained, typical_rows).ravel()
            ]
        n_mixed = n_rows * n_paths * (n_columns + 1)
        past = self._past(mixed, self._typical.times(parsed, n_rows).repeat(n_mixed // n_rows))
        all_logits = self._plan.corrected_logits(self._plan.encode_values(mixed, n_mixed, past))
        logits = self._plan.outputs.served(all_logits)[0].reshape(n_rows, n_paths, n_columns + 1)
        by_column = np.take_along_axis(np.diff(logits), self._steps[None], axis=2)
        return np.concatenate([logits[:, :, :1], by_column], axis=2).mean(axis=1)

    def _past(self, mixed: Mapping[str, Values], times: Array) -> dict[int, Array]:
        """As of the explained rows' times, since a gap in the feed is no column's doing."""
        encoder = self._encoder
        gaps = encoder.timeline.gaps(times, encoder.latest_outcome) if encoder.timeline else 0
        pairs = encoder.counters.items()
        return {index: counters.apply(encoder.keys(index, mixed), gaps) for index, counters in pairs}


def _joined(first: Values, second: Values) -> Values:
    if isinstance(first, Ragged) and isinstance(second, Ragged):
        return Ragged.from_lengths(
            np.append(first.lengths, second.lengths), np.append(first.values, second.values)
        )
    return np.append(np.asarray(first), np.asarray(second))


class _TypicalRows:
    """What an explanation sets a row against: rows that are typical at its time."""

    def __init__(self, plan: ScoringPlan) -> None:
        encoder = plan.encoder
        self._values = typical_values(plan, N_TYPICAL_ROWS)
        self._clock = plan.lineage.span.column.name if plan.lineage.span else ""
        self._latest = encoder.latest_outcome
        edges = (fitted.field.edges for fitted in encoder.fields if fitted.field.name == self._clock)
        self._end_of_training = max(next(edges, ()), default=np.nan)
        self._ages: dict[str, Array] = {}
        random = np.random.default_rng(1)
        for index, counters in encoder.counters.items():
            field = encoder.fields[index].field
            if field.column and field.is_short_lived and len(counters):
                keys, weights, ages = counters.recent()
                drawn = _evenly_drawn(
                    weights, counters.apply(keys)[:, 2 * N_HALF_LIVES - 1], N_TYPICAL_ROWS, random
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


def typical_values(plan: ScoringPlan, n_rows: int) -> dict[str, Values]:
    """Each column's parsed values, as common as in training, and unseen as often as is expected."""
    encoder, expected = plan.encoder, expected_of(plan)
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
            drawn[column.name] = _numbers(field, keys)
        else:
            is_unseen = random.permutation(n_rows) + 0.5 < n_rows * expected[column.name].unseen
            drawn[column.name] = np.where(is_unseen, _UNSEEN_KEY, keys)
    for field in (field for field in encoder.fields if field.field.is_built):
        keys = field.vocabulary.keys_of(_evenly_drawn(field.tallies[:, 0], field.rates, n_rows, random))
        drawn[field.field.name] = _numbers(field, keys) if field.feature.is_number else keys
    return drawn


def _numbers(field: FieldEncoder, keys: Array) -> Array:
    edges = np.array([np.nan, *field.field.edges])
    return edges[np.minimum(keys, np.uint64(len(edges) - 1))]


def _evenly_drawn(weights: Array, rates: Array, size: int, random: np.random.Generator) -> Array:
    """Places, by their weights. They are spread over the click rates, so that even a few are typical."""
    order = np.argsort(rates.reshape(len(rates), -1)[:, 0].astype(np.float32), kind="stable")
    ends = np.cumsum(weights[order], dtype=float)
    return order[np.searchsorted(ends, ends[-1] * (random.permutation(size) + 0.5) / size)]


def _lists(field: FieldEncoder, keys: Array, random: np.random.Generator) -> Ragged:
    tokens = field.tokens
    assert tokens is not None
    if field.feature.is_history:  # Its key is its length, on a scale of logarithms.
        lengths = np.ceil(2 ** (keys / 2) - 1)
    else:
        n_filled = field.vocabulary.counts[field.vocabulary.keys != MISSING_KEY].sum()
        lengths = (keys != MISSING_KEY) * (tokens.counts.sum() / max(1, n_filled) + random.random(len(keys)))
    lengths = lengths.astype(np.int64)
    if not lengths.any():
        return Ragged.from_lengths(lengths, tokens.keys[:0])
    shares = tokens.counts / tokens.counts.sum()
    return Ragged.from_lengths(lengths, random.choice(tokens.keys, lengths.sum(), p=shares))
