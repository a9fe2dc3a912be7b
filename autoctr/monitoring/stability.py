"""How far each column is from what training saw: its unseen and missing shares, and its PSI."""

from collections.abc import Callable, Mapping

import numpy as np

from autoctr.dataset.facts import ColumnDrift
from autoctr.features.encoder import Encoder
from autoctr.monitoring.shares import ColumnCounter, Counts, column_counters
from autoctr.rows import UNKNOWN_ID, Rows
from autoctr.tasks.task import Array
from autoctr.values.keys import MISSING_KEY

_N_SHARE_BINS = 20
_UNSEEN, _RARE, _MISSING = range(_N_SHARE_BINS, _N_SHARE_BINS + 3)
_N_BINS = _N_SHARE_BINS + 3
_MIN_COUNT = 20
"""Training's count of a rarer value says little about how often it will come again."""
_MIN_SHARE = 1e-4


class Stability:
    """Is given rows batch by batch, and then sets each column beside the training rows'."""

    def __init__(self, encoder: Encoder) -> None:
        self._schema = encoder.schema
        self._columns = {name: _Histogram(counter) for name, counter in column_counters(encoder).items()}

    def add(self, rows: Rows, keys_of: Callable[[int], Array]) -> None:
        """`keys_of` gives a field's keys. They tell a missing value from a new one if training had none."""
        for histogram in self._columns.values():
            histogram.add(rows, keys_of)

    def columns(self, importances: Mapping[str, float]) -> list[ColumnDrift]:
        """The column whose change matters most comes first."""
        total = sum(max(0, rise) for rise in importances.values())
        found = []
        for name, histogram in self._columns.items():
            trained = histogram.counter.shares_in_training()
            has_values = histogram.counter.encoder.field.kind != "number"
            found.append(
                ColumnDrift(
                    column=name,
                    unseen=histogram.counts.shares.unseen if has_values else None,
                    unseen_in_training=trained.unseen if has_values else None,
                    missing=histogram.counts.shares.missing,
                    missing_in_training=trained.missing,
                    # A time moves on by its nature.
                    psi=None if self._schema.named(name).role == "time" else histogram.psi,
                    importance=max(0, importances.get(name, 0)) / total if total else None,
                )
            )
        return sorted(found, key=lambda own: (-(own.weighted or 0), -(own.psi or 0)))


class _Histogram:
    def __init__(self, counter: ColumnCounter) -> None:
        self.counter = counter
        self.counts = Counts()
        self._found = np.zeros(_N_BINS)
        self._is_list = counter.encoder.field.kind == "list"
        self._bins, self._expected = self._training_bins()

    def add(self, rows: Rows, keys_of: Callable[[int], Array]) -> None:
        counter = self.counter
        own = rows.fields[counter.index]
        counts = counter.count(own)
        ids = own.tokens.values if own.tokens is not None and self._is_list else own.ids
        self._found += np.bincount(self._bins[ids], minlength=_N_BINS)
        if counts.n_unseen and own.tokens is None and counter.missing_id == UNKNOWN_ID:
            n_missing = int(np.count_nonzero(keys_of(counter.index) == MISSING_KEY))
            counts += Counts(n_missing=n_missing, n_values=-n_missing, n_unseen=-n_missing)
        self.counts += counts

    @property
    def psi(self) -> float:
        """The population stability index. One row's worth of training's shares keeps an empty bin finite."""
        expected = np.maximum(self._expected, _MIN_SHARE)
        found = np.maximum((self._found + self._expected) / (self._found.sum() + 1), _MIN_SHARE)
        return float((found - expected) @ np.log(found / expected))

    def _training_bins(self) -> tuple[Array, Array]:
        """Each id's bin, and each bin's share. Numbers go by size, and other values by falling count."""
        encoder = self.counter.encoder
        values = encoder.tokens if encoder.tokens is not None and self._is_list else encoder.vocabulary
        counts = values.counts if self._is_list else encoder.tallies[1:, 0].astype(np.float64)
        shares = counts / max(1, counts.sum())
        is_ordered = encoder.field.kind in ("number", "history")
        order = np.argsort(values.keys if is_ordered else -counts, kind="stable")
        bins = np.empty(len(values), np.intp)
        bins[order] = np.minimum(
            _N_SHARE_BINS * (np.cumsum(shares[order]) - shares[order]), _N_SHARE_BINS - 1
        )
        bins[values.keys == MISSING_KEY] = _MISSING
        if not is_ordered:
            bins[counts < _MIN_COUNT] = _RARE
        bins[counts == 0] = _UNSEEN
        expected = np.bincount(bins, shares, _N_BINS)
        if not is_ordered:  # New values take the place of those that training saw once (Good).
            expected[_UNSEEN] = shares[counts == 1].sum()
            expected[_RARE] -= expected[_UNSEEN]
        return np.append(_UNSEEN, bins), expected
