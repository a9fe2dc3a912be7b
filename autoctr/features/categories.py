"""Categories, lists and crosses, and what all fields share: values become keys, and keys become ids.

Saved models hold the keys of every kind of field: a change to how one is made is a change of format.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from autoctr.config import Config
from autoctr.features.feature import Arrays, Feature, all_features, feature_class, loop
from autoctr.rows import UNKNOWN_ID, Ragged, row_keys
from autoctr.schema import Column
from autoctr.tasks.task import Array

if TYPE_CHECKING:
    from autoctr.features.target_encoding import Outcomes

MAX_CROSS_VALUES = 2_000_000
"""A cross keeps this many of its most frequent combinations; the rest count as unseen."""
_SPREAD, _HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)


@dataclass(frozen=True)
class Vocabulary:
    """The values of one field that training rows held, most frequent first."""

    keys: Array
    """The key of id 1, id 2 and so on. Id 0 stands for every other key."""
    counts: Array

    @classmethod
    def fit(cls, keys: Array, counts: Array | None = None) -> Self:
        """Each key occurs once, or as often as `counts` says."""
        import pandas as pd

        codes, distinct = pd.factorize(keys)
        totals = np.bincount(codes, counts, len(distinct)).round().astype(np.int64)
        # Ties keep their order of appearance, so ids do not depend on how values are spelled.
        order = np.argsort(-totals, kind="stable")
        return cls(distinct[order], totals[order])

    def __len__(self) -> int:
        return len(self.keys)

    def __add__(self, other: Self) -> Self:
        if not len(other):
            return self
        return self.fit(np.concatenate([self.keys, other.keys]), np.concatenate([self.counts, other.counts]))

    def arrays(self, name: str) -> Arrays:
        return {f"{name}.keys": self.keys, f"{name}.counts": self.counts}

    @classmethod
    def from_arrays(cls, arrays: Arrays, name: str) -> Self:
        return cls(arrays[f"{name}.keys"], arrays[f"{name}.counts"])

    def head(self, size: int) -> Self:
        return type(self)(self.keys[:size], self.counts[:size])

    def lookup(self, keys: Array) -> Array:
        return ids_in(self._slots, self._keys_by_id, keys)

    def keys_of(self, ids: Array) -> Array:
        """All unseen values have one key."""
        return self._keys_by_id.take(ids)

    @cached_property
    def _slots(self) -> Array:
        """A hash table of ids. pandas has one too, but spends longer on each call than we do on 100 rows."""
        return slots_for(self._keys_by_id, len(self))

    @cached_property
    def _keys_by_id(self) -> Array:
        return np.concatenate([[~np.uint64(0)], self.keys.astype(np.uint64, copy=False)])


NO_VALUES = Vocabulary(np.zeros(0, np.uint64), np.zeros(0, np.int64))


class Field(Config):
    """One input of a model: a column, a part of a time, a derived or built feature, or a cross."""

    name: str
    kind: str
    """The kind of the `Categorical` feature that gives its ids."""
    column: str | None = None
    parts: tuple[int, ...] = ()
    """The fields that a cross or a pair combines, or the one whose values a history holds."""
    edges: tuple[float, ...] = ()
    """Where a number's buckets start."""
    ranks: tuple[float, ...] = ()
    """The centred rank of each edge among training rows; a number's size is read off between them."""
    is_short_lived: bool = False
    """Whether its values soon give way to new ones, as a news site's articles do."""
    is_built: bool = False
    """Whether its values are those of the built feature of its name."""

    @property
    def source(self) -> str | None:
        """Its column, or its derived or built feature. A cross has none."""
        return self.column or (None if self.parts else self.name)

    @property
    def counters_name(self) -> str:
        """The name by which built features read its counters."""
        return f"the counters of {self.name}"

    @property
    def unfitted(self) -> "Categorical":
        feature = feature_class(self.kind)
        assert issubclass(feature, Categorical)
        return feature(self)


class Ids(NamedTuple):
    """Each row's id, and what does not follow from it."""

    ids: Array
    tokens: Ragged | None = None
    """The ids of the values in a list."""
    sizes: Array | None = None
    """Where a number lies among those of training."""


