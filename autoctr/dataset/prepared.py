"""Prepared data on disk: the encoder, and each field's rows as memory-mapped arrays."""

import hashlib
import json
import math
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow.parquet
from filelock import FileLock
from safetensors import SafetensorError

from autoctr.config import check_format
from autoctr.dataset.facts import FORMAT, DataFacts
from autoctr.errors import InputError
from autoctr.features.catalogue import Catalogue
from autoctr.features.categories import Vocabulary
from autoctr.features.encoder import Encoder
from autoctr.features.fields import Field, FieldEncoder
from autoctr.features.target_encoding import Outcomes
from autoctr.features.timeline import TimedParts
from autoctr.rows import (
    UNKNOWN_ID,
    VALUE,
    Dataset,
    FieldCounts,
    FieldRows,
    Ragged,
    Rows,
    map_array,
    map_if_saved,
    sample_of,
    save_array,
)
from autoctr.schema import Column
from autoctr.storage import staged
from autoctr.tasks.task import Array
from autoctr.values.keys import cross_keys
from autoctr.values.table import ArrowTable

FACTS_FILE = "prepared.json"
EXAMPLES_FILE = "examples.parquet"
CLOCK_FILE = "clock.json"
EARLIER = "earlier"
N_EXAMPLES = 100
MAX_VALID_ROWS = 200_000
"""Trials validate often, so of more rows they use a sample."""
MAX_VALID_USERS = 8000
"""The same for retrieval, which scores all items for each."""
_SIZES_FILE = "sizes.json"
_ROW_ARRAYS = ("weights", "groups", "units", "offsets", "impressions", "all_labels")


