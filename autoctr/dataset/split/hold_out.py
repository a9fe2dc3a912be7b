"""The train/test split: decides which rows are held out, and puts a log in the order of its parts."""

import shlex
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from autoctr.dataset.checks.rate_steps import objection_to_rate
from autoctr.dataset.facts import PART_TITLES, Remarks
from autoctr.dataset.log import PARTS, Log
from autoctr.dataset.roles.guessing import guess_column
from autoctr.dataset.roles.names import exact_name
from autoctr.dataset.split.cuts import (
    LEFT_OUT,
    Cut,
    Method,
    cut_at_random,
    cut_by_time,
    cut_last_events,
    is_usable,
    rows_by_part,
    usable_cut_by_time,
    with_cut,
)
from autoctr.dataset.split.duplicates import Overlap, find_repeats
from autoctr.dataset.split.requests import Units
from autoctr.dataset.split.time_column import (
    ONE_MOMENT,
    Clock,
    calendar,
    clock_of_history,
    counters,
    counts_time,
    find_clock,
    given_history,
    grows_with_clicks,
    likely_user,
)
from autoctr.errors import InputError
from autoctr.rows import Rows
from autoctr.schema import Column, Schema, Split, name_key
from autoctr.tasks.task import Array
from autoctr.values.parsing import Values, column_positions, parse_table, with_fields
from autoctr.values.table import Table

AT_RANDOM = "random"
_MIN_MATURE_SHARE = 0.25
_GUESSING_ROWS = 10_000
_FEW_UNTIMED = 0.01


