"""Rows that repeat others more often than chance allows, and rows that held-out files share with others."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from autoctr.dataset.facts import PART_TITLES, Remarks
from autoctr.dataset.log import Log, first_rows
from autoctr.dataset.roles.guessing import ID_SHARE
from autoctr.dataset.split.time_column import ONE_MOMENT, is_named_bookkeeping
from autoctr.rows import MISSING_KEY, row_keys, scramble
from autoctr.schema import Column
from autoctr.tasks.task import Array
from autoctr.values.parsing import Values

_MAX_ROWS = 200_000
_MAX_CELLS = 8_000_000
_THIN_SHARE = 0.1
"""So thin a sample shows few repeats of any column."""
_MIN_SHARE = 0.001
_MIN_SHARE_ASIDE = 0.01
_RARE_SHARE = 0.25
_MAX_COPIES = 10
_MIN_EVENTS = 200

_MAX_LEFT_OUT = 0.75
_FEW_COPIES = 0.01
"""So small a share of the held-out rows is not worth a change to the user's files."""


@dataclass(frozen=True)
class Repeats:
    originals: Array
    """For each row, the first one that has its inputs."""
    aside: frozenset[Column]
    """The inputs in which copies may differ, such as the time at which each was loaded."""
    ids: list[Column]
    """The columns whose values repeat only because rows do."""
    are_copies: bool
    """Whether their labels agree so well that they are the same events, and not just alike."""

    @property
    def count(self) -> int:
        return int(np.count_nonzero(self.originals != np.arange(len(self.originals))))


def find_repeats(log: Log) -> Repeats | None:
    """Judge by a sample. Labels do not tell rows apart, or a value's clicks would part from its others."""
    inputs = [column for column in log.schema.features if not column.is_built]
    if not inputs:
        return None
    sample = _Sample(log, inputs)
    aside = _columns_aside(sample, inputs, log.clock.column if log.clock else None)
    pairs = sample.pairs(aside)
    is_few = sample.n_copies(aside) <= _MAX_COPIES
    # In a table of few and coarse columns, each sort of row is many events, and will come again.
    is_fine = is_few or (pairs.disagree_at_most(0.1) and len(sample) - len(pairs) >= _MIN_EVENTS)
    if not (is_fine and pairs.disagree_at_most(0.75) and sample.beats_chance(aside)):
        return None
    keys = log.spool.joint_keys(column for column in inputs if column not in aside)
    are_copies = pairs.disagree_at_most(0.5) and pairs.n_disagreeing_by_chance >= 2
    originals = first_rows(keys)
    ids = sample.ids(aside)
    if sample.share < _THIN_SHARE and log.schema.format <= 3:  # Stored searches must get the same fields.
        ids = [one for one in ids if one.role == "id"]
    elif sample.share < _THIN_SHARE:
        is_event = originals == np.arange(len(originals))
        ids = [one for one in ids if one.role == "id" or _hardly_repeat(log.spool.keys(one)[is_event])]
    return Repeats(originals, aside, ids, are_copies)


