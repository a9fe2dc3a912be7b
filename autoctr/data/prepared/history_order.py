"""Orders each user's rows by the length of their histories, for a log that has no time.

A held-out click reappears in the histories of its user's later rows. If those rows train, as they do under a
random split, the test score is better than new traffic will give.
"""

import re

import numpy as np
import pandas as pd

from autoctr.data.arrays import Ragged
from autoctr.data.prepared.clock import Clock
from autoctr.data.prepared.log import Log
from autoctr.data.prepared.requests import keys_of, units_of
from autoctr.data.schema import Column, name_key
from autoctr.data.values.keys import cross_keys

_MIN_ROWS = 50
_USER_NAME = re.compile(r"uid|(user|customer|member|visitor|account|reviewer)_?(id)?")


def given_history(log: Log) -> Column | None:
    """A history that came with the rows. One that we build leaves out held-out clicks by itself."""
    return next((column for column in log.schema.with_role("history") if not column.is_built), None)


def grows_with_clicks(log: Log, history: Column) -> bool:
    """Whether clicked items turn up as the next event of other rows' histories, as unclicked ones do not."""
    events = log.spool.load(history)
    assert isinstance(events, Ragged)
    ends = events.offsets[1:]
    long_ends = ends[events.lengths > 1]
    has_events = events.lengths > 0
    steps = cross_keys([events.values[long_ends - 2], events.values[long_ends - 1]])
    items = log.spool.array(log.schema.named(history.of))[has_events]
    is_next = np.isin(cross_keys([events.values[ends[has_events] - 1], items]), steps)
    clicks = log.rows.clicks[has_events] == 1
    if min(np.count_nonzero(clicks), np.count_nonzero(~clicks)) < _MIN_ROWS:
        return False
    after_click, after_other = is_next[clicks].mean(), is_next[~clicks].mean()
    return bool(after_click - after_other > 0.3 * (1 - after_other))


def likely_user(log: Log, history: Column) -> str:
    """The name of the category with the most values, the history's own aside."""
    categories = [column for column in log.schema.with_role("category") if column.name != history.of]
    n_values = {column.name: len(pd.unique(log.spool.array(column))) for column in categories}
    return max(n_values, key=n_values.__getitem__, default="COLUMN")


def clock_of_history(log: Log, history: Column, seed: int) -> Clock | None:
    """Place each row from 0 to 1 among its user's rows. None if no user is named, or no history changes."""
    user = next((column for column in log.spooled if _USER_NAME.fullmatch(name_key(column.name))), None)
    events = log.spool.load(history)
    if user is None or not isinstance(events, Ragged):
        return None
    users = units_of(keys_of(log.spool.load(user)))
    if pd.Series(keys_of(events)).groupby(users).nunique().max() == 1:
        return None
    lengths = pd.Series(events.lengths).groupby(users)
    n_earlier = lengths.rank(method="min").to_numpy() - 1
    n_tied = lengths.rank(method="max").to_numpy() - n_earlier
    # A random place within the tie gives users with few rows their fair share of the held-out ones.
    places = np.random.default_rng(seed).random(users.max() + 1)[users]
    clock = Clock(history, (n_earlier + places * n_tied) / np.bincount(users)[users])
    return clock if log.rows.units is None else clock.by_unit(log.rows.units)
