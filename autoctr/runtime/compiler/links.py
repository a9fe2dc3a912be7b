"""The graph forms of links and of the numbers that are read off them, which they give to the last bit."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from autoctr.features.encoder import Encoder
from autoctr.features.event_statistics import FADED, PRIOR_EVENTS, EventMean, EventTrend, Statistic
from autoctr.features.links import Link, Sum
from autoctr.features.many_table import COUNT
from autoctr.features.tallies import FIRST, LAST, SUMS
from autoctr.runtime.compiler.builder import Slot, Symbol, concat, slots_of, stack
from autoctr.runtime.compiler.forms import Text, form, key_of
from autoctr.runtime.compiler.key_tables import UNSEEN, KeyTable, any_missing, crossed, table_arrays
from autoctr.runtime.compiler.sets import Sets, added_up, members_of
from autoctr.tasks.task import Array

_N_TIMES = 2


class Reading(NamedTuple):
    """As a link's `Reading`, in single precision. The totals are the same for all rows."""

    since_first: Slot
    since_last: Slot
    n_keys: Slot
    sums: dict[Sum, Slot]
    totals: dict[Sum, Symbol]


class LinkTable(NamedTuple):
    """What a link has in place of its table's `Sweep`."""

    table: KeyTable
    sections: dict[str, int]


def links_of(encoder: Encoder) -> list[Link]:
    features = encoder.graph.features.values() if encoder.graph else ()
    return [feature for feature in features if isinstance(feature, Link)]


def link_state(encoder: Encoder) -> dict[str, Array]:
    """A section for each link. A line has minus its age, its recency, its weight as a key, and its sums."""
    links = links_of(encoder)
    if not links:
        return {}
    sections = [link.arrays["keys"][1:] for link in links]
    arrays = table_arrays("links", sections)
    cells = []
    for section, (link, keys) in enumerate(zip(links, sections, strict=True)):
        found = link.tallies.standing(np.append(np.int64(UNSEEN).view(np.uint64), keys))
        latest, scales = link.scales_of(found.overall[:1])
        times = np.abs(latest - found.lines[:, [FIRST, LAST]])
        times[1:, 0] *= -1
        cells.append(np.column_stack([times, found.n_keys, found.lines[:, SUMS:] / scales]))
        arrays[f"links.totals.{section}"] = (found.overall[0, SUMS:] / scales[0]).astype(np.float32)
    sizes, widths = np.array([(part.size, part.shape[1]) for part in cells]).T
    arrays["links.origins"] = sizes.cumsum() - sizes - arrays["links.starts"] * widths
    return arrays | {"links.cells": np.concatenate(cells, axis=None)}


@form("link")
def links(
    features: Sequence[Link], tables: Sequence[LinkTable], *keys: Sequence[Slot | Text | Symbol | Sets]
) -> list[Reading]:
    table = tables[0].table
    sections = [tables[0].sections[link.name] for link in features]
    widths = [_N_TIMES + 1 + len(link.sums) for link in features]
    cells: dict[int, list[Slot]] = {}
    if plain := [place for place, last in enumerate(keys[-1]) if isinstance(last, Slot | Text)]:
        parts = [_stacked_keys([part[place] for place in plain]) for part in keys]
        asked = (
            any_missing(parts).where(UNSEEN, crossed(parts[:-1]) + parts[-1]) if len(parts) > 1 else parts[0]
        )
        asked = asked if len(parts) > 1 else asked.equals(0).where(UNSEEN, asked)
        their_widths = [widths[place] for place in plain]
        found = _cells(table, asked, [sections[place] for place in plain], their_widths).cast(np.float32)
        slots = iter(slots_of(found, sum(their_widths)))
        cells = {place: [next(slots) for _ in range(widths[place])] for place in plain}
    readings = []
    for place, (link, section, width) in enumerate(zip(features, sections, widths, strict=True)):
        *firsts, last = (part[place] for part in keys)
        slots_ = cells.get(place) or slots_of(_of_sets(table, firsts, last, section, width), width)
        totals = {read: table[f"totals.{section}"].cut(n, n + 1, axis=0) for n, read in enumerate(link.sums)}
        since_first, since_last, n_keys, *sums = slots_
        readings.append(
            Reading(since_first, since_last, n_keys, dict(zip(link.sums, sums, strict=True)), totals)
        )
    return readings


def _stacked_keys(values: Sequence[Slot | Text | Symbol | Sets]) -> Symbol:
    return stack([key_of(value) for value in values if isinstance(value, Slot | Text)])


def _cells(table: KeyTable, keys: Symbol, sections: Sequence[int], widths: Sequence[int]) -> Symbol:
    """For keys of [rows, sections]: all cells of their lines, side by side."""
    owners = np.arange(len(widths)).repeat(widths)
    origins = table["origins"].op("Gather", np.array(sections)[owners]) + np.concatenate(
        list(map(np.arange, widths))
    )
    starts = table.find(keys, sections).cast(np.int64) * widths
    return ((starts if len(widths) == 1 else starts.columns(owners)) + origins).pick(table["cells"])