def _hardly_repeat(keys: Array) -> bool:
    """Judged on a sample of the values, each with all its rows."""
    keys = keys[keys != MISSING_KEY]
    sampled = keys[scramble(keys) % np.uint64(max(1, len(keys) // _MAX_ROWS)) == 0]
    return len(pd.unique(sampled)) >= ID_SHARE * max(1, len(sampled))


def _columns_aside(sample: "_Sample", inputs: list[Column], clock: Column | None) -> frozenset[Column]:
    """The times and the bookkeeping in which rows differ whose labels show them to be copies."""
    times = frozenset(column for column in inputs if column.role == "time")
    records = frozenset(
        column for column in inputs if is_named_bookkeeping(column.name) or sample.is_serial(column)
    )
    best: frozenset[Column] = frozenset()
    for aside in dict.fromkeys(
        [times - {clock}, records - {clock}, (times | records) - {clock}, times, times | records]
    ):
        new = sample.pairs(aside, but=best)
        is_sure = new.disagree_at_most(0.1) and new.n_disagreeing_by_chance >= 8
        is_common = len(new) >= _MIN_SHARE_ASIDE * sample.share * len(sample)
        if is_sure and is_common and sample.n_copies(aside) <= _MAX_COPIES and sample.beats_chance(aside):
            best = aside
    return best


def _are_serial(values: Values) -> bool:
    """Whole numbers that hardly repeat are a row's id, though they passed for a quantity."""
    if not isinstance(values, np.ndarray) or values.dtype != np.float64:
        return False
    return bool((values % 1 == 0).all() and len(pd.unique(values)) >= ID_SHARE * len(values))


@dataclass(frozen=True)
class _Pairs:
    """The outcomes of repeated rows, and of their originals."""

    repeats: Array
    originals: Array
    overall_shares: pd.Series
    """Each label's share of all rows."""

    def __len__(self) -> int:
        return len(self.repeats)

    @cached_property
    def n_disagreeing_by_chance(self) -> float:
        """Rows that are alike by nature may all have the usual label, but seldom all a rare one."""
        shares = pd.Series(np.concatenate([self.repeats, self.originals])).value_counts(normalize=True)
        overall = self.overall_shares.loc[shares.index]
        return float(len(self) * (1 - shares @ shares.where(overall >= _RARE_SHARE, overall)))

    def disagree_at_most(self, share_of_chance: float) -> bool:
        n_disagreeing = np.count_nonzero(self.repeats != self.originals)
        return bool(n_disagreeing <= share_of_chance * self.n_disagreeing_by_chance)


class _Sample:
    """Some rows, as a hash for each cell. A row's hash is their sum, so any column can be taken out."""

    def __init__(self, log: Log, inputs: list[Column]) -> None:
        rows = log.spool.sampled_rows(min(_MAX_ROWS, _MAX_CELLS // len(inputs)))
        self.share = len(rows) / len(log.rows)
        self._outcomes = log.rows.labels[rows]
        self._label_shares = pd.Series(self._outcomes).value_counts(normalize=True)
        self._row_ids = {
            column: log.spool.take(column, rows) for column in log.spooled if column.role == "id"
        }
        self._cells = {
            column: scramble(row_keys(log.spool.take(column, rows)) + np.uint64(place))
            for place, column in enumerate(inputs)
        }
        self._serials = {column for column in inputs if _are_serial(log.spool.take(column, rows))}
        self._hashes = self._sum(self._cells.values())

    def __len__(self) -> int:
        return len(self._outcomes)

    def is_serial(self, column: Column) -> bool:
        return column in self._serials

    def pairs(self, aside: frozenset[Column], but: frozenset[Column] | None = None) -> _Pairs:
        """The rows that repeat once these columns are set aside, less those that do with only `but` aside."""
        originals = first_rows(self._without(aside))
        known = np.arange(len(self)) if but is None else self._without(but)
        repeats = np.flatnonzero(known != known[originals])
        return _Pairs(self._outcomes[repeats], self._outcomes[originals[repeats]], self._label_shares)

    def n_copies(self, aside: frozenset[Column]) -> float:
        """How often the median row occurs in the whole log."""
        originals = first_rows(self._without(aside))
        return float(1 + np.median(np.bincount(originals)[originals] - 1) / self.share)

    def beats_chance(self, aside: frozenset[Column]) -> bool:
        """Whether more rows repeat than would with each column shuffled by itself."""
        random = np.random.default_rng(0)
        shuffled = self._sum(
            [random.permutation(cells) for column, cells in self._cells.items() if column not in aside]
        )
        n_by_chance = len(self) - len(pd.unique(shuffled))
        margin = 4 * np.sqrt(n_by_chance) + max(2, _MIN_SHARE * self.share * len(self))
        return bool(len(self.pairs(aside)) > 1.1 * n_by_chance + margin)

    def ids(self, aside: frozenset[Column]) -> list[Column]:
        events = np.unique(first_rows(self._without(aside)))
        columns = self._cells | self._row_ids
        return [
            column
            for column, cells in columns.items()
            if len(pd.unique(cells[events])) >= ID_SHARE * len(events)
        ]

    def _without(self, aside: frozenset[Column]) -> Array:
        return self._hashes - self._sum([self._cells[column] for column in aside])

    def _sum(self, columns: Collection[Array]) -> Array:
        return sum(columns, np.zeros(len(self), np.uint64))


class Overlap:
    """Collects the rows that would give held-out rows away, where a cut alone cannot keep them apart.

    The last file stays as it is, and its rows' kin in earlier files go.
    """

    def __init__(self, log: Log, remarks: Remarks) -> None:
        self._log = log
        self._remarks = remarks
        self._is_kin = np.zeros(len(log.parts), bool)
        self._is_late_copy = np.zeros(len(log.parts), bool)

    def add_torn_units(self, marker: str, what: str, *, is_sure: bool) -> None:
        units = self._log.rows.units
        if units is None or not (is_torn := self._in_later_file(units)).any():
            return
        fact = f"The files cut through {len(np.unique(units[is_torn])):,} {what} ({marker})."
        if is_sure:
            self._is_kin |= is_torn
            self._remarks.notes.append(f"{fact} Their {is_torn.sum():,} rows in earlier files are not used.")
        else:  # Published benchmarks are cut so, and their scores compare only on the rows as given.
            self._remarks.warnings.append(
                f"{fact} Held-out rows then have kin among the training rows, as new traffic will not. "
                "Give one file, and autoctr splits it."
            )

    def add_copies(self, repeats: Repeats) -> None:
        """A copy cannot stay with its event if it is in another file, or bears a later time."""
        log = self._log
        is_kin = self._in_later_file(repeats.originals)
        is_kin &= repeats.are_copies and is_kin.sum() > _FEW_COPIES * np.count_nonzero(log.parts)
        self._is_kin |= is_kin
        if log.clock and log.clock.column in repeats.aside:
            times = np.where(is_kin | (log.parts > 0), np.nan, log.clock.times)
            firsts = pd.Series(times).groupby(repeats.originals).transform("min").to_numpy()
            self._is_late_copy = times > firsts + ONE_MOMENT
        aside = " and ".join(sorted(repr(column.name) for column in repeats.aside))
        fact = f"{repeats.count:,} rows repeat another{f', but for {aside}' if aside else ''}."
        if n_unused := np.count_nonzero(is_kin | self._is_late_copy):
            self._remarks.notes.append(f"{fact} {n_unused:,} are not used, so that none is in two parts.")
        elif not log.parts.any():
            self._remarks.notes.append(f"{fact} Equal rows stay in one part.")

    def leave_out(self) -> None:
        log = self._log
        for part in range(log.parts.max()):
            if np.count_nonzero(self._is_kin[log.parts == part]) > _MAX_LEFT_OUT * log.sizes[part]:
                self._remarks.objections.append(
                    f"Most {PART_TITLES[part]} rows are in a later file too, or share a request with its "
                    "rows, so the scores would be too good.\n"
                    "  Give all rows as one file, and autoctr splits it."
                )
                return
        log.leave_out(self._is_kin | self._is_late_copy)

    def _in_later_file(self, keys: Array) -> Array:
        """Marks the rows whose key, a whole number from 0, a later part has too."""
        parts = self._log.parts
        last_parts = np.zeros(keys.max() + 1, parts.dtype)
        for part in range(1, parts.max() + 1):
            last_parts[keys[parts == part]] = part
        return parts < last_parts[keys]
