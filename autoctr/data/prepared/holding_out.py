"""Decides which rows are held out, and puts the log in the order of its parts."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from autoctr.data.arrays import Array, Rows
from autoctr.data.inference.guessing import guess_column
from autoctr.data.inference.names import words_of
from autoctr.data.prepared.clock import Clock, find_clock
from autoctr.data.prepared.facts import PART_TITLES, SplitKind
from autoctr.data.prepared.history_order import clock_of_history, given_history
from autoctr.data.prepared.log import PARTS, Log
from autoctr.data.prepared.splitting import LEFT_OUT, cut_at_random, cut_by_time, is_usable
from autoctr.data.prepared.units import Units
from autoctr.data.readers.parsing import Values, column_positions, parse_table, with_fields
from autoctr.data.readers.table import Table
from autoctr.data.schema import Column, Split, find_column
from autoctr.errors import InputError

AT_RANDOM = "random"
_COUNTS_TIME = "time ts timestamp date day week month year hour step period epoch"
_GUESSING_ROWS = 10_000


class Method(NamedTuple):
    """How the rows were split."""

    kind: SplitKind
    words: str


@dataclass
class HoldOut:
    """Splits a log, and keeps what the user should be told of it."""

    log: Log
    tables: dict[str, Table]
    seed: int
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    _whole: Column | None = None
    """The column whose values are held out whole."""

    def split(self, to_cut: list[str], *, may_change_roles: bool) -> Method:
        """Cut these parts from the training rows. Returns how the rows were split."""
        log = self.log
        self._choose_clock()
        units = Units(log, self.notes, self._whole, self._is_by_time)
        units.join_requests(may_change_roles)
        if self._whole:
            spooled = next((own for own in log.spooled if own.name == self._whole.name), self._whole)
            units.join_values(self._whole, self.read(spooled))
        self._check_given_parts(units.marker)
        if log.clock and log.rows.units is not None and not self._whole:
            log.clock = log.clock.by_unit(log.rows.units)
        if log.rows.impressions is not None:
            self.notes.append(f"The {len(log.rows):,} rows count {log.rows.impressions.sum():,} impressions.")
            log.expand_counts()
        _require_both_classes(log, log.parts == 0, "the data")
        if not to_cut:
            if log.schema.split.at or log.schema.split.gap:
                raise InputError(
                    "the files are split already, so --split-at and --split-gap have nothing to cut"
                )
            return self._apply(np.zeros(0, np.int8), to_cut, Method("given", "as given"))
        return self._apply(*self._cut(to_cut))

    @property
    def _is_by_time(self) -> bool:
        is_at_random = (self.log.schema.split.by or "").lower() == AT_RANDOM
        return self.log.clock is not None and self._whole is None and not is_at_random

    def _choose_clock(self) -> None:
        log = self.log
        split = log.schema.split
        if split.by is not None and split.by.lower() != AT_RANDOM:
            names = [column.name for column in log.schema.columns if not column.is_built]
            column = log.schema.named(names[find_column(split.by, names, "column to split by")])
            if column.role == "label":
                raise InputError(f"{column.name!r} is the label, so the rows cannot be split by it")
            log.clock = self._as_clock(column)
            self._whole = None if log.clock else column
        log.clock = log.clock or find_clock(log.schema, log.spool)
        if (split.at or split.gap) and not self._is_by_time:
            raise InputError(
                "--split-at and --split-gap need a split by time; name its column with --split-by"
            )

    def _as_clock(self, column: Column) -> Clock | None:
        """The column as times, if it holds dates, or numbers that count time as `day` does."""
        if column.role == "time":
            return Clock(column, self.log.spool.array(column))
        table = with_fields(self.tables["train"], self.log.schema)
        cells = table.head(_GUESSING_ROWS).column(column_positions(table, self.log.schema)[column.name])
        guess = guess_column(column.name, cells, table, None)
        if guess.role == "time":
            return Clock(guess, np.asarray(self.read(guess)))
        if set(words_of(column.name)).isdisjoint(_COUNTS_TIME.split()) and not self.log.schema.split.at:
            return None
        number = Column(name=column.name, role="number")
        try:
            return Clock(number, np.asarray(self.read(number)))
        except InputError:  # Names such as `Monday` have no order that we know.
            return None

    def read(self, column: Column) -> Values:
        """A column in the log's order, even if the spool lacks it or holds it in another form."""
        if column in self.log.spooled:
            return self.log.spool.load(column)
        batches = (
            batch for table in self.tables.values() for batch in parse_table(table, self.log.schema, [column])
        )
        values = np.concatenate([np.asarray(batch[column.name]) for batch in batches])
        return values if self.log.spool.order is None else values[self.log.spool.order]

    def _check_given_parts(self, marker: str | None) -> None:
        """Warn where the user's own files cut through units, or are not in the order of time."""
        log = self.log
        is_held_out = log.parts > 0
        if not is_held_out.any():
            return
        if marker and log.rows.units is not None:
            by_unit = pd.Series(log.parts).groupby(log.rows.units)
            if n_cut := int((by_unit.min() != by_unit.max()).sum()):
                what = "values" if self._whole else "requests"
                self.warnings.append(
                    f"The files cut through {n_cut:,} {what} ({marker}). Held-out rows then have kin "
                    "among the training rows, as new traffic will not. Give one file, and autoctr splits it."
                )
        if self._is_by_time and log.clock:
            name = log.clock.column.name
            times = log.clock.times
            n_early = 0
            for part in (1, 2):
                latest_before = np.nanmax(times[log.parts < part], initial=-np.inf)
                n_early += int(np.sum(times[log.parts == part] < latest_before))
            if n_early:
                self.warnings.append(
                    f"{n_early:,} of the {is_held_out.sum():,} held-out rows have an earlier {name!r} than "
                    "rows of a file before theirs, so later traffic may give lower scores."
                )

    def _cut(self, to_cut: list[str]) -> tuple[Array, list[str], Method]:
        log = self.log
        split = log.schema.split
        is_training = log.parts == 0
        rows = log.rows[is_training]
        why = ""
        if self._whole and rows.units is not None:
            if len(np.unique(rows.units)) <= len(to_cut):
                raise InputError(
                    f"{self._whole.name!r} has too few values to hold some out; split by another"
                )
            return (
                cut_at_random(rows, len(to_cut), self.seed),
                to_cut,
                Method("column", f"by {self._whole.name}"),
            )
        if self._is_by_time and log.clock:
            name = log.clock.column.name
            parts = cut_by_time(log.clock.at(is_training), len(to_cut), split)
            is_asked_for = split != Split()
            if parts is not None and (is_asked_for or is_usable(parts, rows.clicks, len(to_cut))):
                self._note_time_split(log.clock, parts)
                return parts, to_cut, Method("time", f"by time ({name})")
            if is_asked_for:
                raise InputError(f"{name!r} has too few distinct times before the cuts to fill every part")
            why = f" ({name} has too few distinct times)"
        elif not split.by and log.schema.with_role("time"):
            why = f" ({log.schema.with_role('time')[0].name} has missing times, or is not the event's own)"
        if history := given_history(log):
            parts = self._cut_by_history(history, len(to_cut))
            if parts is not None:
                return (
                    parts,
                    to_cut,
                    Method("history", f"by each user's latest rows (the longest {history.name})"),
                )
            self.warnings.append(
                f"The split is random, so if {history.name!r} grows with each click, training rows hold "
                "held-out clicks and the scores are too good. Pass --split-by with a time or the user."
            )
        if not why and rows.units is not None and rows.impressions is None:
            why = ", by request"
        return cut_at_random(rows, len(to_cut), self.seed), to_cut, Method("random", f"at random{why}")

    def _cut_by_history(self, history: Column, n_cuts: int) -> Array | None:
        log = self.log
        clock = None if log.schema.split.by else clock_of_history(log, history, self.seed)
        if clock is None:
            return None
        is_training = log.parts == 0
        parts = cut_by_time(clock.at(is_training), n_cuts, Split())
        return parts if parts is not None and is_usable(parts, log.rows.clicks[is_training], n_cuts) else None

    def _note_time_split(self, clock: Clock, parts: Array) -> None:
        schema = self.log.schema
        others = [column.name for column in schema.with_role("time") if column.name != clock.column.name]
        if others and not schema.split.by:
            self.notes.append(
                f"{clock.column.name!r} is taken as the time of the event, and not {others[0]!r}. "
                "--split-by chooses another."
            )
        if n_untimed := np.count_nonzero(np.isnan(clock.times)):
            self.notes.append(f"{n_untimed:,} rows have no {clock.column.name!r}, and are used for training.")
        if n_left_out := np.count_nonzero(parts == LEFT_OUT):
            self.notes.append(
                f"{n_left_out:,} rows fall in the gap of {schema.split.gap} before a cut, and are not used."
            )

    def _apply(self, cut: Array, to_cut: list[str], method: Method) -> Method:
        log = self.log
        if to_cut:
            places = np.array([0, *map(PARTS.index, to_cut), LEFT_OUT], np.int8)
            log.parts[log.parts == 0] = places[cut]
        for part in {*self.tables, *to_cut}:
            if not (log.parts == PARTS.index(part)).any():
                raise InputError(f"the split {method.words} leaves no {PART_TITLES[PARTS.index(part)]} rows")
        order = np.argsort(log.parts, kind="stable")
        log.reorder(order[np.count_nonzero(log.parts == LEFT_OUT) :])
        for part in np.unique(log.parts):
            _require_both_classes(log, log.parts == part, f"the {PART_TITLES[part]} rows")
        return method


def _require_both_classes(log: Log, is_counted: Array, where: str) -> None:
    weights = log.rows.by_label[0].weights
    if weights is not None:
        is_counted = is_counted & (weights > 0)
    if log.rows.task.kind != "binary":
        if not log.rows.task.varies(Rows((), log.rows.labels[is_counted])):
            raise InputError(f"the label {log.schema.label.name!r} has only one value in {where}")
        return
    n_clicks = int(log.rows.labels[is_counted].sum())
    if n_clicks in (0, is_counted.sum()):
        raise InputError(
            f"the label {log.schema.label.name!r} has only one class in {where}: {n_clicks:,} of "
            f"{is_counted.sum():,} rows are positive, and every split needs both classes"
        )
