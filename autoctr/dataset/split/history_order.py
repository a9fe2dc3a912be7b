"""Orders each user's rows by the length of their histories, for a log that has no time.

A held-out click reappears in the histories of its user's later rows. If those rows train, as they do under a
random split, the test score is better than new traffic will give.
"""

import re

import numpy as np
import pandas as pd

from autoctr.dataset.log import Log
from autoctr.dataset.split.clock import Clock
from autoctr.dataset.split.requests import keys_of, units_of
from autoctr.rows import Ragged
from autoctr.schema import Column, name_key
from autoctr.values.keys import cross_keys

_MIN_CLICKS = 50
_MIN_GROWING_SHARE = 0.2
_USER_NAME = re.compile(r"uid|(user|customer|member|visitor|account|reviewer)_?(id)?")


def given_history(log: Log) -> Column | None:
    """A history that came with the rows. One that we build leaves out held-out clicks by itself."""
    return next((column for column in log.schema.with_role("history") if not column.is_built), None)


def grows_with_clicks(log: Log, history: Column) -> bool:
    """Whether a row's last two events and its clicked item, in that order, end another row's history."""
    events = log.spool.load(history)
    assert isinstance(events, Ragged)
    ends = events.offsets[1:]
    endings = cross_keys([events.values[ends[events.lengths > 2] - back] for back in (3, 2, 1)])
    clicked = np.flatnonzero((log.rows.clicks == 1) & (events.lengths > 1))
    if len(clicked) < _MIN_CLICKS:
        return False
    run = [events.values[ends[clicked] - back] for back in (2, 1)]
    run.append(log.spool.take(log.schema.named(history.of), clicked))
    # Items that merely go together are found as often backward.
    forward, backward = (np.isin(cross_keys(own), endings).mean() for own in (run, run[::-1]))
    return bool(forward - backward > _MIN_GROWING_SHARE)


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
