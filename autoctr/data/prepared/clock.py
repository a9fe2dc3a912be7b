"""Finds the column that says when each event happened."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from autoctr.data.arrays import Array
from autoctr.data.inference.names import words_of
from autoctr.data.prepared.spool import Spool
from autoctr.data.schema import Column, Schema

_MAX_MISSING_SHARE = 0.01
_SAMPLE_ROWS = 50_000
_OTHER_TIME = (
    "end ends ended until expiry expires expiration deadline due start starts started begin launch launched "
    "birth birthday birthdate born dob signup registered registration joined since first last release "
    "released publish published upload uploaded install installed"
)
_EVENT_TIME = "event impression request log logged served shown timestamp ts"


@dataclass(frozen=True)
class Clock:
    """When each row happened."""

    column: Column
    times: Array
    """Seconds since 1970 for a time column, and else whatever the column counts. Some may be NaN."""

    def at(self, rows: Array) -> Self:
        return type(self)(self.column, self.times[rows])

    def by_unit(self, units: Array) -> Self:
        """With each row at the time of its unit's first row, so that no cut falls inside a unit."""
        firsts = np.full(units.max() + 1, np.nan)
        np.fmin.at(firsts, units, self.times)
        return type(self)(self.column, firsts[units])

    def holds_out_later_rows(self, n_train: int) -> bool:
        """Whether the rows after the first `n_train` all come at or after the last of those."""
        if np.isnan(self.times[:n_train]).all():
            return False
        first = np.nanmin(self.times[:n_train])
        last = np.nanmax(self.times[:n_train])
        return bool(first < last <= np.nanmin(self.times[n_train:], initial=np.inf))

    def describe(self, time: float) -> str:
        return describe_time(time) if self.column.role == "time" else f"{time:.12g}"


def describe_time(seconds: float) -> str:
    moment = np.datetime_as_string(np.datetime64(int(seconds), "s"), unit="m")
    return moment.replace("T", " ").removesuffix(" 00:00")


def find_clock(schema: Schema, spool: Spool) -> Clock | None:
    """The time of the event, as opposed to a date that belongs to a user, an ad or a campaign."""
    ranks: dict[Column, tuple[bool, bool, bool, int]] = {}
    for column in schema.with_role("time"):
        times = spool.array(column)
        words = set(words_of(column.name))
        is_named = not words.isdisjoint(_EVENT_TIME.split())
        is_in_order = bool((np.diff(times) >= 0).all() or (np.diff(times) <= 0).all())
        n_distinct = len(np.unique(times[:: max(1, len(times) // _SAMPLE_ROWS)]))
        if np.isnan(times).mean() > _MAX_MISSING_SHARE or n_distinct < 2:
            continue
        is_named_otherwise = not is_named and not words.isdisjoint(_OTHER_TIME.split())
        if is_named_otherwise and not is_in_order:
            continue
        is_own = is_named or not _follows_from_a_category(times, schema, spool)
        ranks[column] = (not is_named_otherwise, is_own, is_in_order, n_distinct)
    if not ranks:
        return None
    best = max(ranks, key=ranks.__getitem__)
    return Clock(best, spool.array(best))


def _follows_from_a_category(times: Array, schema: Schema, spool: Spool) -> bool:
    """Whether some category's values each recur at one time, as a campaign has one end."""
    if len(schema.with_role("time")) < 2:
        return False
    sample = pd.Series(times[:_SAMPLE_ROWS])
    for column in schema.with_role("category"):
        n_times = sample.groupby(spool.array(column)[:_SAMPLE_ROWS]).nunique()
        if 1 < len(n_times) < len(sample) / 20 and (n_times <= 1).mean() > 0.98 and sample.nunique() > 1:
            return True
    return False
