"""Reads all of a source's rows into a spool, and settles what only all rows can tell about the columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from autoctr.dataset.determinants import Determinants
from autoctr.dataset.roles.checking import GuessCheck, checked, without_wrong_guess
from autoctr.dataset.split.clock import Clock
from autoctr.dataset.spool import Spool
from autoctr.errors import InputError
from autoctr.features.encoder import label_arrays, parse_labelled
from autoctr.rows import Rows, expand
from autoctr.schema import Column, Role, Schema
from autoctr.tasks.task import Array
from autoctr.values.parsing import MisfitError, column_positions, with_fields
from autoctr.values.table import Table

PARTS = ("train", "valid", "test")
_MAX_DROPPED_READ = 64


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
    clock: Clock | None = None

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
        """Give each row one label, where rows count clicks and impressions."""
        sources, rows = expand(self.rows)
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


def read_log(tables: dict[str, Table], schema: Schema, folder: Path, *, checks_guesses: bool) -> Log:
    """Read every table into a spool in `folder`: once, unless a guess proves wrong."""
    try:
        return _read_log(tables, schema, folder, checks_guesses=checks_guesses)
    except MisfitError as misfit:
        if not checks_guesses:
            raise
        return read_log(tables, without_wrong_guess(schema, misfit), folder, checks_guesses=True)


def _read_log(tables: dict[str, Table], schema: Schema, folder: Path, *, checks_guesses: bool) -> Log:
    spool = Spool(folder)
    columns = _columns_to_read(tables, schema)
    check = GuessCheck(tables["train"], schema) if checks_guesses else None
    sizes = dict.fromkeys(PARTS, 0)
    for part, table in tables.items():
        for raw, parsed in parse_labelled(table, schema, columns):
            if check and part == "train":
                check.add(raw)
            spool.append(parsed)
            sizes[part] += len(raw)
        if not sizes[part]:
            raise InputError(f"{table.title} is empty: it has no rows")
        if check and part == "train" and (revised := check.revised_schema()) is not None:
            return _read_log(tables, revised, folder, checks_guesses=False)

    parts = np.repeat(np.arange(len(PARTS), dtype=np.int8), list(sizes.values()))
    log = Log(schema, spool, columns, _labelled_rows(schema, spool), parts)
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
