"""Makes held-out rows into training rows, from the prepared arrays alone."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

from autoctr.dataset.facts import DataFacts
from autoctr.dataset.field_files import save_field
from autoctr.dataset.folder import EARLIER, FACTS_FILE, Prepared
from autoctr.features.array_files import map_if_saved, save_array
from autoctr.features.fields import FieldEncoder
from autoctr.features.vocabulary import Vocabulary
from autoctr.rows import UNKNOWN_ID, VALUE, FieldRows, Ragged
from autoctr.tasks.task import Array


def can_extend(prepared: Prepared) -> bool:
    """Format 1 kept no unseen keys."""
    return prepared.facts.format > 1 and map_if_saved(prepared.folder, "0.unseen") is not None


def extended(prepared: Prepared, n_train: int, folder: Path) -> Prepared:
    """Write the same rows, with this many for training and the rest for tests. Numbers keep their buckets."""
    folder.mkdir()
    facts = prepared.facts.replace(n_train=n_train, n_valid=0, n_test=len(prepared.rows) - n_train)
    fields = _Fields(prepared, facts, folder)
    for index in range(prepared.dataset.n_plain_fields):
        save_field(folder, index, fields.add(index))
    ledger = fields.timed.ledger(fields.newest_keys) if fields.timed else None
    replace(prepared.encoder, fields=tuple(fields.encoders), ledger=ledger).save(folder)
    by_time = {name: map_if_saved(prepared.folder, name) for name in ("periods", "times")}
    for name, array in (prepared.rows.arrays | by_time).items():
        if array is not None:
            save_array(folder, name, array)
    if prepared.earlier:
        shutil.copytree(prepared.folder / EARLIER, folder / EARLIER)
    (folder / FACTS_FILE).write_text(facts.model_dump_json())
    return Prepared.load(folder).with_crosses(prepared.encoder.crosses)


class _Fields:
    """Encodes one field after another anew."""

    def __init__(self, prepared: Prepared, facts: DataFacts, folder: Path) -> None:
        self._prepared = prepared
        self._folder = folder
        self._outcomes = prepared.outcomes_of_first(facts.n_train)
        self._added = slice(prepared.facts.n_train, facts.n_train)
        self._added_impressions = prepared.rows[self._added].impressions
        self.timed = prepared.timed_parts(facts.sizes)
        self.newest_keys: list[Array] = []
        self.encoders: list[FieldEncoder] = []

    def add(self, index: int) -> FieldRows:
        old = self._prepared.encoder.fields[index]
        earlier = self._prepared.earlier.fields[index] if self._prepared.earlier else None
        keys = self._prepared.keys(index)
        vocabulary = old.vocabulary
        if old.field.kind != "pair":
            vocabulary += Vocabulary.fit(keys[self._added], self._added_impressions)
        for history, own in enumerate(self._prepared.encoder.fields):
            if own.field.kind == "history" and own.field.parts == (index,):
                vocabulary += Vocabulary.fit(self._prepared.lists(history)[self._added].values)
        encoder, rows = FieldEncoder.tally(old.field, vocabulary, keys, self._outcomes, earlier)
        save_array(self._folder, f"{index}.unseen", keys[rows.ids == UNKNOWN_ID])
        rows.signals[:, VALUE] = self._prepared.rows.fields[index].signals[:, VALUE]
        if old.vectors is not None:
            old_ids = np.append(UNKNOWN_ID, old.vocabulary.lookup(vocabulary.keys))
            encoder = replace(encoder, vectors=old.vectors[old_ids])
        if old.tokens is not None:
            lists = self._prepared.lists(index)
            if old.field.kind == "history":
                tokens = self.encoders[old.field.parts[0]].vocabulary
            else:
                tokens = old.tokens + Vocabulary.fit(lists[self._added].values)
            encoder = replace(encoder, tokens=tokens)
            rows = replace(rows, tokens=Ragged(lists.offsets, tokens.lookup(lists.values)))
        if self.timed and old.past is not None:
            past, signals = self.timed.fit(keys, earlier.past if earlier else None)
            self.newest_keys.append(keys[self.timed.newest])
            encoder = replace(encoder, past=past)
            rows = replace(rows, past=signals)
        self.encoders.append(encoder)
        return rows
