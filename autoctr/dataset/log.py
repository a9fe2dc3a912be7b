"""All of a source's rows: its labels in memory, and its other columns in a spool on disk."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa

from autoctr.dataset.roles.samples import GuessCheck, checked, without_wrong_guess
from autoctr.dataset.spool import Spool
from autoctr.errors import InputError
from autoctr.features.encoder import label_arrays, parse_labelled
from autoctr.mapper import Mapper
from autoctr.rows import MISSING_KEY, Rows, expand
from autoctr.schema import Column, Role, Schema
from autoctr.tasks.task import Array
from autoctr.values.parsing import MisfitError, column_positions, with_fields
from autoctr.values.table import Table

if TYPE_CHECKING:
    from autoctr.dataset.split.time_column import Clock

PARTS = ("train", "valid", "test")

_KEY_ROLES = ("category", "group", "text", "ignored")
_MAX_ROWS = 100_000
_MAX_CELLS = 4_000_000
_N_PAIRS = 300
_MIN_PAIRS = 20
_MIN_AGREEMENT = 0.98

_MAX_DROPPED_READ = 64
_MIN_SHARES = 20_000


class Determinants:
    """Finds the categories that fix a column's value, as an item fixes its price, or a campaign its start.

    It judges by pairs of sampled rows that share a category's value.
    """

    def __init__(self, columns: list[Column], spool: Spool) -> None:
        self._columns = [column for column in columns if column.role in (*_KEY_ROLES, "number", "time")]
        self._spool = spool

    def of(self, column: Column) -> list[Column]:
        """The categories that fix the column, those with the fewest values first."""
        return self._by_name.get(column.name, [])

    @cached_property
    def _by_name(self) -> dict[str, list[Column]]:
        rows = self._spool.sampled_rows(min(_MAX_ROWS, _MAX_CELLS // len(self._columns)))
        cells = np.stack([self._spool.take(column, rows).view(np.uint64) for column in self._columns], axis=1)
        keys = {
            column: cells[:, place] for place, column in enumerate(self._columns) if column.role in _KEY_ROLES
        }
        found: dict[str, list[Column]] = {}
        for key in sorted(keys, key=lambda key: len(pd.unique(keys[key]))):
            firsts, seconds = (cells[side] for side in _pairs_sharing(keys[key]))
            if len(firsts) < _MIN_PAIRS:
                continue
            is_fixed = (firsts == seconds).mean(axis=0) >= _MIN_AGREEMENT
            varies = (firsts[1:] == firsts[:-1]).mean(axis=0) < _MIN_AGREEMENT
            for place in np.flatnonzero(is_fixed & varies):
                if self._columns[place] != key:
                    found.setdefault(self._columns[place].name, []).append(key)
        return found


def first_rows(keys: Array) -> Array:
    """For each row, the first row that has its key."""
    codes = pd.factorize(keys)[0]
    # Codes are given in the order in which values appear, so each new one is the highest so far.
    return np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))[codes]


def _pairs_sharing(keys: Array) -> tuple[Array, Array]:
    firsts = first_rows(keys)
    later = np.flatnonzero((firsts != np.arange(len(keys))) & (keys != MISSING_KEY))
    later = np.random.default_rng(0).permutation(later)[:_N_PAIRS]
    return firsts[later], later


@dataclass
class Log:
    """All rows of a source. The arrays here and the spool's columns are always in one order."""

    schema: Schema
    spool: Spool
    spooled: list[Column]
    rows: Rows
    """The labels and what comes with them, without fields."""
    parts: Array
    """Each row's place in `PARTS`."""
    mapper: Mapper
    """What all work on its rows is spread over."""
    clock: "Clock | None" = None

    def reorder(self, order: Array) -> None:
        self.spool.reorder(order)
        self.rows = self.rows[order]
        self.parts = self.parts[order]
        self.clock = self.clock and self.clock.at(order)

    def leave_out(self, is_left_out: Array) -> int:
        """Returns how many rows went."""
        if n_rows := int(np.count_nonzero(is_left_out)):
            self.reorder(np.flatnonzero(~is_left_out))
        return n_rows

    @cached_property
    def determinants(self) -> Determinants:
        return Determinants(self.spooled, self.spool)

    def expand_counts(self) -> None:
        """Give each row one label, where rows count clicks and impressions.

        Requests get few parts: each is one more pass in which a model learns their levels by heart.
        """
        has_requests = self.schema.format > 2 and self.schema.single("request")
        sources, rows = expand(self.rows, max(len(self.rows), _MIN_SHARES) if has_requests else None)
        self.reorder(sources)
        self.rows = rows

    def with_arrays(self, **arrays: Array | None) -> None:
        self.rows = replace(self.rows, **arrays)  # type: ignore[arg-type]

    def read(self, role: Role) -> Array | None:
        """The values of the column that has this role, if it is in the files."""
        return next((self.spool.array(column) for column in self.spooled if column.role == role), None)

    def change(self, column: Column) -> None:
        """Put a column in the place of its namesake. Its cells must read the same."""
        self.schema = self.schema.replace(columns=tuple(_with(column, self.schema.columns)))
        self.spooled = _with(column, self.spooled)

    def change_labels(self, labels: Sequence[Column]) -> None:
        """As `change`, for labels whose units or funnels are now known."""
        for label in labels:
            self.change(label)
        new = _labelled_rows(self.schema, self.spool)
        self.rows = replace(self.rows, task=new.task, several=new.several, all_labels=new.all_labels)

    @property
    def sizes(self) -> list[int]:
        return np.bincount(self.parts, minlength=len(PARTS)).tolist()


