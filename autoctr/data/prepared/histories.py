"""Builds each user's history from a plain log of events."""

import numpy as np
import pandas as pd

from autoctr.data.arrays import Array, Ragged
from autoctr.data.schema import Column
from autoctr.data.values.keys import MISSING_KEY
from autoctr.errors import InputError

BUILT_LENGTH = 64
MAX_BUILT_EVENTS = 400_000_000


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
