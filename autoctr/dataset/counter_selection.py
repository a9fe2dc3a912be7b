"""Chooses the fields and pairs that get counters: those whose past says most about a click."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product

import numpy as np

from autoctr.config import parse_duration
from autoctr.dataset.log import Log
from autoctr.dataset.prepared import FieldWriter, load_fields, restored_keys
from autoctr.dataset.split.hold_out import HoldOut
from autoctr.errors import InputError
from autoctr.features.categories import Field, Vocabulary
from autoctr.features.counters import Counters
from autoctr.features.encoder import Encoder, FieldEncoder
from autoctr.features.timeline import TimedParts, Timeline
from autoctr.packed import Coded, Narrowed
from autoctr.rows import N_PAST_SIGNALS, UNKNOWN_ID, FieldRows, FieldTuple, cross_keys, save_array
from autoctr.schema import Schema
from autoctr.tasks.task import Array

_MAX_CANDIDATES = 32
_MAX_COUNTED = 8
"""Of the columns. Half as many pairs and crosses may have counters too."""
_N_PAIRED = (3, 14)

_MIN_RECENT_ROWS = 200_000
_N_PERIODS = 3
"""The recent rows span this many periods at least. However busy a log is, most of them then have a past."""
_REPLAYED_ROWS = 400_000
_JUDGED_ROWS = 80_000
_JUDGED_SHARE = 0.4
_N_THREADS = 2
_MIN_CHI_SQUARE = 40
"""Signals that explain nothing reach this once in some 10,000 tries."""

_MIN_TURNOVER = 0.2
_MIN_VALID_ROWS = 100


def _max_counted(schema: Schema, n_rows: int) -> int:
    """A search of an earlier format keeps its fields, and gave a large log fewer counters or none."""
    if schema.format > 3:
        return _MAX_COUNTED
    if n_rows > 10_000_000 and not schema.feedback_delay:
        return 0
    return int(np.clip(50_000_000 // n_rows, 2, _MAX_COUNTED))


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
        return Timeline.fit(clock.column, train, valid, delay, _max_counted(log.schema, len(log.rows)) // 2)
    if text:
        raise InputError(f"--feedback-delay needs {problem}")
    return None


def with_counters(
    encoder: Encoder, writer: FieldWriter, timeline: Timeline, hold_out: HoldOut, old: Encoder | None
) -> Encoder:
    """The encoder with counters for the fields that are worth it, or for those of a refit's `old` one."""
    log = hold_out.log
    n_train, n_valid, _ = log.sizes
    fields = load_fields(writer.folder, encoder)
    turnover = {} if old else _turnover(encoder, fields, slice(n_train, n_train + n_valid))
    if turnover and not timeline.delay:
        hold_out.notes.append(_suggest_feedback(encoder, turnover))
    if not (old or _max_counted(log.schema, len(log.rows))):
        return encoder
    times = np.asarray(hold_out.read(timeline.column))
    save_array(writer.folder, "times", times)
    timed = TimedParts.of(timeline.with_gaps(), times, log.rows, log.sizes)

    def keys_of(index: int) -> Array:
        vocabulary = encoder.fields[index].vocabulary
        return restored_keys(writer.folder, f"{index}.unseen", vocabulary, fields[index].stored("ids"))

    if old:
        plain = [fitted.field for fitted in old.fields if not fitted.feature.is_cross]
        chosen = [field.parts or (n,) for n, field in enumerate(plain) if n in old.counters]
        short_lived = [n for n, field in enumerate(plain) if field.is_short_lived and field.source]
    else:
        chosen = _best(encoder, timed, fields, list(turnover))
        short_lived = [*turnover, *_dates(encoder, timed)]
    if not chosen:
        return encoder
    for index in short_lived:
        feature = writer.encoders[index].feature
        feature = replace(feature, field=feature.field.replace(is_short_lived=True))
        writer.encoders[index] = replace(writer.encoders[index], feature=feature)
    for parts in chosen:
        if len(parts) == 1:
            writer.add_counters(parts[0], keys_of(parts[0]), timed)
        else:
            pair = encoder.cross_field(parts).replace(kind="pair", is_short_lived=True)
            _add_pair(writer, pair, cross_keys(list(map(keys_of, parts))), timed)
    encoder = Encoder(encoder.schema, tuple(writer.encoders), timed.timeline, ledger=writer.ledger(timed))
    if timeline.delay and not old:
        hold_out.notes.append(_describe_feedback(encoder))
    return encoder


def _add_pair(writer: FieldWriter, field: Field, keys: Array, timed: TimedParts) -> None:
    pair = FieldEncoder.of_pair(field, like=writer.encoders[0])
    ids = Narrowed(np.full(len(keys), UNKNOWN_ID, np.uint8))
    writer.append(pair, FieldRows(ids, Coded(ids, pair.signals_by_id)))
    writer.add_counters(len(writer.encoders) - 1, keys, timed)


