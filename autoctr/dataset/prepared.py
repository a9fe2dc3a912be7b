"""Prepared data on disk: the encoder, and each field's rows as memory-mapped arrays."""

import hashlib
import json
import math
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
from autoctr.dataset.extension import load_extension, write_extension
from autoctr.dataset.facts import FORMAT, DataFacts
from autoctr.dataset.field_files import load_encoder, load_field, save_field, save_past
from autoctr.errors import InputError
from autoctr.features.catalogue import Catalogue
from autoctr.features.categories import Categorical, Field, Ids, Pair, Vocabulary
from autoctr.features.counters import Counters, Ledger
from autoctr.features.encoder import Encoder, FieldEncoder
from autoctr.features.graph import Graph
from autoctr.features.many_table import TableRows
from autoctr.features.target_encoding import Outcomes
from autoctr.features.timeline import TimedParts
from autoctr.packed import Stored
from autoctr.rows import (
    UNKNOWN_ID,
    Dataset,
    FieldCounts,
    FieldRows,
    FieldTuple,
    Ragged,
    Rows,
    cross_keys,
    map_array,
    map_if_saved,
    sample_of,
    save_array,
)
from autoctr.schema import Column
from autoctr.storage import staged
from autoctr.tasks.task import Array
from autoctr.values.parsing import Values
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
_BLOCK_ROWS = 1 << 16
_SIZES_FILE = "sizes.json"
_ROW_ARRAYS = ("weights", "groups", "units", "offsets", "impressions", "all_labels")


@dataclass(frozen=True)
class Prepared:
    """Rows are stored in one order: training, validation, test."""

    folder: Path
    facts: DataFacts
    encoder: Encoder
    rows: Rows
    extension: "Extension | None" = None
    """Set if more of the rows train than `folder` has it."""

    @classmethod
    def load(cls, folder: Path) -> Self:
        facts = json.loads((folder / FACTS_FILE).read_text(encoding="utf-8"))
        check_format(facts, FORMAT, f"the prepared data in {folder}")
        encoder = load_encoder(folder)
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
        extension = self.extension.folder if self.extension else None
        return Reference(self.folder, self.encoder.crosses, self.facts, extension)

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
        return Column.model_validate_json(path.read_text(encoding="utf-8")) if path.exists() else None

    def timed_parts(self, sizes: Sequence[int]) -> TimedParts | None:
        """The rows in parts of these sizes, if the encoder has a timeline."""
        if self.encoder.timeline is None or self.times is None:
            return None
        return TimedParts.of(self.encoder.timeline, self.times, self.rows, sizes)

    @cached_property
    def earlier(self) -> Encoder | None:
        """For a warm refit: the encoder whose counts and clicks this one adds to."""
        return load_encoder(self.folder / EARLIER) if (self.folder / EARLIER).exists() else None

    def keys(self, index: int, first_row: int = 0) -> Array:
        """Each row's key in a field, from this row on. Unlike its id, that tells unseen values apart."""
        if self.extension:
            return self.extension.base.keys(index, first_row)
        fitted = self.encoder.fields[index]
        if fitted.field.source is None:
            return cross_keys([self.keys(part, first_row) for part in fitted.field.parts])
        ids = self.rows.fields[index].stored("ids")[first_row:]
        return restored_keys(self.folder, f"{index}.unseen", fitted.vocabulary, ids)

    def lists(self, index: int) -> Ragged:
        """The keys in each row's list or history."""
        if self.extension:
            return self.extension.base.lists(index)
        vocabulary = self.encoder.fields[index].tokens
        lists = self.rows.fields[index].tokens
        assert vocabulary is not None
        assert lists is not None
        return Ragged(
            lists.offsets, restored_keys(self.folder, f"{index}.unseen_tokens", vocabulary, lists.values)
        )

    def with_crosses(self, crosses: Sequence[FieldTuple]) -> Self:
        """The same data with a field for each cross. They are stored apart, so nothing is copied."""
        if not crosses:
            return self
        assert self.extension is None
        folder = self._folder_for("crosses", crosses)
        with FileLock(f"{folder}.lock"):
            if not _has_whole_fields(folder):
                with staged(folder) as draft:
                    self._write_crosses(crosses, draft)
        added = load_encoder(folder)
        return replace(
            self,
            encoder=replace(self.encoder, fields=self.encoder.fields + added.fields),
            rows=replace(self.rows, fields=self.rows.fields + load_fields(folder, added)),
        )

    def with_training_rows(self, n_train: int, folder: Path | None = None) -> Self:
        """The same rows, with this many for training and the rest for tests. See `extended`."""
        assert self.extension is None
        assert n_train > self.facts.n_train
        folder = folder or self._folder_for("extension", [n_train, self.encoder.crosses])
        with FileLock(f"{folder}.lock"):
            if not _succeeds(lambda: _check_sizes(folder)):
                with staged(folder) as draft:
                    draft.mkdir()
                    write_extension(self, n_train, draft)
                    list_sizes(draft)
        encoder, fields = load_extension(self, folder)
        return replace(
            self,
            facts=self.facts.replace(n_train=n_train, n_valid=0, n_test=len(self.rows) - n_train),
            encoder=encoder,
            rows=replace(self.rows, fields=fields),
            extension=Extension(self, folder),
        )

    def _folder_for(self, addition: str, settings: object) -> Path:
        key = hashlib.sha256(json.dumps(settings).encode()).hexdigest()[:16]
        return self.folder.with_name(f"{self.folder.name}-{addition}-{key}")

    def _write_crosses(self, crosses: Sequence[FieldTuple], folder: Path) -> None:
        folder.mkdir()
        encoder = self.encoder
        writer = FieldWriter(folder, self.outcomes, self.earlier)
        timed = self.timed_parts(self.facts.sizes)
        pairs = [fitted.field.parts for fitted in encoder.fields if isinstance(fitted.feature, Pair)]
        for index, parts in enumerate(crosses):
            field = encoder.cross_field(parts)
            writer.add(*writer.fit(field, encoder.cross_keys(field, self.rows.fields)))
            # An outcome comes without its history or built features, and a pair has counters already.
            fields = [encoder.fields[part] for part in parts]
            is_passing = any(part.feature.is_history or part.field.is_built for part in fields)
            can_count = not is_passing and tuple(sorted(parts)) not in pairs
            if timed and index < timed.timeline.n_crosses and can_count:
                writer.add_counters(index, cross_keys(list(map(self.keys, parts))), timed)
        schema = encoder.schema.replace(joins=(), derived=())
        Encoder(schema, tuple(writer.encoders), encoder.timeline).save(folder)
        list_sizes(folder)


