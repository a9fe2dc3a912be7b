"""Finds the column that orders a log's rows in time, or says why none does."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from autoctr.dataset.log import Log
from autoctr.dataset.roles.names import words_of
from autoctr.dataset.split.clock import Clock
from autoctr.errors import InputError
from autoctr.rows import Rows
from autoctr.schema import Column, name_key
from autoctr.tasks.task import Array
from autoctr.values.parsing import Values

_FEW_MISSING = 0.01
_MAX_MISSING = 0.8
_SAMPLE_ROWS = 50_000
_DAYS_OF_WEEK = 7
_EVENT = "event impression request log logged served shown timestamp ts"
_SCHEDULE = "start starts started begin begins launch launched end ends ended"
_LOADING = "load loaded ingest ingested ingestion etl export exported inserted synced"
_STORING = "unnamed index idx row rownum line seq offset partition shard batch file filename source dump copy"
_OTHER = (
    "until expiry expires expiration deadline due birth birthday birthdate born dob signup sign registered "
    "registration joined since first last release released publish published upload uploaded "
    "install installed"
)
_USER = "user users userid uid customer customers member members visitor account household subscriber device"
_ITEM = "item items itemid product products sku movie movies video videos article articles app"
_CAMPAIGN = "campaign campaigns flight promotion experiment"
_COUNTER = "time ts timestamp date day week step period epoch"
_COUNTER_FILLERS = "event index idx id no num number n"
_CALENDAR = "month year"


def find_clock(log: Log, joined: Collection[str]) -> tuple[Clock | None, str | None]:
    """The time of the event or else of its campaign; without one, why the first date is no order.

    `joined` names the columns that come from side tables.
    """
    ranks: dict[Column, tuple[int, ...]] = {}
    reasons = []
    for column in log.schema.with_role("time"):
        times = log.spool.array(column)
        is_in_order = _is_in_order(times)
        is_named = _has_word(column.name, _EVENT)
        owner = None if is_named else next(iter(log.determinants.of(column)), None)
        reason = _why_unusable(times, log.rows)
        if not (reason or is_named):
            reason = _why_no_order(column, owner, column.name in joined, is_in_order)
        if reason:
            reasons.append(f"{column.name} {reason}")
            continue
        ranks[column] = (
            column.name not in joined,
            is_named or not _has_word(column.name, f"{_SCHEDULE} {_OTHER}"),
            not _has_word(column.name, _LOADING),
            np.isnan(times).mean() <= _FEW_MISSING,
            owner is None,
            not _has_word(column.name, "end ends ended"),
            is_in_order,
            len(np.unique(times[:: max(1, len(times) // _SAMPLE_ROWS)])),
        )
    if not ranks:
        return None, next(iter(reasons), None)
    best = max(ranks, key=ranks.__getitem__)
    is_scheduled = _has_word(best.name, _SCHEDULE) and bool(log.determinants.of(best))
    return Clock(best, log.spool.array(best), is_of_event=not (is_scheduled or best.name in joined)), None


def counts_time(name: str) -> bool:
    """Whether numbers under this name would count time, once the user has chosen them to split by."""
    return _has_word(name, f"{_COUNTER} {_CALENDAR} {_SCHEDULE} hour")


def is_named_bookkeeping(name: str) -> bool:
    """Whether the column says how a row was stored, and nothing of its event."""
    is_unnamed_index = name == "column1"
    return is_unnamed_index or words_of(name) in ([], ["id"]) or _has_word(name, f"{_LOADING} {_STORING}")


def counters(log: Log, as_clock: Callable[[Column], Clock | None]) -> Iterator[Clock]:
    """Numbers such as `day` or `ts` that run on, unlike a weekday, or a day beside its month."""
    is_cyclic = any(set(words_of(column.name)) & set(_CALENDAR.split()) for column in log.schema.columns)
    for column in log.spooled:
        if column.role not in ("number", "category", "id"):
            continue
        words = set(words_of(column.name)) - set(_COUNTER_FILLERS.split())
        is_scheduled = _is_campaigns_start(column, log)
        if not (is_scheduled or (len(words) == 1 and words <= set(_COUNTER.split()))):
            continue
        clock = as_clock(column)
        if clock is None or _why_unusable(clock.times, log.rows):
            continue
        # A bare `time` or `step` may as well be a duration, or a step of a funnel.
        is_plain = words.isdisjoint({"time", "step", "period"}) and not is_cyclic
        runs_on = is_plain and np.nanmax(clock.times) - np.nanmin(clock.times) > _DAYS_OF_WEEK
        if runs_on or _is_in_order(clock.times):
            yield replace(clock, is_of_event=not is_scheduled)


def _is_campaigns_start(column: Column, log: Log) -> bool:
    """A name such as `start_day`, unlike `start_bid`, and one value for each campaign."""
    words = set(words_of(column.name)) - set(f"{_COUNTER} {_COUNTER_FILLERS} {_CAMPAIGN}".split())
    if not words or not words <= set(_SCHEDULE.split()):
        return False
    return any(_has_word(owner.name, _CAMPAIGN) for owner in log.determinants.of(column))


def calendar(log: Log, joined: Collection[str], read: Callable[[Column], Values]) -> Clock | None:
    """The dates that the log's own columns `year`, `month` and perhaps `day` spell together."""
    names = {name_key(column.name): column.name for column in log.schema.columns if column.name not in joined}
    if not {"year", "month"} <= names.keys():
        return None
    units = [unit for unit in ("year", "month", "day") if unit in names]
    try:
        parts = {unit: read(Column(name=names[unit], role="number")) for unit in units}
    except InputError:
        return None
    dates = pd.to_datetime(pd.DataFrame({"day": 1} | parts), errors="coerce")
    times = ((dates - pd.Timestamp(0)) / pd.Timedelta(seconds=1)).to_numpy()
    if _why_unusable(times, log.rows):
        return None
    # No one column holds these times, so no model can read them from a row.
    return Clock(Column(name=", ".join(names[unit] for unit in units), role="time"), times, is_of_event=False)