def _of_sets(
    table: KeyTable,
    firsts: Sequence[Slot | Text | Symbol | Sets],
    last: Slot | Text | Symbol | Sets,
    section: int,
    width: int,
) -> Symbol:
    """The cells of each row's set: the least of its members' times, and the sums of the rest."""
    assert isinstance(last, Symbol | Sets)
    keys, rows = members_of(last)
    if parts := [_stacked_keys([first]).reshape(-1) for first in firsts]:
        keys = rows.pick(any_missing(parts)).where(UNSEEN, rows.pick(crossed(parts)) + keys)
    # Most members have had no event, and need no adding up.
    is_known = table.find(keys, [section]) > table.starts([section])
    keys, rows = (some.op("Compress", is_known).unsqueeze(1) for some in (keys, rows))
    cells, n_rows = (
        _cells(table, keys, [section], [width]),
        (last.lines if isinstance(last, Sets) else last).size(0),
    )
    found = []
    for start, end, blank, reduction in ((0, _N_TIMES, np.inf, "min"), (_N_TIMES, width, 0, "add")):
        part = cells.cut(start, end)
        blanks = concat([n_rows, n_rows.like([end - start])], axis=0).full(blank, np.float64)
        found.append(added_up(part, rows.op("Expand", part.shape()), blanks, reduction))
    return concat(found).cast(np.float32)


def _sums(features: Sequence[Statistic], readings: Sequence[Reading], read: Callable[..., Sum]) -> Symbol:
    return stack([reading.sums[read(feature)] for feature, reading in zip(features, readings, strict=True)])


def _own(feature: Statistic) -> Sum:
    return Sum(feature.amount, feature.half_life)


def _unfaded(features: Sequence[Statistic], readings: Sequence[Reading]) -> Symbol:
    sums = _sums(features, readings, _own)
    return (abs(sums) < FADED).where(0, sums)


def _log1p(numbers: Symbol) -> Symbol:
    """By Kahan's formula, which keeps the digits of a small number."""
    numbers = numbers.cast(np.float64)
    sums = numbers + 1
    return sums.equals(1).where(numbers, sums.op("Log") * numbers / (sums - 1))


def _arcsinh(numbers: Symbol) -> Symbol:
    numbers = numbers.cast(np.float64)
    squares = numbers * numbers
    return numbers.op("Sign") * _log1p(abs(numbers) + squares / ((squares + 1).op("Sqrt") + 1))


@form("event_sum")
def sums(features: Sequence[Statistic], readings: Sequence[Reading]) -> list[Slot]:
    return slots_of(_arcsinh(_unfaded(features, readings)), len(features))


@form("event_mean")
def means(features: Sequence[EventMean], readings: Sequence[Reading]) -> list[Slot]:
    counts = _sums(features, readings, lambda feature: Sum(feature.among, feature.half_life))
    return slots_of(_sums(features, readings, _own) / (counts < FADED).where(np.nan, counts), len(features))


@form("event_trend")
def trends(features: Sequence[EventTrend], readings: Sequence[Reading]) -> list[Slot]:
    lasting = _sums(features, readings, lambda feature: Sum(COUNT, feature.lasting)) + PRIOR_EVENTS
    ratios = [feature.lasting / feature.half_life for feature in features]
    return slots_of(_arcsinh(_unfaded(features, readings) / lasting * ratios), len(features))


@form("event_age")
def ages(features: Sequence[Statistic], readings: Sequence[Reading]) -> list[Slot]:
    since = abs(stack([reading.since_first for reading in readings]))
    found = _log1p(since.at_most([feature.half_life for feature in features]))
    return slots_of((since < np.inf).where(found, -1), len(features))


@form("event_recency")
def recencies(features: Sequence[Statistic], readings: Sequence[Reading]) -> list[Slot]:
    since = stack([reading.since_last for reading in readings])
    return slots_of(_log1p(since.at_most([2 * feature.half_life for feature in features])), len(features))


@form("event_variety")
def varieties(features: Sequence[Statistic], readings: Sequence[Reading]) -> list[Slot]:
    counts = stack([reading.n_keys for reading in readings])
    return slots_of(_arcsinh((counts < FADED).where(0, counts)), len(features))


@form("event_share")
def shares(features: Sequence[Statistic], pairs: Sequence[Reading], firsts: Sequence[Reading]) -> list[Slot]:
    return slots_of(
        _unfaded(features, pairs) / (abs(_unfaded(features, firsts)) + PRIOR_EVENTS), len(features)
    )


@form("event_lift")
def lifts(
    features: Sequence[Statistic],
    pairs: Sequence[Reading],
    firsts: Sequence[Reading],
    seconds: Sequence[Reading],
) -> list[Slot]:
    totals = [second.totals[_own(feature)] for feature, second in zip(features, seconds, strict=True)]
    shares = (_unfaded(features, seconds) + PRIOR_EVENTS) / (concat(totals, axis=0) + PRIOR_EVENTS)
    expected = (_unfaded(features, firsts) + PRIOR_EVENTS) * shares
    return slots_of(_arcsinh(_unfaded(features, pairs) / expected), len(features))
