"""Gives an encoder the outcomes, showings and events that it does not hold yet. It needs only NumPy."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from autoctr.dataset.intake import Intake
from autoctr.errors import InputError
from autoctr.features.counters import Events, fingerprints
from autoctr.features.delivery import Delivery
from autoctr.features.encoder import Encoder, timeline_of
from autoctr.features.feature import LOCK
from autoctr.features.graph import Graph
from autoctr.features.many_table import ManyTable, TableRows
from autoctr.features.timeline import is_far_ahead
from autoctr.rows import cross_keys
from autoctr.schema import Column, name_key
from autoctr.tasks.task import Array

_DETAIL_ROLES = (("category", "group", "text", "number", "time"), ("request", "position"))
"""Columns that tell apart rows of one time and the same counted values. Each set counts if it is whole."""
_ROW_NUMBER = re.compile(r"(unnamed: ?|column|level_|__index_level_)\d+_*|index|row_?(num|number)?", re.I)
"""Such a column gives a row's place in its file, which another delivery need not keep."""
_EVENT_ID = re.compile(r"(event|impression|message|record)_?(id|uuid)|uuid")
_HAS_IDS = 1 << len(_DETAIL_ROLES)
_MAX_LOOK_ALIKES = 0.05
_MIN_REDELIVERED = 30


@dataclass(frozen=True)
class KeyedOutcomes:
    events: Events
    keys: dict[int, Array]
    """The rows' keys, for each field that has counters."""
    details: Array
    """A hash of each row's outcome, and of its values in any further columns that were asked for."""

    @classmethod
    def of(cls, encoder: Encoder, rows: Delivery, details: Sequence[Column] = ()) -> Self:
        """Read the time, the label and the counted columns. The rows need no other."""
        schema, clock = encoder.schema, timeline_of(encoder).column
        counts = [column for column in schema.with_role("impressions") if column.name in rows.present]
        columns = {column.name: column for column in (*details, *encoder.counted_columns, clock, *counts)}
        batches = [
            [np.zeros(0), *np.zeros((2, 0), np.float32), *np.zeros((1 + len(encoder.counters), 0), np.uint64)]
        ]
        for parsed in rows.read(list(columns.values()), labelled=True):
            clicks = np.asarray(parsed[schema.label.name], np.float32)
            shown = np.asarray(parsed[counts[0].name], np.float32) if counts else 1
            # Real traffic is thinned out as the training rows were.
            others = np.nan_to_num(schema.negative_rate * (shown - clicks))
            keys = [encoder.keys(index, parsed) for index in encoder.counters]
            hashes = _hashed([clicks, others, *(np.asarray(parsed[column.name]) for column in details)])
            batches.append([np.asarray(parsed[clock.name]), np.nan_to_num(clicks), others, hashes, *keys])
        times, clicks, others, hashes, *keys = map(np.concatenate, zip(*batches, strict=True))
        return cls(Events(times, clicks, others), dict(zip(encoder.counters, keys, strict=True)), hashes)


def showings_in(rows: Delivery, showings: ManyTable) -> TableRows:
    batches = list(rows.read(showings.columns, labelled=False))
    values = {}
    for column in showings.columns:
        blank = np.zeros(0, np.float64 if column.can_be_read_as("number") else np.uint64)
        values[column.name] = np.concatenate([blank, *(np.asarray(one[column.name]) for one in batches)])
    return TableRows.of(showings, values)


def columns_observed(encoder: Encoder) -> list[Column]:
    """All that it may read of outcomes and showings, but for ids that training did not have."""
    schema, showings = encoder.schema, encoder.graph and encoder.graph.showings
    columns = list(showings.columns if showings else ())
    if encoder.timeline:
        roles = ("id", *(role for roles in _DETAIL_ROLES for role in roles))
        columns += [*encoder.counted_columns, encoder.timeline.column, schema.label]
        carried = encoder.side_columns
        columns += [one for one in schema.columns if one.role in roles and one.name not in carried]
        columns += schema.with_role("impressions")
    return columns


def take_in(encoder: Encoder, rows: Delivery) -> Intake:
    """Take in the rows that the encoder does not hold, or none if any is bad.

    They are outcomes if they have the label, and else a table's events or showings.
    """
    graph = encoder.graph
    has_label = bool(encoder.counters) and encoder.schema.label.name in rows.present
    known = next((known for known in graph.tables_within(rows.names) if known.time), None) if graph else None
    if graph and known and not (has_label and _has_counted_columns(rows, encoder)):
        graph.require_no_future(events := rows.events(known), rows.title)
        return _observe_events(graph, events)
    if graph and graph.event_tables and not encoder.counters:
        columns = ", ".join(repr(column.name) for column in graph.event_tables[0].columns)
        raise InputError(
            f"the model takes in only events, and those of {graph.event_tables[0].title} have {columns}"
        )
    if graph is None or graph.showings is None:
        return _observe_outcomes(encoder, rows)
    shown = showings_in(rows, graph.showings)
    if not has_label:
        _require_times(shown.times, encoder, rows)
        return _observe_events(graph, shown)
    intake = _observe_outcomes(encoder, rows)
    graph.add(shown)
    return intake


def _has_counted_columns(rows: Delivery, encoder: Encoder) -> bool:
    present = rows.present
    return all(column.name in present for column in (*encoder.counted_columns, timeline_of(encoder).column))


