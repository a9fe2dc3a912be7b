"""Finds the column whose values mark rows that were shown together."""

import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from autoctr.dataset.roles.names import words_of
from autoctr.dataset.split.clock import ONE_MOMENT, Clock
from autoctr.dataset.spool import Spool
from autoctr.rows import Ragged, Rows
from autoctr.schema import Column, name_key
from autoctr.tasks.task import Array
from autoctr.values.keys import MISSING_KEY, scramble
from autoctr.values.parsing import Values

_SAMPLE_ROWS = 200_000
MIN_REQUESTS = 30
MAX_MEAN_SIZE = 300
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
_LASTING_WORDS = (
    "user userid uid customer member visitor account device cookie ip item itemid ad adid product sku movie "
    "video article campaign creative advertiser publisher site app shop store household"
)


@dataclass(frozen=True)
class Requests:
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
        if is_repeated.sum() < MIN_REQUESTS or sizes.mean() > MAX_MEAN_SIZE:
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


def find_requests(
    columns: Iterable[Column], spool: Spool, rows: Rows, clock: Clock | None
) -> Requests | None:
    """The likeliest of these columns: an id before a number or a list, and then the one with most values."""
    found: dict[tuple[bool, int], Requests] = {}
    lasting_sizes: list[int] = []
    for column in sorted(columns, key=is_named_lasting, reverse=True):
        is_timed = clock is not None and clock.column.role == "time" and clock.column != column
        times = clock.times if clock and is_timed else None
        sharing = _Sharing.of(keys_of(spool.load(column)), rows.clicks, times)
        if sharing is None:
            continue
        if is_named_lasting(column):
            lasting_sizes.append(sharing.n_values)
        # A column with as many values as there are users, say, is likely a trait of theirs.
        is_lasting = any(abs(sharing.n_values - size) <= 0.02 * size for size in lasting_sizes)
        if reason := _evidence(column, sharing, is_lasting):
            found.setdefault((is_id(column), sharing.n_values), Requests(column, reason))
    return found[max(found)] if found else None


def doubt_of_lasting(column: Column, counts: Array, auc: float) -> tuple[str, bool] | None:
    """Ask whether the column marks sessions, which a random split would let the model memorise.

    `counts` has the rows of each value. Lasting ids, unlike sessions, mostly have a long tail. Returns the
    question, and whether so much of the score hangs on it that it must be answered first.
    """
    mean_size = counts.mean()
    is_even = len(counts) >= MIN_REQUESTS and 2 <= mean_size <= 50 and counts.max() <= 10 * mean_size
    if auc < _TELLING_AUC or not is_even or is_named_lasting(column) or not column.guessed:
        return None
    question = (
        f"Column {column.name!r} has an AUC of {auc:.3f}, with about {mean_size:.0f} rows for each value, "
        "so a random split lets a model learn them by heart.\n"
        f"  If its values will not come back, as a session's do not: --request {shlex.quote(column.name)}\n"
        f"  If they will, as a user's do: --role {shlex.quote(f'{column.name}=category')}"
    )
    return question, bool(auc >= _DECISIVE_AUC and mean_size <= _MAX_SESSION_SIZE)


def is_id(column: Column) -> bool:
    """Whether its values only name things. A number or a list that marks requests is still worth learning."""
    return column.role not in ("number", "time", "list", "history")


def keys_of(values: Values) -> Array:
    """One key for each row, whatever the column holds."""
    if isinstance(values, Ragged):
        return values.sums(scramble(values.values))
    if values.dtype == np.uint64:
        return values
    return np.where(np.isnan(values), MISSING_KEY, scramble((values + 0.0).view(np.uint64) + np.uint64(1)))


def units_of(keys: Array) -> Array:
    """Numbers the keys from 0. A row with no key is a unit of its own."""
    units, distinct = pd.factorize(keys)
    is_missing = keys == MISSING_KEY
    units[is_missing] = len(distinct) + np.arange(is_missing.sum())
    return units.astype(np.int32)


def _is_named_request(column: Column) -> bool:
    return is_id(column) and bool(re.search(_REQUEST_NAME, name_key(column.name)))


def is_named_lasting(column: Column) -> bool:
    """Whether the name is that of something which outlives a request, such as a user or an item."""
    return not _is_named_request(column) and not set(words_of(column.name)).isdisjoint(_LASTING_WORDS.split())


def _evidence(column: Column, sharing: _Sharing, is_lasting: bool) -> str | None:
    """Why the rows that share a value must have been shown together, if they must."""
    if sharing.seconds_apart is not None:
        is_time_fine = sharing.chance_of_same_time < (0.002 if is_lasting else 0.2)
        if is_time_fine and np.mean(sharing.seconds_apart <= ONE_MOMENT) >= _NEARLY_ALL:
            return "rows that share a value share their time"
        if np.mean(sharing.seconds_apart > 86_400) > 0.5:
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


def _lacks_second_clicks(sharing: _Sharing) -> bool:
    """Whether a click seldom shares its value with another, where independent rows often would."""
    click_rate = sharing.clicks.sum() / sharing.sizes.sum()
    chance_of_another = 1 - (1 - click_rate) ** (sharing.sizes - 1)
    n_expected = click_rate * sharing.sizes @ chance_of_another
    n_found = sharing.clicks[sharing.clicks > 1].sum()
    # Such clicks come in pairs, which doubles their variance.
    return bool(n_found < min(n_expected / 2, n_expected - _SURE_ERRORS * (2 * n_expected) ** 0.5))
