"""Encoded rows, one array per field: the only form in which models and training see data.

Their samples and folds keep each unit whole, and their files are written once and then memory-mapped.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypeVar, cast

import numpy as np

from autoctr.host import IS_WINDOWS
from autoctr.tasks.binary import BINARY
from autoctr.tasks.outputs import Outputs
from autoctr.tasks.task import Array, Task

if TYPE_CHECKING:  # A model scores plain arrays.
    from autoctr.packed import Stored

FieldTuple = tuple[int, ...]
Known = TypeVar("Known")

LIST_LENGTH = 256
MAX_LIST_LENGTH = 4096
FLOAT32_WHOLE_LIMIT = 2**24
MAX_EXPANDED_ROWS = 300_000
COUNTED_LISTWISE = 30
"""The weight of the listwise loss where rows are counted requests."""
_MEMO_SIZE = 6
UNKNOWN_ID = 0
"""The id of every value that training rows did not hold."""
MISSING_KEY = np.uint64(0)
FNV_START = np.uint64(0xCBF29CE484222325)
_BLOCK_ROWS = 1 << 14

SIGNALS = range(3)
RATE, COUNT, VALUE = SIGNALS
"""The numbers that come with an id: its click rate, its count, and a number's own size.

The further rates of amounts, classes and other labels come after these.
"""
RANK_SPAN = 3
"""A number's size is its rank among training rows, on a scale of this length around zero."""
N_HALF_LIVES = 5
N_PAST_SIGNALS = 2 * N_HALF_LIVES + 2
"""A value's past: a count at each half-life, a click rate at each, its age and its recency."""


def rate_signals(n_signals: int) -> list[int]:
    """Which of a field's signals are target encodings."""
    return [RATE, *range(len(SIGNALS), n_signals)]


@dataclass(frozen=True)
class Ragged:
    """Lists of different lengths; row `i` is `values[offsets[i]:offsets[i + 1]]`."""

    offsets: Array
    values: Array

    @classmethod
    def from_lengths(cls, lengths: Array, values: Array) -> Self:
        return cls(np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]), values)

    @classmethod
    def from_spans(cls, starts: Array, lengths: Array, values: Array) -> Self:
        places = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths).astype(np.intp, copy=False)
        places += np.arange(len(places))
        return cls.from_lengths(lengths, values.take(places, axis=0))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> Array:
        return np.diff(self.offsets)

    def sums(self, keys: Array) -> Array:
        """Each list's sum of these 64-bit keys, of which there is one for each value."""
        return np.diff(np.concatenate([np.zeros(1, np.uint64), np.cumsum(keys)])[self.offsets])

    def __getitem__(self, rows: Array | slice) -> "Ragged":
        return self.latest(rows, None)

    def latest(self, rows: Array | slice, n_values: int | None) -> "Ragged":
        """Return these rows' lists, each cut to its last values."""
        starts = self.offsets[:-1][rows]
        ends = self.offsets[1:][rows]
        if n_values is not None:
            starts = np.maximum(starts, ends - n_values)
        elif isinstance(rows, slice) and rows.step in (None, 1) and len(starts):
            return Ragged(np.append(starts, ends[-1]) - starts[0], self.values[starts[0] : ends[-1]])
        return Ragged.from_spans(starts, ends - starts, self.values)


def scramble(keys: Array) -> Array:
    """SplitMix64's finaliser: a one-to-one map under which sums and low bits do not collide."""
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))


def row_keys(values: Array | Ragged) -> Array:
    """One key for each row, whatever the column holds. A list's does not depend on its order."""
    if isinstance(values, Ragged):  # Some at a time, since lists may fill much of the memory.
        blocks = (values[start : start + _BLOCK_ROWS] for start in range(0, len(values), _BLOCK_ROWS))
        return np.concatenate([np.zeros(0, np.uint64), *(one.sums(scramble(one.values)) for one in blocks)])
    if values.dtype == np.uint64:
        return np.asarray(values)
    return np.where(np.isnan(values), MISSING_KEY, scramble((values + 0.0).view(np.uint64) + np.uint64(1)))