@dataclass
class HoldOut(Remarks):
    """Splits a log, and keeps what the user should be told of it."""

    log: Log
    tables: dict[str, Table]
    joined: Collection[str]
    """The columns that come from side tables."""
    seed: int
    _whole: Column | None = None
    """The column whose values are held out whole."""
    _why_untimed: str | None = None

    def split(self, to_cut: list[str], *, may_change_roles: bool, doubts_ids: bool) -> Method:
        """Cut these parts from the training rows. Returns how the rows were split.

        If it `doubts_ids`, a category may mark requests even though its role cannot change.
        """
        log = self.log
        self._choose_clock()
        if not to_cut and log.schema.split.at:
            raise InputError("the files are split already, so --split-at has nothing to cut")
        marker = self._form_units(may_change_roles, doubts_ids)
        if log.clock and log.rows.units is not None and not self._whole:
            log.clock = log.clock.by_unit(log.rows.units)
        to_cut = self._leave_out_immature(to_cut)
        if log.rows.impressions is not None:
            self.notes.append(f"The {len(log.rows):,} rows count {log.rows.impressions.sum():,} impressions.")
            log.expand_counts()
        _require_both_classes(log, log.parts == 0, "the data")
        self._check_rates()
        try:
            log.parts, method = with_cut(log.parts, to_cut, partial(self._cut, by_request=marker is not None))
            self._put_in_order(to_cut, method)
        except InputError as error:  # An objection, such as to a huge count, is the likelier cause.
            raise InputError("\n".join([*self.objections, str(error)])) from None
        return method

    @property
    def _is_by_time(self) -> bool:
        is_at_random = (self.log.schema.split.by or "").lower() == AT_RANDOM
        return self.log.clock is not None and self._whole is None and not is_at_random

    def _choose_clock(self) -> None:
        log = self.log
        split = log.schema.split
        if split.by is not None and split.by.lower() != AT_RANDOM:
            names = [column.name for column in log.schema.columns if not column.is_built]
            column = log.schema.named(exact_name(split.by, names, "column to split by"))
            if column.role == "label":
                raise InputError(f"{column.name!r} is the label, so the rows cannot be split by it")
            log.clock = self._as_clock(column)
            self._whole = None if log.clock else column
        if log.clock is None:
            log.clock, self._why_untimed = find_clock(log, self.joined)
        log.clock = log.clock or calendar(log, self.joined, self.read)
        log.clock = log.clock or next(counters(log, self._as_clock), None)
        if (split.at and not self._is_by_time) or (split.gap and not log.clock):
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
        if not counts_time(column.name) and not self.log.schema.split.at:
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

    def _form_units(self, may_change_roles: bool, doubts_ids: bool) -> str | None:
        """Tie together the rows that no cut may part. Returns the words for what marks requests."""
        log = self.log
        repeats = find_repeats(log)
        if repeats and may_change_roles:
            for column in repeats.ids:
                if column.role == "category" and column.guessed:
                    log.change(column.replace(role="id", reason="a different value in every row but repeats"))
        units = Units(log, self.notes, self._whole, self._is_by_time, repeats, may_change_roles, doubts_ids)
        units.join_requests()
        if self._whole:
            spooled = next((column for column in log.spooled if column.name == self._whole.name), self._whole)
            units.join_values(self._whole, self.read(spooled))
        self._warn_of_older_rows()
        overlap = Overlap(log, self)
        if units.marker:
            overlap.add_torn_units(
                units.marker, "values" if self._whole else "requests", is_sure=units.is_named
            )
        if repeats:
            overlap.add_copies(repeats)
            if not self._whole:
                units.join_repeats(repeats.originals)
        overlap.leave_out()
        return units.marker

    def _warn_of_older_rows(self) -> None:
        log = self.log
        if not (self._is_by_time and log.clock and log.parts.any()):
            return
        times = log.clock.times
        n_early = 0
        for part in (1, 2):
            latest_before = np.nanmax(times[log.parts < part], initial=-np.inf)
            n_early += int(np.sum(times[log.parts == part] < latest_before))
        if n_early:
            self.warnings.append(
                f"{n_early:,} of the {np.count_nonzero(log.parts):,} held-out rows have an earlier "
                f"{log.clock.column.name!r} than rows of a file before theirs, so later traffic may give "
                "lower scores."
            )

    def _leave_out_immature(self, to_cut: list[str]) -> list[str]:
        """The newest labels may not have arrived, and must neither calibrate nor test.

        Returns the parts that are then to be cut: all of them, if little is left of a held-out file.
        """
        log = self.log
        gap = log.schema.split.gap
        if log.clock is None or gap is None:
            return to_cut
        is_immature = log.clock.times > log.clock.span[1] - log.clock.length_of(gap)
        if is_immature.all():
            raise InputError(f"the gap of {gap} leaves no training rows; pass a shorter one")
        sizes = np.array(log.sizes)
        self.notes.append(f"The {log.leave_out(is_immature):,} rows of the last {gap} are not used.")
        if (log.sizes >= _MIN_MATURE_SHARE * sizes)[1:].all():
            return to_cut
        self.notes.append("That leaves little of a held-out file, so the other rows are split anew.")
        log.parts[:] = 0
        return [part for part in PARTS[1:] if part in self.tables or part in to_cut]

    def _check_rates(self) -> None:
        log = self.log
        if log.clock is None or not log.clock.is_of_event or log.schema.trust_rate:
            return
        gap = log.clock.length_of(log.schema.split.gap)
        for label, rows in zip(log.schema.labels, log.rows.by_label, strict=True):
            self.objections += filter(None, [objection_to_rate(label.name, rows, log.clock, gap)])

    def _cut(self, is_training: Array, n_cuts: int, *, by_request: bool) -> Cut:
        log = self.log
        rows = log.rows[is_training]
        if self._whole and rows.units is not None:
            if len(np.unique(rows.units)) <= n_cuts:
                raise InputError(
                    f"{self._whole.name!r} has too few values to hold some out; split by another"
                )
            return cut_at_random(rows, n_cuts, self.seed), Method("column", f"by {self._whole.name}")
        why = None if log.schema.split.by else self._why_untimed
        if self._is_by_time and log.clock:
            clock = log.clock.at(is_training)
            if cut := self._cut_by_time(clock, rows, n_cuts):
                return cut
            why = self._explain_no_cut(clock, rows)
        if (history := given_history(log)) and (cut := self._cut_by_history(history, rows, n_cuts)):
            return cut
        words = f"at random ({why})" if why else "at random, by request" if by_request else "at random"
        return cut_at_random(rows, n_cuts, self.seed), Method("random", words)

    def _cut_by_time(self, clock: Clock, rows: Rows, n_cuts: int) -> Cut | None:
        split = self.log.schema.split
        name = clock.column.name
        method = Method.by_time(clock.column)
        parts = None if split.at else usable_cut_by_time(clock, n_cuts, split, rows)
        if parts is None and n_cuts > 1 and not split.at:
            parts = self._cut_test_by_time(clock, rows)
            if parts is not None:
                method = Method.by_time(clock.column, ", with validation rows from the training rows' times")
        if parts is None and (split.by or split.at):
            parts = cut_by_time(clock, n_cuts, split)
            if parts is None:
                raise InputError(f"{name!r} has too few distinct times before the cuts to fill every part")
        if parts is None:
            return None
        others = [column.name for column in self.log.schema.with_role("time") if column.name != name]
        if others and not split.by:
            self.notes.append(
                f"{name!r} is taken as the time of the event, and not {others[0]!r}. "
                "--split-by chooses another."
            )
        if n_left_out := np.count_nonzero(parts == LEFT_OUT):
            self.notes.append(
                f"{n_left_out:,} rows fall in the gap of {split.gap} before a cut, and are not used."
            )
        return parts, method

    def _cut_test_by_time(self, clock: Clock, rows: Rows) -> Array | None:
        """Where the times allow only one cut, it is the test rows that must be the newest."""
        parts = usable_cut_by_time(clock, 1, Split(), rows)
        if parts is None:
            return None
        is_older = parts == 0
        parts[~is_older] = 2
        parts[is_older] = cut_at_random(rows[is_older], 1, self.seed)
        return parts if is_usable(parts, rows, 2) else None

    def _explain_no_cut(self, clock: Clock, rows: Rows) -> str:
        """Returns why the times cannot be cut, and objects unless they are all but one moment."""
        name = clock.column.name
        if clock.column.role == "time" and np.nanmax(clock.times) - np.nanmin(clock.times) < ONE_MOMENT:
            return f"{name} spans less than a minute"
        alternating = Rows((), np.arange(len(rows), dtype=np.uint8) % 2)
        if usable_cut_by_time(clock, 1, Split(), alternating) is None:
            why = f"nearly all rows have the same {name}"
        else:
            why = f"every cut by {name} leaves a part with one value of {self.log.schema.label.name}"
        self.objections.append(
            f"The newest rows cannot be held out: {why}.\n"
            "  Give more rows or, to shuffle these and get a score that later rows may not reach: "
            f"--split-by {AT_RANDOM}"
        )
        return why

    def _cut_by_history(self, history: Column, rows: Rows, n_cuts: int) -> Cut | None:
        log = self.log
        clock = None if log.schema.split.by else clock_of_history(log, history, self.seed)
        parts = None if clock is None else cut_by_time(clock.at(log.parts == 0), n_cuts, Split())
        if parts is not None and is_usable(parts, rows, n_cuts):
            return parts, Method("history", f"by each user's latest rows (the longest {history.name})")
        if grows_with_clicks(log, history):
            harm = (
                f"{history.name!r} grows with each click, so under a random split training rows hold "
                "held-out clicks, and the scores are too good."
            )
            if log.schema.split.by:
                self.warnings.append(harm)
            else:
                user = likely_user(log, history)
                self.objections.append(
                    f"{harm}\n  Name the time, or else the user: {split_by_option(user)}\n"
                    f"  To shuffle all the same: --split-by {AT_RANDOM}"
                )
        return None

    def _put_in_order(self, to_cut: list[str], method: Method) -> None:
        log = self.log
        if method.kind == "time":
            _place_untimed(log, self)
        for part in {*self.tables, *to_cut}:
            if not (log.parts == PARTS.index(part)).any():
                raise InputError(f"the split {method.words} leaves no {PART_TITLES[PARTS.index(part)]} rows")
        log.reorder(rows_by_part(log.parts))
        for part in np.unique(log.parts):
            _require_both_classes(log, log.parts == part, f"the {PART_TITLES[part]} rows")