@dataclass(frozen=True)
class Categorical(Feature):
    """Gives a field's rows their ids. A column has a field of each such kind that reads its role."""

    field: Field
    vocabulary: Vocabulary = NO_VALUES
    tokens: Vocabulary | None = None
    """The values in its lists."""

    is_derivable: ClassVar[bool] = False
    is_whole_column: ClassVar[bool] = False
    """Whether it stands for its column, and so has its name."""
    is_optional: ClassVar[bool] = False
    """Whether it is kept only where it says more about the label than the column's first field."""
    is_ordered: ClassVar[bool] = False
    """Whether a larger key means a larger value."""
    is_category: ClassVar[bool] = False
    is_number: ClassVar[bool] = False
    is_history: ClassVar[bool] = False
    is_cross: ClassVar[bool] = False

    def keys(self, values: Any) -> Array:
        """They tell values apart even if training saw none of them."""
        return np.asarray(values)

    def lists(self, values: Any) -> Ragged | None:
        """The keys of its `tokens` in each row."""
        return values if isinstance(values, Ragged) else None

    def tokens_in(self, lists: Ragged) -> Vocabulary:
        return Vocabulary.fit(lists.values)

    def apply(self, values: Any) -> Ids:
        return self._ids(self.keys(values), values)

    def fit(self, outcomes: "Outcomes", values: Any, also: Sequence[Vocabulary] = ()) -> tuple[Self, Ids]:
        """The values of `also` get ids too. One that was fitted before keeps its scale and its values."""
        train = slice(len(outcomes))
        fitted = self if len(self.vocabulary) else self.with_scale(values[train])
        keys = fitted.keys(values)
        found = Vocabulary.fit(keys[train], outcomes.rows.impressions)
        fitted = fitted.with_vocabulary(sum([*also, self.vocabulary], start=found))
        if self.list_values is not None and (lists := self.lists(values[train])) is not None:
            fitted = replace(fitted, tokens=self.tokens_in(lists) + self.list_values)
        return fitted, fitted._ids(keys, values)

    def look_up(self, keys: Array, lists: Ragged | None = None, sizes: Array | None = None) -> Ids:
        if lists is not None and self.tokens is not None:
            lists = Ragged(lists.offsets, self.tokens.lookup(lists.values))
        return Ids(self.vocabulary.lookup(keys), lists, sizes)

    def _ids(self, keys: Array, values: Any) -> Ids:
        return self.look_up(keys, self.lists(values))

    def with_scale(self, values: Any) -> Self:
        """The feature with whatever it needs to make keys, from these training values."""
        return self

    def with_vocabulary(self, vocabulary: Vocabulary) -> Self:
        return replace(self, vocabulary=vocabulary)

    def linked(self, earlier: Sequence["Categorical"]) -> Self:
        """The feature with whatever it takes from those of the fields before it."""
        return self

    @property
    def list_values(self) -> Vocabulary | None:
        """Its `tokens`, if it has any that are not another field's."""
        return None

    def tells_the_date(self, seconds: float) -> bool:
        """Whether, in the clock of so long a log, it only says which day of training it was."""
        return False

    @property
    def arrays(self) -> Arrays:
        tokens = {} if self.list_values is None else self.list_values.arrays("tokens")
        return {**self.vocabulary.arrays("values"), **tokens}

    def with_arrays(self, arrays: Arrays) -> Self:
        tokens = self.tokens if self.list_values is None else Vocabulary.from_arrays(arrays, "tokens")
        return replace(self, vocabulary=Vocabulary.from_arrays(arrays, "values"), tokens=tokens)


class Category(Categorical, kind="category"):
    reads = ("category",)
    is_whole_column = is_category = True


class Cross(Categorical, kind="cross"):
    """A combination of other fields' values. Its keys are made by `Encoder.cross_keys`."""

    is_cross = True

    def with_vocabulary(self, vocabulary: Vocabulary) -> Self:
        return super().with_vocabulary(vocabulary.head(MAX_CROSS_VALUES))


class Pair(Categorical, kind="pair"):
    """Two categories together, as in a cross, but with only counters and no ids."""

    def with_vocabulary(self, vocabulary: Vocabulary) -> Self:
        return self


class ValueList(Categorical, kind="list"):
    """Each value has an id, and the list as a whole is a category too, whatever its order."""

    reads = ("list",)
    is_whole_column = True

    def keys(self, values: Ragged) -> Array:
        return row_keys(values)

    @property
    def list_values(self) -> Vocabulary:
        return self.tokens or NO_VALUES


def features_of(column: Column) -> list[Categorical]:
    """The column's features, not yet fitted: first the one that stands for it, and last the optional ones."""
    features = []
    for kind, feature in sorted(all_features().items()):
        if issubclass(feature, Categorical) and any(map(column.can_be_read_as, feature.reads)):
            name = column.name if feature.is_whole_column else f"{column.name}.{kind}"
            features.append(feature(Field(name=name, kind=kind, column=column.name)))
    return sorted(features, key=lambda feature: (not feature.is_whole_column, feature.is_optional))


def slots_for(keys_by_id: Array, capacity: int) -> Array:
    """A hash table of these ids, with room for `capacity` in all."""
    slots = np.zeros(2 << capacity.bit_length(), np.int32)
    ids = np.arange(1, len(keys_by_id), dtype=np.int32)[::-1]  # The commonest claims a slot last, and wins.
    places = (keys_by_id[ids] * _SPREAD >> _HALF).view(np.int64)
    while len(ids):
        places &= len(slots) - 1
        is_free = slots[places] == UNKNOWN_ID
        slots[places[is_free]] = ids[is_free]
        is_left = slots[places] != ids
        ids, places = ids[is_left], places[is_left] + 1
    return slots


def ids_in(slots: Array, keys_by_id: Array, keys: Array) -> Array:
    return _find(slots, keys_by_id, np.require(keys, np.uint64, ["C", "W"]))


@loop(inline="always")
def slot_of(slots: Array, keys_by_id: Array, key: np.uint64) -> np.uint64:
    """Where the key's id is, or the free slot where it would be."""
    mask = np.uint64(len(slots) - 1)
    slot = (key * _SPREAD >> _HALF) & mask
    while slots[slot] != UNKNOWN_ID and keys_by_id[slots[slot]] != key:
        slot = (slot + np.uint64(1)) & mask
    return slot


@loop()
def _find(slots: Array, keys_by_id: Array, keys: Array) -> Array:
    ids = np.empty(len(keys), np.int32)
    for row, key in enumerate(keys):
        ids[row] = slots[slot_of(slots, keys_by_id, key)]
    return ids
