"""What each column adds to a row's logit: its Shapley value, from a fixed sample of orders."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from autoctr.errors import InputError
from autoctr.features.encoder import Encoder
from autoctr.monitoring.typical import N_TYPICAL_ROWS, TypicalRows
from autoctr.rows import Ragged, Rows
from autoctr.tasks.task import Array
from autoctr.values.parsing import Values, parse_table
from autoctr.values.table import Table

BASE = "(base)"
MAX_COLUMNS = 500
_SCORED_ROWS = 1 << 15


class Explainer:
    """Turns a typical row into the row to explain, one column at a time, and credits each with its step.

    Each order is also taken backwards, which shares out what two columns do together exactly.
    """

    def __init__(self, encoder: Encoder, logits_of: Callable[[Rows], Array], typical: TypicalRows) -> None:
        n_columns = len(encoder.columns)
        if n_columns > MAX_COLUMNS:
            raise InputError(
                f"the model has {n_columns:,} columns, and the limit for explaining is {MAX_COLUMNS}"
            )
        self.names = [BASE, *(column.name for column in encoder.columns)]
        self._encoder = encoder
        self._logits_of = logits_of
        self._typical = typical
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
        rows = Rows(self._encoder.encode_fields(mixed, n_mixed, past), np.zeros(n_mixed, np.uint8))
        logits = self._logits_of(rows).reshape(n_rows, n_paths, n_columns + 1)
        by_column = np.take_along_axis(np.diff(logits), self._steps[None], axis=2)
        return np.concatenate([logits[:, :, :1], by_column], axis=2).mean(axis=1)

    def _past(self, mixed: Mapping[str, Values], times: Array) -> dict[int, Array]:
        """As of the explained rows' times, since a gap in the feed is no column's doing."""
        encoder = self._encoder
        gaps = encoder.timeline.gaps(times, encoder.latest_outcome) if encoder.timeline else 0
        return {index: past.read(encoder.keys(index, mixed), gaps) for index, past in encoder.pasts.items()}


def _joined(first: Values, second: Values) -> Values:
    if isinstance(first, Ragged) and isinstance(second, Ragged):
        return Ragged.from_lengths(
            np.append(first.lengths, second.lengths), np.append(first.values, second.values)
        )
    return np.append(np.asarray(first), np.asarray(second))