def cross_keys(parts: Sequence[Array]) -> Array:
    """One key for each combination of the parts' keys, however many combinations there could be."""
    keys = np.full(len(parts[0]), FNV_START)
    parts = [part if len(part) == len(keys) else np.broadcast_to(part, len(keys)) for part in parts]
    for start in range(0, len(keys), _BLOCK_ROWS):  # A block's steps stay within the processor's cache.
        block = slice(start, start + _BLOCK_ROWS)
        for part in parts:
            keys[block] = scramble(keys[block] + part[block].astype(np.uint64, copy=False))
    return keys


def joint_keys(parts: Sequence[Array]) -> Array:
    """One key for each row, which is missing if any of its parts is."""
    if len(parts) == 1:
        return parts[0]
    return np.where(np.any(np.equal(parts, MISSING_KEY), axis=0), MISSING_KEY, cross_keys(parts))


def in_buckets(keys: Array, n_buckets: int) -> Array:
    return np.where(keys == MISSING_KEY, keys, scramble(keys) % n_buckets + 1)


class _Unpacking(Generic[Known]):
    """An attribute that may be given packed, and is then unpacked whenever it is read."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, rows: object, array: "Known | Stored") -> None:
        vars(rows)[self._name] = array

    def __get__(self, rows: object, owner: type) -> Known:
        array = None if rows is None else vars(rows)[self._name]
        return cast(Known, None if array is None else np.asarray(array))


@dataclass(frozen=True)
class FieldRows:
    """Prepared rows are packed. A slice of them costs nothing, so cut them before reading an array."""

    ids: _Unpacking[Array] = _Unpacking()
    """Ids are int32 and run from 1 in order of falling count, so a minimum count is one comparison."""
    signals: _Unpacking[Array] = _Unpacking()
    """Signals are float16, with one column for each of `SIGNALS`."""
    tokens: Ragged | None = None
    """The ids of a list's own values, or of a history's events."""
    vectors: Array | None = None
    """The side vector of each id, not of each row."""
    past: _Unpacking[Array | None] = _Unpacking()
    """What each row knew of its value's earlier outcomes, as float16, if the field has counters."""

    def __getitem__(self, rows: Array | slice) -> "FieldRows":
        tokens = None if self.tokens is None else self.tokens[rows]
        past = self.stored("past")[rows] if self.has_past else None
        return FieldRows(self.stored("ids")[rows], self.stored("signals")[rows], tokens, self.vectors, past)

    def stored(self, name: Literal["ids", "signals", "past"]) -> "Stored":
        """The array as it was given, and so perhaps packed."""
        return vars(self)[name]

    @property
    def has_past(self) -> bool:
        return vars(self)["past"] is not None


ITEM, HISTORY, SEEN, USER_TRAITS = range(4)
"""For retrieval a row is an event, with these fields. Only rows to be scored list the items seen."""


@dataclass(frozen=True, eq=False)
class Items:
    """What retrieval chooses from. Ids run from 1."""

    traits: Array
    """[ids, places]: the ids of what a side table says of each item, filled up with 0."""
    is_timed: bool
    """Whether the rows are in the order of a time that all users share."""

    def __len__(self) -> int:
        return len(self.traits) - 1