def read_log(
    tables: dict[str, Table], schema: Schema, folder: Path, mapper: Mapper, *, checks_guesses: bool
) -> Log:
    """Read every table into a spool in `folder`: once, unless a guess proves wrong."""
    try:
        return _read_log(tables, schema, folder, mapper, checks_guesses=checks_guesses)
    except MisfitError as misfit:
        if not checks_guesses:
            raise
        return read_log(tables, without_wrong_guess(schema, misfit), folder, mapper, checks_guesses=True)


def _read_log(
    tables: dict[str, Table], schema: Schema, folder: Path, mapper: Mapper, *, checks_guesses: bool
) -> Log:
    spool = Spool(folder)
    columns = _columns_to_read(tables, schema)
    check = GuessCheck(tables["train"], schema) if checks_guesses else None
    sizes = dict.fromkeys(PARTS, 0)
    for part, table in tables.items():
        for raw, parsed in parse_labelled(table.with_mapper(mapper), schema, columns):
            if check and part == "train":
                check.add(raw)
            spool.append(parsed)
            sizes[part] += len(raw)
        if not sizes[part]:
            raise InputError(f"{table.title} is empty: it has no rows")
        if check and part == "train" and (revised := check.revised_schema()) is not None:
            return _read_log(tables, revised, folder, mapper, checks_guesses=False)

    parts = np.repeat(np.arange(len(PARTS), dtype=np.int8), list(sizes.values()))
    log = Log(schema, spool, columns, _labelled_rows(schema, spool), parts, mapper)
    log.with_arrays(weights=log.read("weight"), impressions=log.read("impressions"))
    return log


def _labelled_rows(schema: Schema, spool: Spool) -> Rows:
    labels = {label.name: spool.array(label) for label in schema.labels}
    return Rows.of((), schema.outputs, **label_arrays(schema, labels))


def correct_row_ids(log: Log) -> None:
    """A column that looked like a row id at the top may repeat further down."""
    for column in log.spooled:
        if column.role == "id":
            log.change(checked(column, log.spool.array(column)))


def _columns_to_read(tables: dict[str, Table], schema: Schema) -> list[Column]:
    """All but the label: the inputs, what histories are built from, and whatever may mark requests."""
    columns = {column.name: column for column in schema.features if not column.is_built}
    for history in schema.with_role("history"):
        if history.user and history.time:
            user = schema.named(history.user)
            columns.setdefault(user.name, user if user.role == "request" else user.replace(role="category"))
            columns.setdefault(history.time, schema.named(history.time).replace(role="time"))
    positions = [column_positions(table, schema) for table in tables.values()]
    everywhere = [column for column in schema.columns if all(column.name in found for found in positions)]
    # A refit's rows may lack the request and the position.
    present = [column for column in schema.columns if column.name in positions[0]]
    others = [
        *(column for column in schema.columns if column.role in ("weight", "impressions")),
        *(column for column in present if column.role in ("request", "position")),
        *(column for column in everywhere if column.role == "id"),
    ]
    # Users drop a request's id to keep it out of the model, and its rows must still stay together.
    dropped = [column for column in everywhere if column.role == "ignored"]
    if 0 < len(dropped) <= _MAX_DROPPED_READ:
        top = with_fields(tables["train"], schema).head(1)
        for column in dropped:
            kind = top.column(positions[0][column.name]).type
            if pa.types.is_integer(kind) or pa.types.is_string(kind):
                others.append(column)
    return [*columns.values(), *(column for column in others if column.name not in columns)]


def _with(column: Column, columns: Sequence[Column]) -> list[Column]:
    return [column if other.name == column.name else other for other in columns]
