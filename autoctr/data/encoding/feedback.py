"""Feeds a labelled table's outcomes to an encoder's past: all at once, or in order of time."""

import time
import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np

from autoctr.data.arrays import Array
from autoctr.data.encoding.encoder import Encoder
from autoctr.data.encoding.outcomes import parse_labelled
from autoctr.data.encoding.past import LOCK, Events
from autoctr.data.encoding.timeline import Timeline
from autoctr.data.readers.parsing import column_positions
from autoctr.data.readers.table import Table
from autoctr.errors import InputError

_SHARE_OF_LATE_ROWS = 0.01
_MAX_SECONDS_AHEAD = 7 * 86_400
"""One mistyped year would make all other outcomes look ancient, for good."""


@dataclass(frozen=True)
class Feedback:
    events: Events
    keys: dict[int, Array]
    """The rows' keys, for each field that has a past."""

    @classmethod
    def read(cls, encoder: Encoder, table: Table) -> Self:
        """Read the time, the label and the followed columns. The table needs no other."""
        table = encoder.joined(table)
        schema = encoder.schema
        clock = timeline_of(encoder).column
        present = column_positions(table, schema)
        counts = [column for column in schema.with_role("impressions") if column.name in present]
        columns = list({own.name: own for own in (*encoder.followed_columns, clock, *counts)}.values())
        batches = [
            [np.zeros(0), *np.zeros((2, 0), np.float32), *np.zeros((len(encoder.pasts), 0), np.uint64)]
        ]
        for _, parsed in parse_labelled(table, schema, columns):
            clicks = np.asarray(parsed[schema.label.name], np.float32)
            shown = np.asarray(parsed[counts[0].name], np.float32) if counts else 1
            # Real traffic is thinned out as the training rows were.
            others = np.nan_to_num(schema.negative_rate * (shown - clicks))
            keys = [encoder.keys(index, parsed) for index in encoder.pasts]
            batches.append([np.asarray(parsed[clock.name]), np.nan_to_num(clicks), others, *keys])
        times, clicks, others, *keys = map(np.concatenate, zip(*batches, strict=True))
        return cls(Events(times, clicks, others), dict(zip(encoder.pasts, keys, strict=True)))


def timeline_of(encoder: Encoder) -> Timeline:
    if encoder.timeline is None:
        raise InputError(
            "this model reads nothing from the past, so it cannot take in outcomes; "
            "search a log that has a time with --feedback-delay, or refit the model"
        )
    return encoder.timeline


def replay(encoder: Encoder, table: Table) -> dict[int, Array]:
    """Each followed field's signals for the table's rows. The encoder takes in outcomes as they fall due."""
    if not encoder.is_live:
        raise InputError("only a model that was searched with --feedback-delay can replay outcomes")
    feedback = Feedback.read(encoder, table)
    events = feedback.events
    n_known = np.count_nonzero(events.times < encoder.latest_outcome)
    if n_known > _SHARE_OF_LATE_ROWS * len(events):
        warnings.warn(
            f"{n_known:,} of the {len(events):,} rows are older than the model's latest outcome. "
            "Their probabilities may rest on their own outcomes and on later ones, so scores are too good.",
            stacklevel=2,
        )
    timeline = timeline_of(encoder)
    return {n: timeline.serve(past, feedback.keys[n], events) for n, past in encoder.pasts.items()}


def observe(encoder: Encoder, table: Table) -> int:
    """Take in all of the table's outcomes, or none if any is bad. Returns how many rows there were."""
    feedback = Feedback.read(encoder, table)
    times = feedback.events.times
    latest = max(time.time(), encoder.latest_outcome)
    for is_bad, problem in (
        (np.isnan(times), "an outcome needs its time"),
        (times > latest + _MAX_SECONDS_AHEAD, "this time is more than a week in the future"),
    ):
        if is_bad.any():
            name = timeline_of(encoder).column.name
            raise InputError(f"{table.title}, data row {is_bad.argmax() + 1}, column {name!r}: {problem}")
    with LOCK:
        for index, past in encoder.pasts.items():
            past.add(feedback.keys[index], feedback.events)
    return len(times)
