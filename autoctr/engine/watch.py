"""Counts the unseen and missing values among a graph's inputs, so that drift is seen without an encoder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from autoctr.engine.cells import Array, Reader
from autoctr.engine.drift import (
    MIN_ROWS,
    N_EXAMINED_CELLS,
    NEWER_TABLE,
    SMALL_RISE,
    Evidence,
    Expected,
    Unseen,
    describe_drift,
)
from autoctr.engine.requests import Request
from autoctr.engine.rewritings import likeliest_rewriting, variants_of
from autoctr.errors import Unsure

_SALT = 0x9E3779B97F4A7C15


@dataclass(frozen=True)
class Watched:
    """A column that is an input."""

    input: str
    holds: str
    expected: Expected
    is_hashed: bool
    """Its keys are folded in the graph, and so none counts as unseen."""


@dataclass(frozen=True)
class WatchedTable:
    """A side table, whose arrays are named by its place."""

    input: str | None
    """None if it is joined by several columns, or by another table's."""
    columns: Mapping[str, Expected]
    unmatched: str
    """What is said after the share of rows that have no match in it."""


class Watch:
    """Of `arrays`, `known` has all columns' vocabularies in one order, each with its `salt` added.

    A table has its `keys`, each line's `kind`, and for each kind the `counts` of one row in each column.
    """

    def __init__(
        self, columns: Mapping[str, Watched], tables: Sequence[WatchedTable], arrays: Mapping[str, Array]
    ) -> None:
        self.columns = columns
        self.tables = tables
        self.arrays = arrays
        self._salts = {name: salt(place) for place, name in enumerate(columns)}
        self._keyed = [name for name, one in columns.items() if one.holds == "key" and not one.is_hashed]
        self._keyed_inputs = [columns[name].input for name in self._keyed]
        self._keyed_salts = np.array([self._salts[name] for name in self._keyed], np.int64)[:, None]
        self._others = [name for name in columns if name not in self._keyed]
        self._knows_missing = (~self._is_unknown(self._keyed_salts[:, 0])).tolist()

    def messages(self, request: Request, readers: Mapping[str, Reader]) -> list[str]:
        """One for each input that has drifted. It is `Unsure` if it needs cells that the request lacks."""
        evidence = _Inputs(self, request, readers)
        found = (
            describe_drift(name, counts, self.columns[name].expected, evidence)
            for name, counts in self._counts(request).items()
        )
        return list(filter(None, found))

    def table_messages(self, request: Request) -> list[str]:
        """The same for the side tables' columns, whose cells it does not have."""
        messages = []
        for place, table in enumerate(self.tables if request.n_rows >= MIN_ROWS else ()):
            if table.input is None:
                raise Unsure("a side table that has no key of its own")
            keys, kinds, counts = (self.arrays[f"{place}.{part}"] for part in ("keys", "kinds", "counts"))
            asked = request.inputs[table.input]
            lines = keys.searchsorted(asked) % len(keys)
            is_matched = keys[lines] == asked
            by_row = kinds[np.where(is_matched, lines + 1, 0)]
            present, n_each = np.unique(by_row, return_counts=True)
            totals = (n_each @ counts[present].reshape(len(present), -1)).reshape(-1, 3).tolist()
            problems = []
            for index, (name, expected) in enumerate(table.columns.items()):
                if totals[index][0] or totals[index][2]:
                    evidence = _Lines(self, request, asked, by_row, counts[:, index, 2])
                    if problem := describe_drift(name, (request.n_rows, *totals[index]), expected, evidence):
                        problems.append(problem)
            if problems and (share := 1 - is_matched.mean()) >= SMALL_RISE:
                problems = [f"{share:.1%} {table.unmatched} {NEWER_TABLE}"]
            messages += problems
        return messages

    def is_unseen(self, name: str, keys: Array) -> Array:
        return self._is_unknown(keys + self._salts[name])

    def is_one_request(self, request: Request) -> bool:
        for name in self._keyed:
            keys = request.inputs[self.columns[name].input]
            if self.columns[name].expected.n_known > 2 and keys[0] and (keys == keys[0]).all():
                return True
        return False

    def _is_unknown(self, salted: Array) -> Array:
        known = self.arrays["known"]
        return known.take(known.searchsorted(salted), mode="clip") != salted

    def _counts(self, request: Request) -> dict[str, tuple[int, int, int, int]]:
        """Of the columns that have unseen or missing values."""
        n_rows, inputs, counts = request.n_rows, request.inputs, {}
        if self._keyed:
            keys = np.concatenate([inputs[name] for name in self._keyed_inputs]).reshape(-1, n_rows)
            unseen = self._is_unknown(keys + self._keyed_salts).sum(axis=1).tolist()
            missing = (keys == 0).sum(axis=1).tolist()
            for place, (n_unseen, n_missing) in enumerate(zip(unseen, missing, strict=True)):
                if n_unseen or n_missing:
                    n_missing *= self._knows_missing[place]
                    counts[self._keyed[place]] = (n_rows, n_missing, n_rows - n_missing, n_unseen)
        for name in self._others:
            column = self.columns[name]
            values = inputs[column.input]
            if column.holds == "keys":
                held = values[values != 0]
                n_unseen = 0 if column.is_hashed else int(self.is_unseen(name, held).sum())
                counts[name] = (n_rows, int((values[:, 0] == 0).sum()), len(held), n_unseen)
            elif n_rows >= MIN_ROWS:
                is_missing = values == 0 if column.holds == "key" else ~np.isfinite(values)
                counts[name] = (n_rows, int(np.count_nonzero(is_missing)), 0, 0)
        return counts