def split_events(users: Array, times: Array, parts: Array, to_cut: list[str], schema: Schema) -> Cut:
    """For retrieval: cut at moments if there is a time, and otherwise before each user's last events."""
    names, split = schema.retrieval, schema.split
    assert names is not None
    if not (parts == 0).any():
        raise InputError("the data has no events: no row is positive and has both a user and an item")
    by = split.by and name_key(split.by)
    if by and by not in (name_key(names.user), name_key(names.order or "")):
        raise InputError(
            f"retrieval is split by its order or, for each user's last events, by {names.user!r}"
        )

    def choose(is_training: Array, n_cuts: int) -> Cut:
        order = schema.named(names.order) if names.order else None
        if order and (order.role == "time" or split.at) and by != name_key(names.user):
            cut = cut_by_time(Clock(order, times[is_training]), n_cuts, split)
            if cut is None:
                advice = split_by_option(names.user)
                raise InputError(f"{order.name!r} has too few distinct times to split by; pass {advice}")
            return cut, Method.by_time(order)
        if split.replace(by=None) != Split():
            raise InputError("--split-at and --split-gap need a split by time; name its column with --order")
        return cut_last_events(users[is_training], n_cuts), Method("history", "at each user's last events")

    return with_cut(parts, to_cut, choose)


def split_by_option(name: str) -> str:
    return f"--split-by {shlex.quote(name)}"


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


def _place_untimed(log: Log, remarks: Remarks) -> None:
    """Rows with no time train, unless they hold an id which, of the timed rows, only held-out ones have."""
    assert log.clock is not None
    is_untimed = np.isnan(log.clock.times) & (log.parts == 0)
    if not is_untimed.any():
        return
    is_later = np.zeros(len(is_untimed), bool)
    for column in log.schema.with_role("category") if is_untimed.mean() > _FEW_UNTIMED else []:
        keys = log.spool.array(column)
        known = pd.unique(keys[(log.parts == 0) & ~is_untimed])
        new = np.setdiff1d(pd.unique(keys[log.parts > 0]), known, assume_unique=True)
        is_later[is_untimed] |= np.isin(keys[is_untimed], new)
    log.parts[is_later] = LEFT_OUT
    but = f", but for {is_later.sum():,} with an id that first occurs in held-out rows" * bool(is_later.any())
    remarks.notes.append(
        f"{is_untimed.sum():,} rows have no {log.clock.column.name!r}, and are used for training{but}."
    )
