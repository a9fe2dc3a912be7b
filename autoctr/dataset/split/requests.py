"""Finds the rows that were shown together, and makes them units, which no split, fold or sample parts."""

import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from autoctr.dataset.log import Log
from autoctr.dataset.roles.names import has_word
from autoctr.dataset.split.duplicates import Repeats
from autoctr.dataset.split.time_column import ONE_MOMENT, Clock
from autoctr.dataset.spool import Spool
from autoctr.errors import InputError
from autoctr.rows import MISSING_KEY, Rows, cross_keys, row_keys, scramble
from autoctr.schema import Column, name_key
from autoctr.tasks.task import Array
from autoctr.values.keys import units_of
from autoctr.values.parsing import Values

_FIRST_ROWS = 10_000
_MAX_COARSE_TIMES = 50

_SAMPLE_ROWS = 200_000
_MIN_REQUESTS = 30
_MAX_MEAN_SIZE = 300
_NEARLY_ALL = 0.95
_SURE_ERRORS = 5
_TELLING_AUC = 0.65
_DECISIVE_AUC = 0.75
_MAX_SESSION_SIZE = 20
_REQUEST_NAME = (
    r"(request|req|impression|imp|query|search|srch|auction|page_?view|pv|slate|session|visit)"
    r"_?(id|key|uuid|no|token)$"
    r"|^(request|impression|qid|auction|slate|session)$"
)
_SAME_TIME = "rows that share a value share their time"
_LASTING_WORDS = (
    "user userid uid customer member visitor account device cookie ip item itemid ad adid product sku movie "
    "video article campaign creative advertiser publisher site app shop store household"
)

_MAX_ROWS = 200_000
_MAX_CELLS = 4_000_000
_MIN_STICKINESS = 0.45
"""A column that is constant over requests of two rows repeats the row above half the time, beyond chance."""
_SURE_RIVALRY = 8
_MAX_MEAN_SIZE_BY_CLICKS = 30


@dataclass
class Units:
    """Gives a log's rows their units and their groups."""

    log: Log
    notes: list[str]
    """What the user should be told is added here."""
    whole: Column | None
    """The column whose values are held out whole."""
    is_by_time: bool
    repeats: Repeats | None
    may_change_roles: bool
    doubts_ids: bool
    _implied_by: str | None = None

    @property
    def marker(self) -> str | None:
        """The words for what marks the units, if the user would call them requests or values."""
        column = self.whole or self.log.schema.single("request")
        return repr(column.name) if column else self._implied_by

    @property
    def is_named(self) -> bool:
        """Whether one column marks the units."""
        return self._implied_by is None or self.whole is not None

    def join_requests(self) -> None:
        log = self.log
        keys = log.read("request")
        if keys is None and log.rows.impressions is None:
            keys = self._found_requests()
            keys = self._implied_requests() if keys is None else keys
        elif keys is None and log.schema.format > 2:
            keys = self._found_requests()
        units = None if keys is None else units_of(keys)
        groups = log.read("group")
        if groups is None and log.read("request") is not None:
            groups = units
        log.with_arrays(units=units, groups=groups)
        if units is not None and log.rows.impressions is None:
            clicks = np.bincount(units, log.rows.clicks)[np.unique(units)]
            if not np.ptp(clicks) and log.rows.task.kind == "binary":
                self.notes.append(
                    f"Every request has exactly {clicks[0]:.0f} click(s), as when negatives are sampled. "
                    "Probabilities then hold for such requests, and not for all traffic."
                )

    def _found_requests(self) -> Array | None:
        log = self.log
        inputs = log.schema.features
        sources = {name for history in log.schema.with_role("history") for name in (history.of, history.user)}
        sources |= {column.name for column in self.repeats.ids} if self.repeats else set()

        def is_open(column: Column) -> bool:
            is_source = column.name in sources or log.schema.is_source(column)
            if is_source or column.vectors or column.hash_buckets or column == self.whole:
                return False
            if column not in inputs:
                return column.role in ("id", "ignored")
            if not self.may_change_roles:
                return not _is_id(column) or self.doubts_ids
            return not _is_id(column) or column.guessed or column.role == "group"

        found = _find_requests(filter(is_open, log.spooled), log.spool, log.rows, log.clock)
        if found is None or (log.clock and found.column == log.clock.column and not log.schema.split.by):
            return None
        keys = log.spool.keys(found.column)
        if _is_id(found.column) and (self.may_change_roles or found.column not in inputs):
            log.change(Column(name=found.column.name, role="request", reason=found.reason))
        else:
            self.notes.append(f"Rows with the same {found.column.name!r} stay together: {found.reason}.")
        return keys

    def _implied_requests(self) -> Array | None:
        log = self.log
        # A split by fine times keeps requests whole by itself.
        has_fine_times = log.clock and len(np.unique(log.clock.times[:_FIRST_ROWS])) > _MAX_COARSE_TIMES
        if self.whole or (self.is_by_time and has_fine_times):
            return None
        inputs = [column for column in log.schema.features if not column.is_built]
        found = _find_implied_requests(inputs, log.spool, log.rows.clicks)
        if found is None:
            return None
        names = ", ".join(map(repr, found.names))
        self.notes.append(f"Rows with the same {names} are taken for one request, since {found.reason}.")
        self._implied_by = f"rows with the same {names}"
        keys = found.keys
        return cross_keys([keys, row_keys(log.clock.times)]) if log.clock and self.is_by_time else keys

    def join_repeats(self, originals: Array) -> None:
        """Put a repeated row in its original's unit. A request goes there only if all its rows repeat."""
        units = self.log.rows.units
        if units is None:
            self.log.with_arrays(units=originals.astype(np.int32))
            return
        homes = np.arange(units.max() + 1, dtype=np.int32)
        homes[units] = units[originals]
        has_new_rows = np.unique(units[units[originals] == units])
        homes[has_new_rows] = has_new_rows
        self.log.with_arrays(units=homes[units])

    def join_values(self, column: Column, values: Values) -> None:
        """Make each value of the column a unit, in place of the requests that it holds."""
        log = self.log
        units = units_of(row_keys(values))
        requests = log.rows.units
        if requests is not None and log.read("request") is not None:
            of_first_row = pd.Series(units).groupby(requests).transform("first").to_numpy()
            is_torn = of_first_row != units
            if is_torn.mean() > 0.05:
                n_torn = len(np.unique(requests[is_torn]))
                raise InputError(
                    f"the rows cannot be split by {column.name!r}: {n_torn:,} requests hold several of its "
                    "values, and a request's rows must stay together"
                )
            units = of_first_row
        log.with_arrays(units=units)