def _why_unusable(times: Array, rows: Rows) -> str | None:
    is_timed = ~np.isnan(times)
    if is_timed.mean() < 1 - _MAX_MISSING:
        return f"is missing in {1 - is_timed.mean():.0%} of the rows"
    if np.nanmin(times) == np.nanmax(times):
        return "has only one value"
    if not is_timed.all() and np.ptp(rows.labels) and not np.ptp(rows.labels[is_timed]):
        return "is there for one value of the label only"
    return None


def _why_no_order(column: Column, owner: Column | None, is_joined: bool, is_in_order: bool) -> str | None:
    """New campaigns replace old ones, so their dates order the rows. Users and items stay on."""
    whose = f"{column.name} {owner.name if owner else ''}"
    reason = f"belongs to each {owner.name}, not to the event" if owner else "is not the time of the event"
    if _has_word(whose, _CAMPAIGN) and not _has_word(whose, f"{_USER} {_ITEM}"):
        return None
    if _has_word(column.name, _OTHER):
        return reason if owner or is_joined or not is_in_order else None
    if _has_word(column.name, _SCHEDULE):
        is_release = _has_word(column.name, "launch launched") and _has_word(whose, _ITEM)
        return reason if is_release or (_has_word(whose, _USER) and (is_joined or not is_in_order)) else None
    is_trait = is_joined or (owner is not None and _has_word(column.name, "created creation"))
    return reason if is_trait and _has_word(whose, f"{_USER} {_ITEM}") else None


def _is_in_order(times: Array) -> bool:
    steps = np.diff(times[~np.isnan(times)])
    return bool((steps >= 0).all() or (steps <= 0).all())


def _has_word(name: str, words: str) -> bool:
    return not set(words_of(name)).isdisjoint(words.split())
