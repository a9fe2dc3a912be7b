"""Chooses the fields whose past is followed, and gives the rows their signals from it."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np

from autoctr.config import parse_duration
from autoctr.dataset.fitting import Predecessor
from autoctr.dataset.log import Log
from autoctr.dataset.prepared import restored_keys, save_field, save_unseen_keys
from autoctr.dataset.split.hold_out import HoldOut
from autoctr.errors import InputError
from autoctr.features.counters import Counters, Events
from autoctr.features.encoder import Encoder
from autoctr.features.fields import Field, FieldEncoder
from autoctr.features.timeline import TimedParts, Timeline
from autoctr.rows import N_PAST_SIGNALS, FieldRows, FieldTuple, save_array
from autoctr.tasks.task import Array
from autoctr.values.keys import cross_keys

_MAX_CANDIDATES = 32
_REPLAYED_ROWS = 200_000
_TWO_WEEKS = 14 * 86_400
_N_PAIRED = (3, 14)
_MAX_CELLS = 50_000_000
_MAX_FROZEN_ROWS = 10_000_000
"""A past would double the memory that a larger log needs, which only a live one repays."""

_JUDGED_ROWS = 80_000
_N_THREADS = 4
_MIN_CHI_SQUARE = 40
"""Signals that explain nothing reach this once in some 10,000 tries."""

_MIN_TURNOVER = 0.2
_MIN_VALID_ROWS = 100


def _max_followed(n_rows: int) -> int:
    """How many columns may be followed. Each takes 24 bytes a row on disk, so a large log gets few."""
    return int(np.clip(_MAX_CELLS // n_rows, 2, 8))


def fit_timeline(log: Log) -> Timeline | None:
    """The log's timeline, if it has the time of each event and later rows are held out."""
    if log.rows.task.kind != "binary":
        return None
    n_train, n_valid, _ = log.sizes
    text = log.schema.feedback_delay
    clock = log.clock
    if clock is None or clock.column.role != "time" or not clock.is_of_event:
        problem = "a column with the date and time of each event; name it with --split-by"
    elif not clock.holds_out_later_rows(n_train):
        problem = f"validation and test rows with a later {clock.column.name!r} than the training rows"
    else:
        delay = parse_duration(text, "the feedback delay") if text else None
        train, valid, _ = np.split(clock.times, [n_train, n_train + n_valid])
        return Timeline.fit(clock.column, train, valid, delay, _max_followed(len(log.rows)) // 2)
    if text:
        raise InputError(f"--feedback-delay needs {problem}")
    return None


def with_past(
    encoder: Encoder,
    fields: Sequence[FieldRows],
    timeline: Timeline,
    hold_out: HoldOut,
    folder: Path,
    layout: Predecessor | None,
) -> Encoder:
    """The encoder with the past of the fields that are worth following, or that a refit's model follows."""
    log = hold_out.log
    n_train, n_valid, _ = log.sizes
    short_lived = {} if layout else short_lived_fields(encoder, fields, slice(n_train, n_train + n_valid))
    if short_lived and not timeline.delay:
        hold_out.notes.append(suggest_feedback(encoder, short_lived))
    if not (layout or timeline.delay) and len(log.rows) > _MAX_FROZEN_ROWS:
        return encoder
    times = np.asarray(hold_out.read(timeline.column))
    save_array(folder, "times", times)
    parts = TimedParts.of(timeline.with_gaps(), times, log.rows, log.sizes)
    follower = _Follower(encoder, fields, parts, folder)
    if layout:
        return follower.follow_as(layout.encoder, layout.is_warm)
    encoder = follower.follow_best(list(short_lived))
    if timeline.delay:
        hold_out.notes.append(_describe_feedback(encoder))
    return encoder


@dataclass(frozen=True)
class _Follower:
    """Gives an encoder's fields their past, and writes the rows' signals beside their ids."""

    encoder: Encoder
    fields: Sequence[FieldRows]
    parts: TimedParts
    folder: Path

    def follow_best(self, short_lived: list[int]) -> Encoder:
        timeline = self.parts.timeline
        categories = categories_by_size(self.encoder)
        if timeline.delay and not categories:
            raise InputError("--feedback-delay follows the values of categories, and the data has none")
        needed = short_lived[:1] or (categories[:1] if timeline.delay else [])
        limit = _max_followed(len(self.fields[0].ids))
        rows = self.parts.schedules[0].taken[-_REPLAYED_ROWS:]
        keys = {index: self._keys((index,))[rows] for index in {*needed, *categories[:_MAX_CANDIDATES]}}
        selection = PastSelection(timeline, self.parts.parts[0][rows], keys)
        chosen = selection.extend([(n,) for n in needed], [(n,) for n in categories[:_MAX_CANDIDATES]], limit)
        if timeline.delay:
            chosen = selection.extend(chosen, _likely_pairs(categories), len(chosen) + limit // 2)
        return self._following(dict.fromkeys(chosen), short_lived + self._dates())

    def follow_as(self, old: Encoder, is_warm: bool) -> Encoder:
        """Follow the fields that an older model does. A warm start goes on from their past."""
        plain = old.first(len(old.fields) - len(old.crosses))
        short_lived = [
            n for n, own in enumerate(plain.fields) if own.field.is_short_lived and own.field.column
        ]
        earlier = {
            plain.fields[n].field.parts or (n,): past if is_warm else None for n, past in plain.pasts.items()
        }
        return self._following(earlier, short_lived)

    def _following(self, earlier: dict[FieldTuple, Counters | None], short_lived: list[int]) -> Encoder:
        """`earlier` has each field or pair to follow, with the past to go on from."""
        if not earlier:
            return self.encoder
        encoders = list(self.encoder.fields)
        for index in short_lived:
            encoders[index] = replace(
                encoders[index], field=encoders[index].field.replace(is_short_lived=True)
            )
        newest = {}
        for parts, start in earlier.items():
            keys = self._keys(parts)
            index = parts[0] if len(parts) == 1 else self._add_pair(encoders, parts, keys)
            newest[index] = keys[self.parts.newest]
            past, signals = self.parts.fit(keys, start)
            save_array(self.folder, f"{index}.past", signals)
            encoders[index] = replace(encoders[index], past=past)
        ledger = self.parts.ledger([newest[index] for index in sorted(newest)])
        return Encoder(self.encoder.schema, tuple(encoders), self.parts.timeline, ledger=ledger)

    def _add_pair(self, encoders: list[FieldEncoder], parts: FieldTuple, keys: Array) -> int:
        name = " x ".join(encoders[part].field.name for part in parts)
        index = len(encoders)
        field = Field(name=name, kind="pair", parts=parts, is_short_lived=True)
        encoders.append(FieldEncoder.of_pair(field, like=encoders[0]))
        rows = encoders[index].encode(keys)
        save_field(self.folder, index, rows)
        save_unseen_keys(self.folder, index, encoders[index].field, keys, rows)
        return index

    def _keys(self, parts: FieldTuple) -> Array:
        keys = [
            restored_keys(self.folder, f"{n}.unseen", self.encoder.fields[n].vocabulary, self.fields[n].ids)
            for n in parts
        ]
        return keys[0] if len(parts) == 1 else cross_keys(keys)

    def _dates(self) -> list[int]:
        """The fields that only say which training day it was. With one week of rows, so does the weekday."""
        start, end = self.parts.span
        kinds = ["number"] if end - start > _TWO_WEEKS else ["number", "weekday"]
        name = self.parts.timeline.column.name
        return [
            n
            for n, own in enumerate(self.encoder.fields)
            if own.field.column == name and own.field.kind in kinds
        ]


def _likely_pairs(by_falling_size: list[int]) -> list[FieldTuple]:
    """The largest categories, among which are the user and the item, each with each of the others."""
    pairs = product(*(by_falling_size[:size] for size in _N_PAIRED))
    return list(dict.fromkeys(tuple(sorted(pair)) for pair in pairs if pair[0] != pair[1]))


def _describe_feedback(encoder: Encoder) -> str:
    names = ", ".join(repr(encoder.fields[index].field.name) for index in encoder.pasts)
    return (
        f"Each row knows the outcomes from {encoder.schema.feedback_delay} before it and earlier, "
        f"by {names}. A served model needs them too: see `autoctr observe`."
    )


class PastSelection:
    def __init__(self, timeline: Timeline, events: Events, keys: Mapping[int, Array]) -> None:
        """The events are in order of time, and `keys` has each candidate field's."""
        self._timeline = timeline
        self._events = events
        self._keys = keys
        self._schedule = timeline.training(events)
        # The first rows know too little to judge by.
        self._judged = slice(max(len(events) // 4, len(events) - _JUDGED_ROWS), None)

    def extend(
        self, chosen: Sequence[FieldTuple], candidates: Sequence[FieldTuple], limit: int
    ) -> list[FieldTuple]:
        """Add the candidate that explains most of what is left, for as long as that is beyond chance."""
        chosen = list(chosen)
        everything = list(dict.fromkeys([*chosen, *candidates]))
        labels = self._events.clicks[self._judged] > 0
        with ThreadPoolExecutor(_N_THREADS) as pool:
            columns = np.column_stack([*pool.map(self._signals, everything), labels]).astype(np.float64)
        columns -= columns.mean(axis=0)
        products = columns.T @ columns
        places = {parts: N_PAST_SIGNALS * n + np.arange(N_PAST_SIGNALS) for n, parts in enumerate(everything)}

        def unexplained(fields: list[FieldTuple]) -> float:
            used = np.array([places[parts] for parts in fields], int).ravel()
            ridged = products[np.ix_(used, used)] + np.eye(len(used))
            return products[-1, -1] - products[used, -1] @ np.linalg.solve(ridged, products[used, -1])

        while len(chosen) < min(limit, len(everything)):
            left, best = min(
                (unexplained([*chosen, parts]), parts) for parts in everything if parts not in chosen
            )
            if len(labels) * (unexplained(chosen) - left) <= _MIN_CHI_SQUARE * left:
                break
            chosen.append(best)
        return chosen

    def _signals(self, parts: FieldTuple) -> Array:
        keys = cross_keys([self._keys[part] for part in parts])
        return Counters(self._timeline.half_lives).replay(keys, self._events, self._schedule)[self._judged]


def short_lived_fields(encoder: Encoder, fields: Sequence[FieldRows], valid: slice) -> dict[int, float]:
    """Each one's share of the later rows that have a new value, from the largest field down."""
    found = {}
    for index in categories_by_size(encoder):
        counts = encoder.fields[index].tallies[:, 0]
        is_unseen = counts[fields[index].ids[valid]] == 0
        # Rows that were drawn at random would have about as many unseen values as training saw once (Good).
        by_chance = np.count_nonzero(counts == 1) / counts.sum(dtype=float)
        if len(is_unseen) >= _MIN_VALID_ROWS and is_unseen.mean() - by_chance >= _MIN_TURNOVER:
            found[index] = float(is_unseen.mean())
    return found


def categories_by_size(encoder: Encoder) -> list[int]:
    categories = [index for index, own in enumerate(encoder.fields) if own.field.kind == "category"]
    return sorted(categories, key=lambda index: -len(encoder.fields[index].vocabulary))


def suggest_feedback(encoder: Encoder, short_lived: dict[int, float]) -> str:
    index = max(short_lived, key=short_lived.__getitem__)
    return (
        f"The values of {encoder.fields[index].field.name!r} turn over quickly: "
        f"{short_lived[index]:.0%} of the validation rows have a new one. If outcomes can reach the model "
        "while it serves, say how soon, as in --feedback-delay 1h."
    )