class _Inputs(Evidence):
    def __init__(self, watch: Watch, request: Request, readers: Mapping[str, Reader]) -> None:
        self._watch = watch
        self._request = request
        self._readers = readers

    def unseen(self, name: str) -> Unseen:
        source = self._watch.columns[name].input
        keys, cells = self._request.inputs[source], self._request.cells.get(name)
        if cells is None:
            raise Unsure("unseen values")
        is_unseen = self._watch.is_unseen(name, keys)
        rows = np.flatnonzero((is_unseen & (keys != 0)).reshape(len(keys), -1).any(axis=1))
        share_missing = 1 - len(rows) / np.count_nonzero(is_unseen) if keys.ndim == 1 else 0
        examined = (cells[row] for row in rows[:: 1 + len(rows) // N_EXAMINED_CELLS].tolist())
        texts = [_as_text(item) for cell in examined for item in _items_of(cell) if item is not None]
        distinct, read = set(texts), partial(self._keys_of, self._readers[source])
        # Mostly they are just new, which one look-up shows.
        if keys.ndim == 1 and self._watch.is_unseen(name, read(variants_of(distinct))).all():
            return Unseen(share_missing, len(distinct))
        cause = likeliest_rewriting(texts, lambda some: int(self._watch.is_unseen(name, read(some)).sum()))
        return Unseen(share_missing, len(distinct), cause)

    def is_one_request(self, name: str) -> bool:
        return self._watch.is_one_request(self._request)

    @staticmethod
    def _keys_of(reader: Reader, texts: Sequence[str]) -> Array:
        keys: list[int] = []
        for text in texts:
            try:
                keys += _items_of(reader[text])
            except Unsure:
                keys.append(-1)  # As good as any other key that the model does not know.
        return np.array(list(filter(None, keys)), np.int64)


@dataclass
class _Lines(Evidence):
    _watch: Watch
    _request: Request
    _keys: Array
    _kinds: Array
    _n_unseen_by_kind: Array

    def unseen(self, name: str) -> Unseen:
        return Unseen(0, len(np.unique(self._keys[self._n_unseen_by_kind[self._kinds] > 0])))

    def is_one_request(self, name: str) -> bool:
        return self._watch.is_one_request(self._request)


def salt(place: int) -> np.int64:
    return np.uint64(_SALT * (place + 1) % 2**64).view(np.int64)


def _items_of(cell: Any) -> Any:
    return cell if isinstance(cell, list | tuple | np.ndarray) else [cell]


def _as_text(cell: Any) -> str:
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)
