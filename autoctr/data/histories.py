"""Users' histories: recognising one among the lists, and building one from a plain log of events."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from autoctr.data.arrays import Array, Ragged
from autoctr.data.cells import to_keys, to_lists
from autoctr.data.keys import MISSING_KEY
from autoctr.data.schema import Column
from autoctr.errors import InputError

BUILT_LENGTH = 64
MAX_BUILT_EVENTS = 400_000_000
_HISTORY_NAME = r"hist|seq|recent|prev|past|last|behavio|click|view|watch|bought|purchas"
_USER_NAME = r"user|uid|customer|member|visitor|session"
_MIN_LIKENESS, _NAME_BONUS = 0.7, 0.3
_MIN_NUMBERED_VALUES = 50
"""Two short runs of codes, such as 1 to 20, are alike by chance."""


def as_history(column: Column, columns: Sequence[Column], cells: Mapping[str, pa.Array]) -> Column:
    """The list as the history of the category whose values it holds, if there is one."""
    events = to_lists(cells[column.name], column).values
    is_named = bool(re.search(_HISTORY_NAME, column.name.lower()))
    if not len(events) or (not is_named and len(np.unique(events)) < _MIN_NUMBERED_VALUES):
        return column

    def fit(other: Column) -> float:
        name, likeness = other.name.lower(), _likeness(events, to_keys(cells[other.name]))
        shares_word = any(word in column.name.lower() for word in re.findall(r"[a-z]{3,}", name))
        hints = is_named + shares_word - bool(re.search(_USER_NAME, name))
        return likeness + _NAME_BONUS * hints if likeness > _MIN_LIKENESS - _NAME_BONUS else 0

    fits = {other.name: fit(other) for other in columns if other.role == "category"}
    best = max(fits, key=fits.__getitem__, default=None)
    if best is None or fits[best] < _MIN_LIKENESS:
        return column
    return column.replace(role="history", of=best, reason=f"lists of values of {best}")


def _likeness(events: Array, values: Array) -> float:
    """How far two distributions overlap, where 1 is as far as two halves of `values` do."""
    values = values[values != MISSING_KEY]
    if len(values) < 2:
        return 0
    first, second = np.array_split(np.random.default_rng(0).permutation(values), 2)
    drawn = np.random.default_rng(0).choice(events, len(second))
    return min(1, _overlap(first, drawn) / max(_overlap(first, second), 0.01))


def _overlap(first: Array, second: Array) -> float:
    codes, distinct = pd.factorize(np.concatenate([first, second]))
    shares = (
        np.bincount(part, minlength=len(distinct)) / len(part) for part in np.split(codes, [len(first)])
    )
    return np.minimum(*shares).sum()


def build_history(column: Column, users: Array, items: Array, times: Array, labels: Array) -> Ragged:
    """For each row, its user's events at strictly earlier times, oldest first."""
    is_placed = (users != MISSING_KEY) & ~np.isnan(times)
    is_event = is_placed & (items != MISSING_KEY) & ((labels == 1) | (column.events == "all"))
    # One number orders rows by user and then by time, so both ends of a history are a binary search away.
    distinct_times, moments = np.unique(np.nan_to_num(times), return_inverse=True)
    user_starts = pd.factorize(users)[0] * len(distinct_times)
    places = user_starts + moments
    events = np.flatnonzero(is_event)
    events = events[np.argsort(places[events], kind="stable")]
    firsts, ends = (np.searchsorted(places[events], bound) for bound in (user_starts, places))
    lengths = np.minimum(ends - firsts, column.max_length or BUILT_LENGTH) * is_placed
    if lengths.sum() > MAX_BUILT_EVENTS:
        raise InputError(
            f"the history {column.name!r} would hold {lengths.sum():,} events, and the limit is "
            f"{MAX_BUILT_EVENTS:,}; lower its `max_length`"
        )
    return Ragged.from_spans(ends - lengths, lengths, items[events])
