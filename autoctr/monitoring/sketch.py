"""A sketch of the rows that a model has learned from, and how much of other rows it shares."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from autoctr.rows import VALUE, Rows
from autoctr.tasks.task import Array
from autoctr.values.keys import scramble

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
        for part in (keys_of(field), rows.fields[field].signals[:, VALUE].view(np.uint16)):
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

    def save(self, path: Path) -> None:
        header = {"sketch": json.dumps({"fields": self.fields, "limit": self.limit})}
        table = pa.table(self._columns, names=["hash", "count", "clicks"], metadata=header)
        deltas = {"hash": "DELTA_BINARY_PACKED"}
        pyarrow.parquet.write_table(
            table, path, use_dictionary=False, column_encoding=deltas, compression="zstd"
        )

    @classmethod
    def load(cls, path: Path) -> Self:
        table = pyarrow.parquet.read_table(path)
        header = json.loads(table.schema.metadata[b"sketch"])
        return cls(tuple(header["fields"]), header["limit"], *(cells.to_numpy() for cells in table.columns))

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