class Memo:
    """The last few things that were worked out from some rows, for the next runs in this process."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return Memo, ()

    def recall(self, key: Hashable, work_out: Callable[[], Known]) -> Known:
        self._values[key] = value = self._values.pop(key) if key in self._values else work_out()
        if len(self._values) > _MEMO_SIZE:
            del self._values[next(iter(self._values))]
        return value


@dataclass(frozen=True)
class Rows:
    fields: tuple[FieldRows, ...]
    labels: Array
    """The first label, in the task's `label_type`. It is zero where a row has none."""
    weights: Array | None = None
    """Weights are float32, and their mean on training rows is 1."""
    groups: Array | None = None
    """Ranking is scored among the rows that share a group: a request, or a value of the group column."""
    teacher_logits: Array | None = None
    """A better model's logits, which a distilled net learns to match."""
    units: Array | None = None
    """Rows that share a unit, such as a request, stay together in every split, fold and sample."""
    offsets: Array | None = None
    """What each row's position adds to its logit. Training counts it, and a served model leaves it out."""
    impressions: Array | None = None
    """How many impressions each row stands for, where rows are counted."""
    task: Task = BINARY
    all_labels: Array | None = None
    """Where there are several: [rows, labels] as float32, with NaN for a missing one."""
    several: Outputs | None = None
    items: Items | None = None
    """Set for retrieval, where a model gives each row a list of ids in place of logits."""

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Array | slice) -> "Rows":
        arrays = {name: array[rows] for name, array in self.arrays.items()}
        fields = tuple(field[rows] for field in self.fields)
        return Rows(fields, task=self.task, several=self.several, items=self.items, **arrays)

    @classmethod
    def of(cls, fields: tuple[FieldRows, ...], outputs: Outputs, **arrays: Any) -> Self:
        several = outputs if len(outputs) > 1 else None
        return cls(fields, task=outputs.tasks[0], several=several, **arrays)

    @property
    def outputs(self) -> Outputs:
        return self.several or Outputs(("label",), (self.task,))

    @property
    def clicks(self) -> Array:
        """The first label as 0 and 1, whatever its kind."""
        return self.task.marks(self.labels)

    @property
    def times_shown(self) -> Array | None:
        """How often each row counts in the first label's rate. None where each counts once."""
        return self.impressions if self.all_labels is None else ~np.isnan(self.all_labels[:, 0])

    @property
    def by_label(self) -> "list[Rows]":
        """The rows with one label at a time. A row that lacks the label weighs nothing."""
        return [self] if self.all_labels is None else self._by_label

    @cached_property
    def _by_label(self) -> "list[Rows]":
        assert self.all_labels is not None
        views = []
        for task, labels in zip(self.outputs.tasks, self.all_labels.T, strict=True):
            is_present = ~np.isnan(labels)
            weights = self.weights
            if not is_present.all():
                weights = is_present * (np.float32(1) if weights is None else weights)
            labels = np.nan_to_num(labels).astype(task.label_type)
            views.append(
                replace(self, labels=labels, weights=weights, task=task, all_labels=None, several=None)
            )
        return views

    @cached_property
    def memo(self) -> Memo:
        return Memo()

    @property
    def arrays(self) -> dict[str, Array]:
        """The labels and whichever other arrays are set, by name."""
        return {name: array for name, array in vars(self).items() if isinstance(array, np.ndarray)}

    @property
    def are_counted_requests(self) -> bool:
        """Such requests, as experiments are, differ so much in level that the log loss hides their order."""
        return self.impressions is not None and self.groups is not None and self.weights is not None

    @property
    def group_numbers(self) -> Array | None:
        """The groups, numbered from 0."""
        return None if self.groups is None else np.unique(self.groups, return_inverse=True)[1]

    def with_position(self, logits: Array) -> Array:
        return logits if self.offsets is None else logits + self.offsets


@dataclass(frozen=True)
class FieldCounts:
    """How often training rows held each id, from id 1 on."""

    name: str
    ids: Array
    tokens: Array | None = None
    is_number: bool = False
    history_of: int | None = None
    """The field whose ids this one's events are."""
    vector_width: int = 0
    has_past: bool = False
    is_short_lived: bool = False
    is_built: bool = False


@dataclass(frozen=True)
class Dataset:
    """All that a trial may see. It has no test rows, so nothing can be chosen by them."""

    train: Rows
    valid: Rows
    counts: tuple[FieldCounts, ...]
    n_crosses: int = 0
    """How many of the last fields are crosses, strongest first."""
    is_live: bool = False
    """Whether outcomes reach the model after a delay, so that the counters are not frozen."""

    @property
    def n_plain_fields(self) -> int:
        return len(self.counts) - self.n_crosses

    @property
    def built(self) -> list[int]:
        """The fields of the features that the search has built, strongest first."""
        return [index for index, counts in enumerate(self.counts) if counts.is_built]

    @property
    def n_signals(self) -> int:
        return self.train.fields[0][:0].signals.shape[1]

    @property
    def has_past(self) -> bool:
        return any(counts.has_past for counts in self.counts)

    @property
    def has_history(self) -> bool:
        return any(counts.history_of is not None for counts in self.counts)


