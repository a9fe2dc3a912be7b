"""Held-out rows that become training rows, stored as their difference from the prepared data.

Only the rows that were held out are written again. The others get their new ids through a table, and keep
whichever rates have not changed: where the split is by time, that is all of them. Every training row keeps
its past, which holds no outcome of its own.
"""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from autoctr.dataset.field_files import load_encoder, load_ids, load_past, load_signals, save_field, save_past
from autoctr.features.categories import Vocabulary
from autoctr.features.counters import Counters, Events, Ledger, Schedule, newest_rows
from autoctr.features.encoder import Encoder, FieldEncoder
from autoctr.features.past import Past
from autoctr.packed import Coded, Spliced
from autoctr.rows import UNKNOWN_ID, VALUE, FieldRows, Ragged, cross_keys, map_array, map_if_saved, save_array
from autoctr.tasks.task import Array

if TYPE_CHECKING:
    from autoctr.dataset.prepared import Prepared


def write_extension(old: "Prepared", n_train: int, folder: Path) -> None:
    """Numbers keep their buckets, and derived features their values."""
    writer = _ExtensionWriter(old, n_train, folder)
    for index in range(len(old.encoder.fields)):
        writer.add(index)
    schema = old.encoder.schema.replace(joins=(), derived=())
    Encoder(schema, tuple(writer.encoders), old.encoder.timeline, ledger=writer.ledger()).save(folder)


def load_extension(old: "Prepared", folder: Path) -> tuple[Encoder, tuple[FieldRows, ...]]:
    """The encoder, which has the built features of `old`, and all rows of each field."""
    stored = load_encoder(folder)
    pairs = zip(stored.fields, old.encoder.fields, strict=True)
    fields = tuple(replace(new, derived=before.derived) for new, before in pairs)
    rows = tuple(_load_field(old, folder, index, new) for index, new in enumerate(fields))
    return replace(old.encoder, fields=fields, ledger=stored.ledger), rows


def _load_field(old: "Prepared", folder: Path, index: int, encoder: FieldEncoder) -> FieldRows:
    before = old.rows.fields[index]
    learned = slice(old.facts.n_train)
    ids = Coded(before.stored("ids")[learned], map_array(folder, f"{index}.renumbering"))
    later_ids = load_ids(folder, index)
    later = load_signals(folder, index, later_ids).parts
    own = {}
    for signal in later[0].own:
        changed = map_if_saved(folder, f"{index}.changed-{signal}")
        own[signal] = before.stored("signals")[learned, signal] if changed is None else changed
    tokens = before.tokens
    past = None
    if encoder.counters is not None:
        of_tests = load_past(folder, index)
        past = Spliced((before.stored("past")[: len(old.rows) - len(of_tests)], of_tests))
    return FieldRows(
        Spliced((ids, later_ids)),
        Spliced((Coded(ids, later[0].table, own), *later)),
        None if tokens is None else Ragged(tokens.offsets, map_array(folder, f"{index}.tokens")),
        encoder.vectors,
        past,
    )