@dataclass(frozen=True)
class Prepared:
    """Rows are stored in one order: training, validation, test."""

    folder: Path
    facts: DataFacts
    encoder: Encoder
    rows: Rows

    @classmethod
    def load(cls, folder: Path) -> Self:
        facts = json.loads((folder / FACTS_FILE).read_text())
        check_format(facts, FORMAT, f"the prepared data in {folder}")
        encoder = Encoder.load(folder)
        if encoder.catalogue:
            return cls(folder, DataFacts.model_validate(facts), encoder, _events(folder, encoder.catalogue))
        arrays = {name: map_if_saved(folder, name) for name in _ROW_ARRAYS}
        rows = Rows.of(
            load_fields(folder, encoder), encoder.outputs, labels=map_array(folder, "labels"), **arrays
        )
        return cls(folder, DataFacts.model_validate(facts), encoder, rows)

    @cached_property
    def dataset(self) -> Dataset:
        valid = self.valid
        if self.encoder.catalogue:
            train = self.rows[: self.facts.n_train]
            return Dataset(train, sample_of(valid, MAX_VALID_USERS), _event_counts(self.encoder.catalogue))
        if self.facts.format == 1:  # Its trials' stored logits are of these rows.
            valid = valid[:: math.ceil(len(valid) / MAX_VALID_ROWS)]
        return Dataset(
            train=self.rows[: self.facts.n_train],
            valid=sample_of(valid, MAX_VALID_ROWS),
            counts=tuple(encoder.counts for encoder in self.encoder.fields),
            n_crosses=len(self.encoder.crosses),
            is_live=self.encoder.is_live,
        )

    @property
    def test(self) -> Rows:
        return self._scored(self.facts.n_train + self.facts.n_valid, len(self.rows))

    @cached_property
    def periods(self) -> Array | None:
        """Each row's span of time, if the split is by time."""
        return map_if_saved(self.folder, "periods")

    @property
    def is_split_by_time(self) -> bool:
        return self.periods is not None or self.facts.split_kind == "time"

    @property
    def outcomes(self) -> Outcomes:
        return self.outcomes_of_first(self.facts.n_train)

    def outcomes_of_first(self, n_rows: int) -> Outcomes:
        periods = None if self.periods is None else self.periods[:n_rows]
        return Outcomes(self.rows[:n_rows], self.facts.seed, periods)

    @property
    def valid(self) -> Rows:
        return self._scored(self.facts.n_train, self.facts.n_train + self.facts.n_valid)

    def _scored(self, start: int, end: int) -> Rows:
        is_scored = map_if_saved(self.folder, "is_scored")
        return self.rows[
            slice(start, end) if is_scored is None else start + np.flatnonzero(is_scored[start:end])
        ]

    @property
    def examples(self) -> ArrowTable:
        """Some raw rows from the top of the data, on which a model is timed and checked."""
        return ArrowTable(pyarrow.parquet.read_table(self.folder / EXAMPLES_FILE))

    @property
    def reference(self) -> "Reference":
        """Unpickles as `dataset`, mapped from the same files: for processes that share this disk."""
        return Reference(self.folder, self.encoder.crosses, self.facts)

    @cached_property
    def times(self) -> Array | None:
        """Each row's time in seconds since 1970, or NaN, if the log has the time of each event."""
        return map_if_saved(self.folder, "times")

    @property
    def clock(self) -> Column | None:
        """The column that `times` are from."""
        if self.encoder.timeline:
            return self.encoder.timeline.column
        path = self.folder / CLOCK_FILE
        return Column.model_validate_json(path.read_text()) if path.exists() else None

    def timed_parts(self, sizes: Sequence[int]) -> TimedParts | None:
        """The rows in parts of these sizes, if the encoder has a timeline."""
        if self.encoder.timeline is None or self.times is None:
            return None
        return TimedParts.of(self.encoder.timeline, self.times, self.rows, sizes)

    @cached_property
    def earlier(self) -> Encoder | None:
        """For a warm refit: the encoder whose counts and clicks this one adds to."""
        return Encoder.load(self.folder / EARLIER) if (self.folder / EARLIER).exists() else None

    def keys(self, index: int) -> Array:
        """Each row's key in a field. Unlike its id, that tells unseen values apart."""
        own = self.encoder.fields[index]
        return restored_keys(self.folder, f"{index}.unseen", own.vocabulary, self.rows.fields[index].ids)

    def lists(self, index: int) -> Ragged:
        """The keys in each row's list or history."""
        vocabulary = self.encoder.fields[index].tokens
        lists = self.rows.fields[index].tokens
        assert vocabulary is not None
        assert lists is not None
        return Ragged(
            lists.offsets, restored_keys(self.folder, f"{index}.unseen_tokens", vocabulary, lists.values)
        )

    def with_crosses(self, crosses: Sequence[tuple[int, ...]]) -> Self:
        """The same data with a field for each cross. They are stored apart, so nothing is copied."""
        if not crosses:
            return self
        key = hashlib.sha256(json.dumps(crosses).encode()).hexdigest()[:16]
        folder = self.folder.with_name(f"{self.folder.name}-crosses-{key}")
        with FileLock(f"{folder}.lock"):
            if not _has_whole_fields(folder):
                with staged(folder) as draft:
                    self._write_crosses(crosses, draft)
        added = Encoder.load(folder)
        return replace(
            self,
            encoder=replace(self.encoder, fields=self.encoder.fields + added.fields),
            rows=replace(self.rows, fields=self.rows.fields + load_fields(folder, added)),
        )

    def _write_crosses(self, crosses: Sequence[tuple[int, ...]], folder: Path) -> None:
        folder.mkdir()
        outcomes = self.outcomes
        timeline = self.encoder.timeline
        timed = self.timed_parts(self.facts.sizes)
        pairs = [own.field.parts for own in self.encoder.fields if own.field.kind == "pair"]
        encoders = []
        for index, parts in enumerate(crosses):
            own = [self.encoder.fields[part].field for part in parts]
            field = Field(
                name=" x ".join(part.name for part in own),
                kind="cross",
                parts=parts,
                is_short_lived=any(part.is_short_lived for part in own),
            )
            keys = self.encoder.cross_keys(field, self.rows.fields)
            before = self.earlier.fields[len(self.encoder.fields) + index] if self.earlier else None
            encoder, rows = FieldEncoder.fit(field, keys, outcomes, earlier=before)
            # An outcome comes without its history, and a pair has the same past already.
            can_follow = all(part.kind != "history" for part in own) and tuple(sorted(parts)) not in pairs
            if timed and index < timed.timeline.n_crosses and can_follow:
                past, signals = timed.fit(
                    cross_keys(list(map(self.keys, parts))), before.past if before else None
                )
                encoder = replace(encoder, past=past)
                rows = replace(rows, past=signals)
            save_field(folder, index, rows)
            encoders.append(encoder)
        Encoder(self.encoder.schema.replace(joins=()), tuple(encoders), timeline).save(folder)
        list_sizes(folder)