@dataclass(frozen=True)
class Extension:
    base: Prepared
    folder: Path
    """Holds what differs from the base."""


class FieldWriter:
    """Gives fields their rates and counters, and writes their rows. Every prepared field goes through one."""

    def __init__(self, folder: Path, outcomes: Outcomes, earlier: Encoder | None) -> None:
        """The `earlier` encoder is a warm start's, whose values and clicks are added to."""
        self.folder = folder
        self.outcomes = outcomes
        self.encoders: list[FieldEncoder] = []
        self._earlier = earlier.by_name_and_kind if earlier else {}
        self._newest_keys: dict[int, Array] = {}

    def earlier(self, field: Field) -> FieldEncoder | None:
        return self._earlier.get((field.name, field.kind))

    def fit(self, field: Field, values: Values) -> tuple[Categorical, Ids]:
        earlier = self.earlier(field)
        feature = self.linked(earlier.feature if earlier else field.unfitted)
        return feature.fit(self.outcomes, values)

    def linked(self, feature: Categorical) -> Categorical:
        return feature.linked([encoder.feature for encoder in self.encoders])

    def add(self, feature: Categorical, ids: Ids) -> None:
        self.append(*FieldEncoder.fit(feature, ids, self.outcomes, self.earlier(feature.field)))

    def append(self, encoder: FieldEncoder, rows: FieldRows) -> None:
        save_field(self.folder, len(self.encoders), rows)
        self.encoders.append(encoder)

    def keep_unseen(self, keys: Array, tokens: Array | None = None) -> None:
        """Keep the last field's keys that have no id. With the vocabulary's, they give back every row's."""
        self._save("unseen", keys)
        if tokens is not None:
            self._save("unseen_tokens", tokens)

    def add_counters(self, index: int, keys: Array, timed: TimedParts) -> None:
        encoder = self.encoders[index]
        earlier = self.earlier(encoder.field)
        start = (earlier.counters if earlier else None) or Counters(timed.timeline.half_lives)
        counters, signals = start.fit(replace(self.outcomes, timed=timed), keys)
        save_past(self.folder, index, signals)
        self.encoders[index] = encoder.with_counters(counters)
        self._newest_keys[index] = keys[timed.newest]

    def ledger(self, timed: TimedParts) -> Ledger:
        keys = [keys for _, keys in sorted(self._newest_keys.items())]
        return Ledger.of_training(timed.parts[0].times[timed.newest], keys)

    def _save(self, name: str, array: Array) -> None:
        save_array(self.folder, f"{len(self.encoders) - 1}.{name}", array)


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
    crosses: list[FieldTuple]
    facts: DataFacts
    extension: Path | None

    def __reduce__(self) -> tuple[object, ...]:
        return load_dataset, (self.folder, self.crosses, self.facts, self.extension)