class _ExtensionWriter:
    def __init__(self, old: "Prepared", n_train: int, folder: Path) -> None:
        self.encoders: list[FieldEncoder] = []
        self._old = old
        self._folder = folder
        self._outcomes = old.outcomes_of_first(n_train)
        self._added = slice(old.facts.n_train, n_train)
        self._earlier = old.earlier.by_name_and_kind if old.earlier else {}

    def add(self, index: int) -> None:
        """The values of the rows that become training rows get ids too."""
        old, start = self._old.encoder.fields[index], self._added.start
        keys = self._later_keys(index)
        feature = old.feature.with_vocabulary(self._vocabulary(index, keys))
        feature = feature.linked([encoder.feature for encoder in self.encoders])
        lists = None if old.tokens is None else self._old.lists(index)
        if lists is not None and feature.list_values is not None:
            feature = replace(feature, tokens=feature.list_values + feature.tokens_in(lists[self._added]))
        before = self._old.rows.fields[index]
        sizes = np.asarray(before.stored("signals")[:, VALUE]) if feature.is_number else None
        ids = feature.look_up(keys, lists, sizes)
        renumbering = np.append(np.int32(UNKNOWN_ID), feature.vocabulary.lookup(old.vocabulary.keys))
        ids = ids._replace(ids=np.concatenate([renumbering[before[:start].ids], ids.ids]))
        earlier = self._earlier.get((old.field.name, old.field.kind))
        encoder, rows = FieldEncoder.fit(feature, ids, self._outcomes, earlier)
        save_array(self._folder, f"{index}.renumbering", renumbering)
        self._save(index, rows, before)
        if old.vectors is not None:
            places = np.append(UNKNOWN_ID, old.vocabulary.lookup(feature.vocabulary.keys))
            encoder = replace(encoder, vectors=old.vectors[places])
        counters = None if old.counters is None else self._counters(index, old.counters)
        self.encoders.append(encoder.with_counters(counters))

    def ledger(self) -> Ledger | None:
        encoder = self._old.encoder
        if not encoder.counters:
            return None
        times = self._events.times
        newest = self._taken[newest_rows(times[self._taken])]
        first = int(newest.min())
        counted = [index for index in encoder.counters if not encoder.fields[index].feature.is_cross]
        return Ledger.of_training(times[newest], [self._old.keys(n, first)[newest - first] for n in counted])

    def _later_keys(self, index: int) -> Array:
        """Of the rows that were held out. A cross has the keys of those values that its parts know."""
        fitted = self._old.encoder.fields[index]
        if not fitted.feature.is_cross:
            return self._old.keys(index, self._added.start)
        parts = ((self.encoders[part], load_ids(self._folder, part)) for part in fitted.field.parts)
        return cross_keys([encoder.vocabulary.keys_of(np.asarray(ids)) for encoder, ids in parts])

    def _vocabulary(self, index: int, later_keys: Array) -> Vocabulary:
        old, added = self._old, self._added
        impressions = old.rows.impressions
        found = Vocabulary.fit(
            later_keys[: added.stop - added.start], None if impressions is None else impressions[added]
        )
        vocabulary = old.encoder.fields[index].vocabulary + found
        for history, other in enumerate(old.encoder.fields):
            if other.feature.is_history and other.field.parts == (index,):
                vocabulary += Vocabulary.fit(old.lists(history)[added].values)
        return vocabulary

    def _save(self, index: int, rows: FieldRows, before: FieldRows) -> None:
        start = self._added.start
        signals = rows.stored("signals")
        save_field(self._folder, index, FieldRows(rows.stored("ids")[start:], signals[start:]))
        learned = signals[:start]
        assert isinstance(learned, Coded)
        for signal, column in learned.own.items():
            kept = before.stored("signals")[:start, signal]
            # Half precision is compared far sooner by its bits.
            if (np.asarray(column).view(np.uint16) != np.asarray(kept).view(np.uint16)).any():
                save_array(self._folder, f"{index}.changed-{signal}", np.asarray(column))
        if rows.tokens is not None:
            save_array(self._folder, f"{index}.tokens", rows.tokens.values)

    def _counters(self, index: int, old: Counters) -> Counters:
        """They go on over the added rows, and the test rows know what a served model would."""
        start, n_train = self._added.start, self._added.stop
        keys = self._old.keys(index, start)
        counters = old.copy()
        counters.tallies.add(self._events[start:].keyed(keys), self._taken[self._taken >= start] - start)
        past = Past(keys[n_train - start :], [self._serving])
        past.replay(counters.copy(), self._events[n_train:], self._serving)
        save_past(self._folder, index, past.signals)
        return counters

    @cached_property
    def _events(self) -> Events:
        rows, times = self._old.rows, self._old.times
        assert times is not None
        return Events.of(times, rows.labels, rows.times_shown)

    @cached_property
    def _taken(self) -> Array:
        """The training rows whose outcomes count, from the earliest on."""
        assert self._old.encoder.timeline is not None
        return self._old.encoder.timeline.in_step(self._events[: self._added.stop])

    @cached_property
    def _serving(self) -> Schedule:
        assert self._old.encoder.timeline is not None
        latest = self._events.times[self._taken[-1]]
        return self._old.encoder.timeline.serving(self._events[self._added.stop :], latest)