def _events(folder: Path, catalogue: Catalogue) -> Rows:
    users, items, units = (map_array(folder, name) for name in ("users", "items", "units"))
    lists = (
        Ragged(map_array(folder, f"{name}.offsets"), map_array(folder, f"{name}.items"))
        for name in ("history", "seen")
    )
    return replace(catalogue.rows(users, items, *lists), units=units)


def _event_counts(catalogue: Catalogue) -> tuple[FieldCounts, ...]:
    none = np.zeros(0, np.int64)
    return (
        FieldCounts("item", catalogue.vocabulary.counts),
        FieldCounts("history", none, history_of=0),
        FieldCounts("seen", none, tokens=none),
        FieldCounts("user traits", none, tokens=np.bincount(catalogue.user_traits.values)[1:]),
    )


@dataclass(frozen=True)
class Reference:
    folder: Path
    crosses: list[tuple[int, ...]]
    facts: DataFacts

    def __reduce__(self) -> tuple[object, ...]:
        return load_dataset, (self.folder, self.crosses, self.facts)


def load_dataset(folder: Path, crosses: list[tuple[int, ...]], facts: DataFacts) -> Dataset:
    return replace(Prepared.load(folder), facts=facts).with_crosses(crosses).dataset


def list_sizes(folder: Path) -> None:
    """Note how long each file is, so that one which is later lost or cut short shows."""
    sizes = {path.name: path.stat().st_size for path in sorted(folder.iterdir()) if path.is_file()}
    (folder / _SIZES_FILE).write_text(json.dumps(sizes))


def is_intact(folder: Path) -> bool:
    """Whether the folder holds prepared data with no file lost or cut short."""
    return _has_whole_fields(folder) and _succeeds(lambda: Prepared.load(folder).examples)


def _has_whole_fields(folder: Path) -> bool:
    def read() -> None:
        load_fields(folder, Encoder.load(folder))
        if (folder / _SIZES_FILE).exists():  # Format 1 has none.
            for name, size in json.loads((folder / _SIZES_FILE).read_text()).items():
                if (folder / name).stat().st_size != size:
                    raise ValueError(name)

    return _succeeds(read)


def _succeeds(read: Callable[[], object]) -> bool:
    try:
        read()
    except InputError:  # A later release wrote it, which is no damage.
        raise
    except (OSError, EOFError, ValueError, LookupError, SafetensorError):
        return False
    return True


def save_field(folder: Path, index: int, rows: FieldRows) -> None:
    save_array(folder, f"{index}.ids", rows.ids)
    save_array(folder, f"{index}.signals", rows.signals)
    if rows.tokens is not None:
        save_array(folder, f"{index}.offsets", rows.tokens.offsets)
        save_array(folder, f"{index}.tokens", rows.tokens.values)
    if rows.past is not None:
        save_array(folder, f"{index}.past", rows.past)


def load_fields(folder: Path, encoder: Encoder) -> tuple[FieldRows, ...]:
    return tuple(
        FieldRows(
            map_array(folder, f"{index}.ids"),
            map_array(folder, f"{index}.signals"),
            Ragged(map_array(folder, f"{index}.offsets"), map_array(folder, f"{index}.tokens"))
            if field.tokens is not None
            else None,
            field.vectors,
            None if field.past is None else map_array(folder, f"{index}.past"),
        )
        for index, field in enumerate(encoder.fields)
    )


def save_unseen_keys(folder: Path, index: int, field: Field, values: Array | Ragged, rows: FieldRows) -> None:
    """Keep the keys that have no id. With those of the vocabulary, they give back every row's key."""
    save_array(folder, f"{index}.unseen", field.keys(values[np.flatnonzero(rows.ids == UNKNOWN_ID)]))
    if isinstance(values, Ragged) and rows.tokens is not None:
        save_array(folder, f"{index}.unseen_tokens", values.values[rows.tokens.values == UNKNOWN_ID])


def restored_keys(folder: Path, unseen: str, vocabulary: Vocabulary, ids: Array) -> Array:
    """The key of each id, with those from the file `unseen` where there is no id."""
    keys = vocabulary.keys_of(ids)
    keys[ids == UNKNOWN_ID] = map_array(folder, unseen)
    return keys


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
