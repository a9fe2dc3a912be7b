"""Makes held-out rows into training rows, from the prepared arrays alone."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from autoctr.data.arrays import UNKNOWN_ID, VALUE, Array, FieldRows, Ragged
from autoctr.data.encoding.array_files import map_array, map_if_saved, save_array
from autoctr.data.encoding.encoder import Encoder
from autoctr.data.encoding.fields import Field, FieldEncoder
from autoctr.data.encoding.vocabulary import Vocabulary
from autoctr.data.prepared.folder import FACTS_FILE, Prepared, save_field


def save_unseen_keys(folder: Path, index: int, field: Field, values: Array | Ragged, rows: FieldRows) -> None:
    """Keep the keys that have no id. With those of the vocabulary, they give back every row's key."""
    save_array(folder, f"{index}.unseen", field.keys(values[np.flatnonzero(rows.ids == UNKNOWN_ID)]))
    if isinstance(values, Ragged) and rows.tokens is not None:
        save_array(folder, f"{index}.unseen_tokens", values.values[rows.tokens.values == UNKNOWN_ID])


def can_extend(prepared: Prepared) -> bool:
    """Format 1 kept no unseen keys."""
    return prepared.facts.format > 1 and map_if_saved(prepared.folder, "0.unseen") is not None


def extended(prepared: Prepared, n_train: int, folder: Path) -> Prepared:
    """Write the same rows, with this many for training and the rest for tests. Numbers keep their buckets."""
    folder.mkdir()
    periods = prepared.periods
    fields = _Fields(prepared, n_train)
    for index in range(prepared.dataset.n_plain_fields):
        save_field(folder, index, fields.add(index))
    Encoder(prepared.encoder.schema, tuple(fields.encoders)).save(folder)
    for name, array in (prepared.rows.arrays | ({} if periods is None else {"periods": periods})).items():
        save_array(folder, name, array)
    facts = prepared.facts.replace(n_train=n_train, n_valid=0, n_test=len(prepared.rows) - n_train)
    (folder / FACTS_FILE).write_text(facts.model_dump_json())
    return Prepared.load(folder).with_crosses(prepared.encoder.crosses)


class _Fields:
    """Encodes one field after another anew."""

    def __init__(self, prepared: Prepared, n_train: int) -> None:
        self._prepared = prepared
        self._outcomes = prepared.outcomes_of_first(n_train)
        self._added = slice(prepared.facts.n_train, n_train)
        self._added_impressions = prepared.rows[self._added].impressions
        self.encoders: list[FieldEncoder] = []

    def add(self, index: int) -> FieldRows:
        old = self._prepared.encoder.fields[index]
        keys = self._keys(index)
        vocabulary = old.vocabulary + Vocabulary.fit(keys[self._added], self._added_impressions)
        for history, own in enumerate(self._prepared.encoder.fields):
            if own.field.kind == "history" and own.field.parts == (index,):
                vocabulary += Vocabulary.fit(self._lists(history)[self._added].values)
        encoder, rows = FieldEncoder.tally(old.field, vocabulary, keys, self._outcomes)
        rows.signals[:, VALUE] = self._prepared.rows.fields[index].signals[:, VALUE]
        if old.vectors is not None:
            old_ids = np.append(UNKNOWN_ID, old.vocabulary.lookup(vocabulary.keys))
            encoder = replace(encoder, vectors=old.vectors[old_ids])
        if old.tokens is not None:
            lists = self._lists(index)
            if old.field.kind == "history":
                tokens = self.encoders[old.field.parts[0]].vocabulary
            else:
                tokens = old.tokens + Vocabulary.fit(lists[self._added].values)
            encoder = replace(encoder, tokens=tokens)
            rows = replace(rows, tokens=Ragged(lists.offsets, tokens.lookup(lists.values)))
        self.encoders.append(encoder)
        return rows

    def _keys(self, index: int) -> Array:
        vocabulary = self._prepared.encoder.fields[index].vocabulary
        return self._restored(vocabulary, self._prepared.rows.fields[index].ids, f"{index}.unseen")

    def _lists(self, index: int) -> Ragged:
        vocabulary = self._prepared.encoder.fields[index].tokens
        lists = self._prepared.rows.fields[index].tokens
        assert vocabulary is not None
        assert lists is not None
        return Ragged(lists.offsets, self._restored(vocabulary, lists.values, f"{index}.unseen_tokens"))

    def _restored(self, vocabulary: Vocabulary, ids: Array, unseen: str) -> Array:
        keys = vocabulary.keys_of(ids)
        keys[ids == UNKNOWN_ID] = map_array(self._prepared.folder, unseen)
        return keys