@dataclass(frozen=True)
class _Requests:
    column: Column
    reason: str


@dataclass(frozen=True)
class _Sharing:
    """For a sample of one column's values, the rows that share each."""

    sizes: Array
    clicks: Array
    are_adjacent: Array
    seconds_apart: Array | None
    chance_of_same_time: float
    n_values: int
    """An estimate for the whole column, which counts values that only one row has too."""
    share_repeated: float

    @classmethod
    def of(cls, keys: Array, labels: Array, times: Array | None) -> Self | None:
        """None unless many values are each shared by a few rows."""
        # Sampled by key, so that a request is whole however far apart its rows are.
        thinning = max(1, len(keys) // _SAMPLE_ROWS)
        rows = np.flatnonzero((keys != MISSING_KEY) & (scramble(keys) % np.uint64(thinning) == 0))
        codes, distinct = pd.factorize(keys[rows])
        sizes = np.bincount(codes)
        is_repeated = sizes > 1
        if is_repeated.sum() < _MIN_REQUESTS or sizes.mean() > _MAX_MEAN_SIZE:
            return None
        if sizes[is_repeated].sum() * thinning < len(keys) / 4:
            return None

        def spread(values: Array) -> Array:
            by_value = pd.Series(values).groupby(codes)
            return (by_value.max() - by_value.min()).to_numpy()[is_repeated]

        chance = 1.0
        if times is not None:
            strangers = np.random.default_rng(0).permutation(times[rows])
            chance = float(np.mean(np.abs(np.diff(strangers)) <= ONE_MOMENT))
        return cls(
            sizes=sizes[is_repeated],
            clicks=np.bincount(codes, labels[rows])[is_repeated],
            are_adjacent=spread(rows) == sizes[is_repeated] - 1,
            seconds_apart=None if times is None else spread(times[rows]),
            chance_of_same_time=chance,
            n_values=len(distinct) * thinning,
            share_repeated=float(is_repeated.mean()),
        )


def _find_requests(
    columns: Iterable[Column], spool: Spool, rows: Rows, clock: Clock | None
) -> _Requests | None:
    """The likeliest of these columns: an id before a number or a list, and then the one with most values.

    Among counted rows it is the one with fewest: an experiment, and not its variants.
    """
    found: dict[tuple[bool, int], _Requests] = {}
    lasting_sizes: list[int] = []
    for column in sorted(columns, key=_is_named_lasting, reverse=True):
        is_timed = clock is not None and clock.column.role == "time" and clock.column != column
        times = clock.times if clock and is_timed else None
        sharing = _Sharing.of(spool.keys(column), rows.clicks, times)
        if sharing is None:
            continue
        if _is_named_lasting(column):
            lasting_sizes.append(sharing.n_values)
        # A column with as many values as there are users, say, is likely a trait of theirs.
        is_lasting = any(abs(sharing.n_values - size) <= 0.02 * size for size in lasting_sizes)
        is_counted = rows.impressions is not None
        if reason := (_evidence_in_counts if is_counted else _evidence)(column, sharing, is_lasting):
            rank = -sharing.n_values if is_counted else sharing.n_values
            found.setdefault((_is_id(column), rank), _Requests(column, reason))
    return found[max(found)] if found else None


def doubt_of_lasting(column: Column, counts: Array, auc: float) -> tuple[str, bool] | None:
    """Ask whether the column marks sessions, which a random split would let the model memorise.

    `counts` has the rows of each value. Lasting ids, unlike sessions, mostly have a long tail. Returns the
    question, and whether so much of the score hangs on it that it must be answered first.
    """
    mean_size = counts.mean()
    is_even = len(counts) >= _MIN_REQUESTS and 2 <= mean_size <= 50 and counts.max() <= 10 * mean_size
    if auc < _TELLING_AUC or not is_even or _is_named_lasting(column) or not column.guessed:
        return None
    question = (
        f"Column {column.name!r} has an AUC of {auc:.3f}, with about {mean_size:.0f} rows for each value, "
        "so a random split lets a model learn them by heart.\n"
        f"  If its values will not come back, as a session's do not: --request {shlex.quote(column.name)}\n"
        f"  If they will, as a user's do: --role {shlex.quote(f'{column.name}=category')}"
    )
    return question, bool(auc >= _DECISIVE_AUC and mean_size <= _MAX_SESSION_SIZE)


def _is_id(column: Column) -> bool:
    """Whether its values only name things. A number or a list that marks requests is still worth learning."""
    return column.role not in ("number", "time", "list", "history", "text")


def _is_named_request(column: Column) -> bool:
    return _is_id(column) and bool(re.search(_REQUEST_NAME, name_key(column.name)))


def _is_named_lasting(column: Column) -> bool:
    """Whether the name is that of something which outlives a request, such as a user or an item."""
    return not _is_named_request(column) and has_word(column.name, _LASTING_WORDS)


def _evidence(column: Column, sharing: _Sharing, is_lasting: bool) -> str | None:
    """Why the rows that share a value must have been shown together, if they must."""
    if _share_their_time(sharing, is_lasting):
        return _SAME_TIME
    if sharing.seconds_apart is not None and np.mean(sharing.seconds_apart > 86_400) > 0.5:
        return None
    if _lacks_second_clicks(sharing):
        return "rows that share a value seldom get two clicks"
    if _is_named_request(column):
        return "named like a request, and shared by a few rows"
    if is_lasting:
        return None
    if sharing.are_adjacent.mean() >= _NEARLY_ALL:
        return "rows that share a value follow each other"
    if sharing.share_repeated >= _NEARLY_ALL and not np.ptp(sharing.sizes) and not np.ptp(sharing.clicks):
        return "every value has as many rows and clicks as the others"
    return None


def _evidence_in_counts(column: Column, sharing: _Sharing, is_lasting: bool) -> str | None:
    """A report is sorted and has clicks in every row, so only its times tell. A day's name is no request."""
    is_finer_than_time = sharing.n_values * sharing.chance_of_same_time > 2
    return (
        _SAME_TIME
        if _is_id(column) and is_finer_than_time and _share_their_time(sharing, is_lasting)
        else None
    )


def _share_their_time(sharing: _Sharing, is_lasting: bool) -> bool:
    if sharing.seconds_apart is None or sharing.chance_of_same_time >= (0.002 if is_lasting else 0.2):
        return False
    return bool(np.mean(sharing.seconds_apart <= ONE_MOMENT) >= _NEARLY_ALL)


def _lacks_second_clicks(sharing: _Sharing) -> bool:
    """Whether a click seldom shares its value with another, where independent rows often would."""
    click_rate = sharing.clicks.sum() / sharing.sizes.sum()
    chance_of_another = 1 - (1 - click_rate) ** (sharing.sizes - 1)
    n_expected = click_rate * sharing.sizes @ chance_of_another
    n_found = sharing.clicks[sharing.clicks > 1].sum()
    # Such clicks come in pairs, which doubles their variance.
    return bool(n_found < min(n_expected / 2, n_expected - _SURE_ERRORS * (2 * n_expected) ** 0.5))


@dataclass(frozen=True)
class _ImpliedRequests:
    names: list[str]
    keys: Array
    """The rows of one request share a key."""
    reason: str


def _find_implied_requests(columns: Sequence[Column], spool: Spool, labels: Array) -> _ImpliedRequests | None:
    """Requests that no column names: rows that share all of several columns, such as a user and a page.

    It judges by the log's first rows, which keeps neighbours together.
    """
    n_rows = min(_MAX_ROWS, _MAX_CELLS // max(1, len(columns)))
    codes = {column: pd.factorize(row_keys(spool.load(column)[:n_rows]))[0] for column in columns}
    if shared := _shared_by_neighbours(codes):
        runs = np.cumsum(_starts_run(spool.joint_keys(shared)), dtype=np.uint64)
        return _ImpliedRequests([column.name for column in shared], runs, "they follow each other")
    if shared := _shared_by_rivals(codes, labels[:n_rows]):
        reason = "a click on one makes a click on another less likely"
        return _ImpliedRequests([column.name for column in shared], spool.joint_keys(shared), reason)
    return None


def _shared_by_neighbours(codes: dict[Column, Array]) -> list[Column]:
    """Return the columns that stay the same over short runs of rows, unless the file is only sorted."""
    sticky = [column for column in codes if _stickiness(codes[column]) >= _MIN_STICKINESS]
    if len(sticky) in (0, len(codes)):  # A request shows different things.
        return []
    is_start = _starts_run(_joint([codes[column] for column in sticky]))
    n_runs = np.count_nonzero(is_start)
    if n_runs < _MIN_REQUESTS or not 1.5 <= len(is_start) / n_runs <= _MAX_MEAN_SIZE:
        return []
    sizes = np.diff(np.flatnonzero(is_start), append=len(is_start))
    if sizes[sizes > _MAX_MEAN_SIZE].sum() > len(is_start) / 2:  # Many tiny runs can hide a few huge ones.
        return []
    by_run = [codes[column][is_start] for column in sticky]
    is_sorted_by_one = any(_n_repeats(firsts) <= 0.02 * n_runs for firsts in by_run)
    random = np.random.default_rng(0)
    n_by_chance = _n_repeats(_joint([random.permutation(firsts) for firsts in by_run]))
    is_sorted_by_several = n_by_chance >= 10 and _n_repeats(_joint(by_run)) < n_by_chance / 10
    return [] if is_sorted_by_one or is_sorted_by_several else sticky


def _shared_by_rivals(codes: dict[Column, Array], labels: Array) -> list[Column]:
    """Return the columns whose rows compete for a click, as a positive does with its sampled negatives.

    Columns are added one at a time, for as long as that makes the rivalry surer.
    """
    if labels.min() == labels.max():
        return []
    residuals = (labels - labels.mean()) / labels.std()
    shared: list[Column] = []
    groups = np.zeros(len(labels), np.int64)
    rivalry = 0.0
    while others := [column for column in codes if column not in shared]:
        rivalries = {column: _rivalry(_joint([groups, codes[column]]), residuals) for column in others}
        best = max(rivalries, key=rivalries.__getitem__)
        if rivalries[best] <= 1.01 * rivalry:
            break
        shared.append(best)
        groups = _joint([groups, codes[best]])
        rivalry = rivalries[best]
    n_groups = groups.max() + 1
    # Groups that are hardly finer than one column are its users, say, who do come back.
    is_fine = all(n_groups >= 2 * (codes[column].max() + 1) for column in shared)
    is_small = len(labels) / n_groups <= _MAX_MEAN_SIZE_BY_CLICKS
    return shared if rivalry >= _SURE_RIVALRY and is_fine and is_small else []


def _rivalry(groups: Array, residuals: Array) -> float:
    """Return by how many standard errors the labels of two rows in one group disagree more than by chance."""
    sizes = np.bincount(groups)
    sums = np.bincount(groups, residuals)
    agreement = (sums @ sums - residuals @ residuals) / 2
    n_pairs = int(sizes @ (sizes - 1)) // 2
    return float(-agreement / np.sqrt(max(1, n_pairs)))


def _stickiness(codes: Array) -> float:
    """Return how often a row repeats the one above, where 0 is chance and 1 is always."""
    chance = np.sum(np.square(np.bincount(codes) / len(codes)))
    return float((1 - _starts_run(codes).mean() - chance) / (1 - chance)) if chance < 1 else 0.0


def _starts_run(keys: Array) -> Array:
    return np.append(True, keys[1:] != keys[:-1])


def _joint(columns: Sequence[Array]) -> Array:
    """Number the combinations of these columns' codes from 0."""
    joint = columns[0]
    for codes in columns[1:]:
        joint = pd.factorize(joint * (codes.max() + 1) + codes)[0]
    return joint


def _n_repeats(codes: Array) -> int:
    return len(codes) - len(pd.unique(codes))