def expand(counted: Rows, n_shares: int | None = None) -> tuple[Array, Rows]:
    """Rows with one label each, and the counted row that each comes from.

    Up to `MAX_EXPANDED_ROWS`, they are the expanded log itself. Beyond it, each stands for several
    impressions and weighs as much, which leaves every loss and AUC as it was. The parts of one counted row
    then form a unit, since its clicks would otherwise tell of its non-clicks. No part is more than
    one of `n_shares` equal shares of all impressions.
    """
    assert counted.impressions is not None
    counts = np.stack([counted.labels, counted.impressions - counted.labels], axis=1).ravel()
    total = counts.sum(dtype=np.float64)
    most_in_a_row = 1.0 if total <= MAX_EXPANDED_ROWS else total / min(n_shares or total, MAX_EXPANDED_ROWS)
    n_parts = np.ceil(counts / most_in_a_row).astype(np.int64)
    sources, is_non_click = np.divmod(np.repeat(np.arange(len(counts)), n_parts), 2)
    rows = replace(counted[sources], labels=(is_non_click == 0).astype(np.uint8), impressions=None)
    if most_in_a_row == 1:
        return sources, rows
    impressions = np.repeat(counts / np.maximum(n_parts, 1), n_parts)
    weights = impressions if rows.weights is None else impressions * rows.weights
    units = sources if rows.units is None else rows.units
    return sources, replace(rows, weights=weights, units=units, impressions=impressions)


def sample_of(rows: Rows, size: int, seed: int | np.random.Generator = 0) -> Rows:
    """About `size` of the rows, in their order."""
    return rows if len(rows) <= size else rows[sampled_rows(rows, size, seed)]


def sampled_rows(rows: Rows, size: int, seed: int | np.random.Generator = 0) -> Array:
    """The row numbers of a random sample. Every n-th row would not do: labels may alternate."""
    random = np.random.default_rng(seed)
    is_chosen = np.zeros(len(rows), bool)
    if rows.units is None:
        is_chosen[random.choice(len(rows), min(size, len(rows)), replace=False)] = True
    else:
        is_chosen = (random.random(rows.units.max() + 1) < size / len(rows))[rows.units]
    weights = rows.by_label[0].weights
    for label in (0, 1):
        is_of_class = rows.clicks == label
        if weights is not None:
            is_of_class &= weights > 0
        if is_of_class.any() and not (is_chosen & is_of_class).any():
            row = int(np.argmax(is_of_class))
            is_chosen[row if rows.units is None else rows.units == rows.units[row]] = True
    return np.flatnonzero(is_chosen)


def folds_of(rows: Rows, n_folds: int, seed: int | np.random.Generator = 0) -> Array:
    """Each row's fold. Units with a click are dealt out apart, so every fold has its share of rare clicks."""
    units = np.arange(len(rows)) if rows.units is None else np.unique(rows.units, return_inverse=True)[1]
    has_click = np.bincount(units, rows.clicks) > 0
    order = np.lexsort([np.random.default_rng(seed).random(len(has_click)), has_click])
    folds = np.empty(len(order), np.uint8)
    folds[order] = np.arange(len(order)) % n_folds
    return folds[units]


def save_array(folder: Path, name: str, array: Array) -> None:
    array = np.ascontiguousarray(array)
    with (folder / f"{name}.npy").open("wb") as file:
        # `np.save` hides the cause of a failed write, and a full disk must be told from other faults.
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
        file.write(array.data)


def open_mapped(path: Path) -> Any:
    """On Windows the file is read, since a folder cannot be moved or replaced there while it is mapped."""
    import pyarrow as pa  # A stored graph is scored without it.

    return pa.OSFile(str(path)) if IS_WINDOWS else pa.memory_map(str(path))


def map_array(folder: Path, name: str) -> Array:
    """A read-only view of the file. NumPy's own maps each hold a file open, and fields may be thousands."""
    with open_mapped(folder / f"{name}.npy") as file:
        np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        array = np.frombuffer(file.read_buffer(), dtype, math.prod(shape)).reshape(shape)
    array.flags.writeable = False
    return array


def map_if_saved(folder: Path, name: str) -> Array | None:
    return map_array(folder, name) if (folder / f"{name}.npy").exists() else None