def _observe_events(graph: Graph, events: TableRows) -> Intake:
    with LOCK:
        n_too_old = int(np.searchsorted(events.times, graph.ledgers[events.table.name].horizon))
        new = graph.add(events)
        n_ahead = int(np.count_nonzero(new.times > graph.latest_of(events.table)))
    return Intake(len(new), len(events) - len(new) - n_too_old, n_too_old, n_ahead, events.table)


def _observe_outcomes(encoder: Encoder, rows: Delivery) -> Intake:
    timeline = timeline_of(encoder)
    ledger = encoder.ledger
    assert ledger is not None
    layout, details = _details_in(rows, encoder)
    feedback = KeyedOutcomes.of(encoder, rows, details)
    times = feedback.events.times
    _require_times(times, encoder, rows)
    # Crosses are left out, since the models of one search count different ones.
    keys = [keys for n, keys in feedback.keys.items() if not encoder.fields[n].feature.is_cross]
    prints = fingerprints(times, keys, layout, [feedback.details])
    with LOCK:
        n_too_old = np.count_nonzero(times < ledger.horizon)
        new = ledger.new_rows(prints, times)
        if layout & _HAS_IDS:
            new = np.intersect1d(new, np.unique(prints, return_index=True)[1])
        elif _may_be_look_alikes(np.delete(times, new), len(times), ledger.horizon):
            _require_telling_details(encoder, details, rows)
        latest, ledger.support = timeline.cadence.advance(encoder.latest_outcome, times[new], ledger.support)
        # One mistyped year would make all other outcomes look ancient, for good.
        events = replace(feedback.events[new], times=np.minimum(times[new], latest))
        for index, counters in encoder.counters.items():
            counters.add(feedback.keys[index][new], events)
        ledger.add(prints[new], times[new])
    n_ahead = np.count_nonzero(times[new] > latest)
    return Intake(len(new), int(len(times) - len(new) - n_too_old), int(n_too_old), int(n_ahead))


def _details_in(rows: Delivery, encoder: Encoder) -> tuple[int, list[Column]]:
    """A bit for each set of `_DETAIL_ROLES` that the rows have and one for ids, and their columns."""
    # A request that only the reading has numbered tells no rows apart.
    present = {*rows.present} - {rows.made_request}
    # A newer side table changes the columns that it carries.
    candidates = [c for c in encoder.schema.columns if not (c.name in rows.carried or _is_row_number(c))]
    layout = 0
    details = []
    for bit, roles in enumerate(_DETAIL_ROLES):
        columns = [column for column in candidates if column.role in roles]
        if all(column.name in present for column in columns):
            layout |= 1 << bit
            details += columns
    ids = [column for column in candidates if column.role == "id"] or _unknown_ids(rows, encoder)
    if ids and all(column.name in (*present, *rows.names) for column in ids):
        return layout | _HAS_IDS, details + ids
    return layout, details


def _unknown_ids(rows: Delivery, encoder: Encoder) -> list[Column]:
    """A feed may name its events although the training log did not."""
    known = {name_key(column.name) for column in encoder.schema.columns}
    names = (name for name in rows.names if _EVENT_ID.fullmatch(name_key(name)))
    return [Column(name=name, role="id", exact=True) for name in names if name_key(name) not in known]


def _may_be_look_alikes(repeated_times: Array, n_rows: int, horizon: float) -> bool:
    """A batch that only goes on from the last one meets it at one time. One that comes again shows more."""
    times = repeated_times[repeated_times >= horizon]
    is_redelivered = len(times) >= max(_MIN_REDELIVERED, 0.9 * n_rows)
    return bool(len(times) and not np.ptp(times) and not is_redelivered)


def _require_telling_details(encoder: Encoder, details: Sequence[Column], rows: Delivery) -> None:
    """Non-clicks look alike far more often than clicks, so passing over them would raise every rate."""
    assert encoder.ledger is not None
    if any(column.role == "request" for column in details):
        return
    others = {column.name for column in details} - {column.name for column in encoder.counted_columns}
    n_alike = encoder.ledger.n_alike
    for fitted in encoder.fields:
        if fitted.field.name in others - {timeline_of(encoder).column.name}:
            n_alike *= np.sum(np.square(fitted.vocabulary.counts / fitted.vocabulary.counts.sum()))
    if n_alike > _MAX_LOOK_ALIKES:
        raise InputError(
            f"{rows.title} has rows that equal earlier ones, as distinct events of this log often do, so "
            "repeats cannot be told from new rows. Add a column `event_id`, or give all rows of one "
            f"{timeline_of(encoder).column.name!r} in one batch"
        )


def _is_row_number(column: Column) -> bool:
    return _ROW_NUMBER.fullmatch(column.name) is not None


def _hashed(columns: Sequence[Array]) -> Array:
    """Numbers count to single precision, which is all that some files keep."""
    return cross_keys(
        [
            np.where(np.isnan(cells), np.nan, cells + 0.0).astype(np.float32).view(np.uint32)
            if cells.dtype.kind == "f"
            else cells
            for cells in columns
        ]
    )


def _require_times(times: Array, encoder: Encoder, rows: Delivery) -> None:
    for is_bad, problem in (
        (np.isnan(times), "an outcome needs its time"),
        (is_far_ahead(times, encoder.latest_outcome), "this time is more than a week in the future"),
    ):
        if is_bad.any():
            name = timeline_of(encoder).column.name
            raise InputError(f"{rows.title}, data row {is_bad.argmax() + 1}, column {name!r}: {problem}")