def _best(
    encoder: Encoder, timed: TimedParts, fields: Sequence[FieldRows], short_lived: list[int]
) -> list[FieldTuple]:
    timeline = timed.timeline
    categories = _categories_by_size(encoder)
    if timeline.delay and not categories:
        raise InputError("--feedback-delay follows the values of categories, and the data has none")
    needed = short_lived[:1] or (categories[:1] if timeline.delay else [])
    candidates = categories[:_MAX_CANDIDATES]
    limit = _max_counted(encoder.schema, sum(map(len, timed.parts)))
    selection = _ForwardSelection(timed, fields, _N_PERIODS if encoder.schema.format > 3 else 0)
    chosen = selection.extend([(n,) for n in needed], [(n,) for n in candidates], limit)
    if timeline.delay:
        chosen = selection.extend(chosen, _likely_pairs(categories), len(chosen) + limit // 2)
    return chosen


def _dates(encoder: Encoder, timed: TimedParts) -> list[int]:
    """The fields that only say which training day it was."""
    start, end = timed.span
    return [
        index
        for index, fitted in enumerate(encoder.fields)
        if fitted.field.column == timed.timeline.column.name and fitted.feature.tells_the_date(end - start)
    ]


def _likely_pairs(by_falling_size: list[int]) -> list[FieldTuple]:
    """The largest categories, among which are the user and the item, each with each of the others."""
    pairs = product(*(by_falling_size[:size] for size in _N_PAIRED))
    return list(dict.fromkeys(tuple(sorted(pair)) for pair in pairs if pair[0] != pair[1]))


def _describe_feedback(encoder: Encoder) -> str:
    names = ", ".join(repr(encoder.fields[index].field.name) for index in encoder.counters)
    return (
        f"Each row knows the outcomes from {encoder.schema.feedback_delay} before it and earlier, "
        f"by {names}. A served model needs them too: see `autoctr observe`."
    )


class _ForwardSelection:
    """Judges counters by least squares, on a sample of the recent training rows."""

    def __init__(self, timed: TimedParts, fields: Sequence[FieldRows], n_periods: int) -> None:
        self._timeline = timed.timeline
        self._events = timed.parts[0]
        self._fields = fields
        taken = timed.schedules[0].taken
        start = timed.span[1] - n_periods * self._timeline.period
        self._rows = taken[-max(_MIN_RECENT_ROWS, int(np.count_nonzero(self._events.times > start))) :]
        n_rows = len(self._rows)
        # The first rows know too little to judge by.
        n_late = min(n_rows - n_rows // 4, max(_JUDGED_ROWS, int(_JUDGED_SHARE * n_rows)))
        self._judged = np.linspace(n_rows - n_late, n_rows - 1, min(n_late, _JUDGED_ROWS)).round().astype(int)
        self._draws = np.random.default_rng(0).random(n_rows, np.float32)

    def extend(
        self, chosen: Sequence[FieldTuple], candidates: Sequence[FieldTuple], limit: int
    ) -> list[FieldTuple]:
        """Add the candidate that explains most of what is left, for as long as that is beyond chance."""
        chosen = list(chosen)
        everything = list(dict.fromkeys([*chosen, *candidates]))
        labels = self._events.clicks[self._rows[self._judged]] > 0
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
        keys = np.zeros(len(self._rows), np.uint64)
        for part in parts:  # All values of training rows have ids, and a pair's two fit in one key.
            keys <<= np.uint64(32)
            keys |= np.asarray(self._fields[part].stored("ids")[self._rows]).view(np.uint32)
        places = self._replayed(keys)
        events = self._events[self._rows[places]]
        counters = Counters(self._timeline.half_lives)
        signals = counters.replay(keys[places], events, self._timeline.training(events))
        return signals[places.searchsorted(self._judged)]

    def _replayed(self, keys: Array) -> Array:
        """Of too many rows, those with a judged row's value. Only the common values are thinned out."""
        if len(keys) <= _REPLAYED_ROWS:
            return np.arange(len(keys))
        ids = Vocabulary.fit(keys[self._judged]).lookup(keys)
        counts = np.bincount(ids)
        counts[UNKNOWN_ID] = 0
        ordered = np.sort(counts)
        # What each value may keep, if all rarer ones keep every row.
        shares = (_REPLAYED_ROWS - np.cumsum(ordered) + ordered) / np.arange(len(ordered), 0, -1)
        chances = shares.max() / np.maximum(counts, 1) * (counts > 0)
        is_kept = self._draws < chances.astype(np.float32)[ids]
        is_kept[self._judged] = True
        return np.flatnonzero(is_kept)


def _turnover(encoder: Encoder, fields: Sequence[FieldRows], valid: slice) -> dict[int, float]:
    """The categories whose values soon give way to new ones, as a news site's articles do.

    Each has the share of the later rows that hold a new value. The largest category comes first.
    """
    found = {}
    for index in _categories_by_size(encoder):
        counts = encoder.fields[index].tallies[:, 0]
        is_unseen = counts[fields[index][valid].ids] == 0
        # Rows that were drawn at random would have about as many unseen values as training saw once (Good).
        by_chance = np.count_nonzero(counts == 1) / counts.sum(dtype=float)
        if len(is_unseen) >= _MIN_VALID_ROWS and is_unseen.mean() - by_chance >= _MIN_TURNOVER:
            found[index] = float(is_unseen.mean())
    return found


def _categories_by_size(encoder: Encoder) -> list[int]:
    categories = [index for index, fitted in enumerate(encoder.fields) if fitted.feature.is_category]
    return sorted(categories, key=lambda index: -len(encoder.fields[index].vocabulary))


def _suggest_feedback(encoder: Encoder, short_lived: dict[int, float]) -> str:
    index = max(short_lived, key=short_lived.__getitem__)
    return (
        f"The values of {encoder.fields[index].field.name!r} turn over quickly: "
        f"{short_lived[index]:.0%} of the validation rows have a new one. If outcomes can reach the model "
        "while it serves, say how soon, as in --feedback-delay 1h."
    )