def load_dataset(
    folder: Path, crosses: list[FieldTuple], facts: DataFacts, extension: Path | None = None
) -> Dataset:
    """A node that has only a copy of the folder works out the crosses and any extension for itself."""
    prepared = Prepared.load(folder).with_crosses(crosses)
    if facts.n_train > prepared.facts.n_train and not prepared.encoder.catalogue:
        return prepared.with_training_rows(facts.n_train, extension).dataset
    return replace(prepared, facts=facts).dataset


def list_sizes(folder: Path) -> None:
    """Note how long each file is, so that one which is later lost or cut short shows."""
    sizes = {path.name: path.stat().st_size for path in sorted(folder.iterdir()) if path.is_file()}
    (folder / _SIZES_FILE).write_text(json.dumps(sizes), encoding="utf-8")


def is_intact(folder: Path) -> bool:
    """Whether the folder holds prepared data with no file lost or cut short."""
    return _has_whole_fields(folder) and _succeeds(lambda: Prepared.load(folder).examples)


def _has_whole_fields(folder: Path) -> bool:
    def read() -> None:
        load_fields(folder, load_encoder(folder))
        if (folder / _SIZES_FILE).exists():  # Format 1 has none.
            _check_sizes(folder)

    return _succeeds(read)


def _check_sizes(folder: Path) -> None:
    for name, size in json.loads((folder / _SIZES_FILE).read_text(encoding="utf-8")).items():
        if (folder / name).stat().st_size != size:
            raise ValueError(name)


def _succeeds(read: Callable[[], object]) -> bool:
    try:
        read()
    except InputError:  # A later release wrote it, which is no damage.
        raise
    except (OSError, EOFError, ValueError, LookupError, SafetensorError):
        return False
    return True


def load_fields(folder: Path, encoder: Encoder) -> tuple[FieldRows, ...]:
    return tuple(load_field(folder, index, fitted) for index, fitted in enumerate(encoder.fields))


def restored_keys(folder: Path, unseen: str, vocabulary: Vocabulary, ids: Stored) -> Array:
    """The key of each of the last rows' ids, with those from the file `unseen` where there is no id."""
    keys = np.empty(len(ids), np.uint64)
    left = map_array(folder, unseen)
    for start in reversed(range(0, len(ids), _BLOCK_ROWS)):
        block = np.asarray(ids[start : start + _BLOCK_ROWS])
        keys[start : start + len(block)] = vocabulary.keys_of(block)
        rows = start + np.flatnonzero(block == UNKNOWN_ID)
        left, keys[rows] = np.split(left, [len(left) - len(rows)])
    return keys


def can_extend(prepared: Prepared) -> bool:
    """Format 1 kept no unseen keys."""
    return prepared.facts.format > 1 and map_if_saved(prepared.folder, "0.unseen") is not None


def extended(prepared: Prepared, n_train: int, folder: Path) -> Prepared:
    """The same rows, with this many for training and the rest for tests, from the arrays alone.

    What differs is written to `folder`, which must last as long as the result is used.
    """
    longer = prepared.with_training_rows(n_train, folder)
    return replace(longer, encoder=replace(longer.encoder, graph=_with_showings(prepared, n_train)))


def _with_showings(prepared: Prepared, n_train: int) -> Graph | None:
    """The built features, which hold the showings of the rows that become training rows too."""
    graph = prepared.encoder.graph
    if graph is None or graph.showings is None or prepared.times is None:
        return graph
    table, added = graph.showings, slice(prepared.facts.n_train, n_train)
    places = {fitted.field.name: index for index, fitted in enumerate(prepared.encoder.fields)}
    keys = {
        column.name: prepared.keys(places[column.name], added.start)[: n_train - added.start]
        for column in table.columns
        if column.name != table.time
    }
    graph = graph.copy(table)
    graph.add_unlisted(TableRows.of(table, keys | {str(table.time): prepared.times[added]}))
    return graph
