"""The inputs of a model's graph, and how they are made from raw rows."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from autoctr.config import Config
from autoctr.errors import InputError
from autoctr.features.encoder import Encoder
from autoctr.rows import LIST_LENGTH, MISSING_KEY, Ragged, in_buckets, joint_keys, row_keys
from autoctr.runtime.compiler.sides import Side, sides_of
from autoctr.schema import Column, name_key
from autoctr.tasks.outputs import PROBABILITY
from autoctr.tasks.task import Array
from autoctr.values.cells import MISSING_WORDS
from autoctr.values.joins import JoinedTable, join_keys
from autoctr.values.parsing import Values, joined_values, parse_batches, with_fields
from autoctr.values.table import BATCH_ROWS, Table
from autoctr.values.texts import Texts

Holds = Literal["key", "keys", "number", "seconds", "words", "length", "vector", "category"]
_TYPES: dict[Holds, tuple[str, int]] = {
    "key": ("int64", 1),
    "keys": ("int64", 2),
    "number": ("float64", 1),
    "seconds": ("float64", 1),
    "words": ("int64", 2),
    "length": ("float64", 1),
    "vector": ("float32", 2),
    "category": ("int64", 1),
}
_RULES: dict[Holds, str] = {
    "key": (
        "The 64-bit FNV-1a of the text's UTF-8 bytes, as a signed number. First drop outer spaces, and the "
        "fraction of a whole number such as 3.0. Unless `exact`, put the text in NFC and in lower case, and "
        "drop the leading zeros of text that is all digits. Even if `exact`, true and false are in lower "
        "case. With a `value_type`, the text is a plain number without exponent or trailing zeros: a flag "
        "is 1 or 0, a time is seconds since 1970, and a duration is seconds. The key is 0 for empty text "
        f"and, in any letter case, for {', '.join(word for word in MISSING_WORDS if word)}."
    ),
    "keys": "The keys of a list's values, oldest first, filled up with 0. The last `max_length` count.",
    "number": "The number, or NaN if it is missing. A duration is in seconds.",
    "seconds": "Seconds since 1970 in UTC, or NaN if the time is missing.",
    "words": "The FNV-1a of `_` and each word, in their order, filled up with 0. See docs/reference/onnx.md.",
    "length": "The number of characters in the text, with one space between words, and 0 if it is missing.",
    "vector": "The text encoder's vector for the text, of length 1, or zeros if the text is missing.",
    "category": "The whole number that the feature gives.",
}
_OF_ROLE: dict[str, Holds] = {"number": "number", "time": "seconds", "list": "keys", "history": "keys"}
_OF_DERIVED: dict[str, Holds] = {"number": "number", "category": "category", "list": "keys"}
_KEYS = Column(name="keys", role="category")


class Input(Config):
    name: str
    holds: Holds
    column: str | None = None
    """The column that it is made from."""
    feature: str | None = None
    """The feature whose values it holds, where that runs only in Python."""
    exact: bool | None = None
    """For keys: whether letter case and leading zeros count."""
    value_type: str | None = None
    separator: str | None = None
    max_length: int | None = None

    @property
    def type(self) -> str:
        return _TYPES[self.holds][0]

    @property
    def shape(self) -> list[str]:
        return ["rows", f"{self.name} places"][: _TYPES[self.holds][1]]

    @property
    def pack(self) -> str:
        """The matrix that it is a column of, beside others that are treated alike. It may be one itself."""
        if len(self.shape) > 1:
            return self.name
        return f"autoctr/{self.holds}{' of a feature' if self.feature else ''}"


class Layout:
    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder
        self.output = PROBABILITY if encoder.outputs.is_click else "predictions"
        self.sides = sides_of(encoder)
        self.columns = [column for column in encoder.inputs if not self.side_of(column.name)]
        """Those that rows must hold themselves."""
        self.inputs: list[Input] = []
        self._own = {column.name: self._add_column(column) for column in self.columns}
        self._join_keys: dict[Side, list[Input | Side]] = {}
        for side in self.sides:
            self._join_keys[side] = [self._join_key(side, name) for name in side.table.join.columns]
        for column in self.columns:
            if column.role == "text":
                self._add(f"{column.name}.words", "words", column=column.name)
                self._add(f"{column.name}.length", "length", column=column.name)
        for name, feature in encoder.graph.features.items() if encoder.graph else ():
            if feature.kind == "sentence_vectors" and not self.side_of(name):
                self._add(f"{feature.of[1]}.vector", "vector", column=feature.of[1], feature=name)
        for field in (fitted.field for fitted in encoder.fields if fitted.derived):
            if not self.side_of(field.name):
                self._add(field.name, _OF_DERIVED[field.kind], feature=field.name)

    def side_of(self, name: str) -> Side | None:
        return next((side for side in self.sides if name in side.names), None)

    @property
    def input_names(self) -> dict[str, str]:
        return {name: one.name for name, one in self._own.items()}

    def input_of(self, column: Column) -> Input:
        return self._own[column.name]

    def keys_of(self, side: Side) -> list[tuple[str, Input | Side]]:
        """Each column by which the table is joined, with its input or the table that brings it."""
        return list(zip(side.table.join.columns, self._join_keys[side], strict=True))

    def _add(self, name: str, holds: Holds, **details: Any) -> Input:
        while name in (self.output, *(one.name for one in self.inputs)):
            name += "_"
        self.inputs.append(Input(name=name, holds=holds, **details))
        return self.inputs[-1]

    def _add_column(self, column: Column) -> Input:
        holds = _OF_ROLE.get(column.role, "key")
        details: dict[str, Any] = {}
        if holds in ("key", "keys"):
            details |= {
                "exact": column.exact or self.encoder.schema.format < 3,
                "value_type": column.value_type,
            }
        if holds == "keys":
            details |= {"separator": column.separator, "max_length": column.max_length or LIST_LENGTH}
        return self._add(column.name, holds, column=column.name, **details)

    def _join_key(self, side: Side, name: str) -> Input | Side:
        """A column has a further input only if the table spells its keys in another way than the model."""
        if earlier := next((other for other in self._join_keys if other.brings(name)), None):
            return earlier
        made = [one for one in self.inputs if one.column == name]
        for one in made:
            if one.holds == "key" and one.exact == side.table.exact and one.value_type in (None, "number"):
                return one
        return self._add(f"{name}.key" if made else name, "key", column=name, exact=side.table.exact)

    def description(self) -> dict[str, Any]:
        """All that a client must know."""
        inputs = {
            one.name: {"type": one.type, "shape": one.shape}
            | one.model_dump(exclude={"name"}, exclude_none=True)
            for one in self.inputs
        }
        rules = {one.holds: _RULES[one.holds] for one in self.inputs}
        if "keys" in rules:
            rules["key"] = _RULES["key"]
        headings = self.encoder.outputs.headings
        return {"inputs": inputs, "output": self.output, "predictions": headings, "rules": rules}

    @property
    def only_for_joins(self) -> list[Input]:
        return [one for one in self.inputs if one.holds == "key" and one not in self._own.values()]

    def own_values_in(self, table: Table) -> bool:
        """Whether the rows have a side table's column themselves, which may differ from the graph's copy."""
        carried = set(map(name_key, self.encoder.side_columns))
        events = with_fields(table.events if isinstance(table, JoinedTable) else table, self.encoder.schema)
        return not carried.isdisjoint(map(name_key, events.names))

    def absent_keys_in(self, table: Table) -> list[str]:
        """The columns that a side table is joined by, and that the rows lack."""
        keys = (
            name for side in self.sides for name, source in self.keys_of(side) if isinstance(source, Input)
        )
        return [name for name in keys if name_key(name) not in map(name_key, table.names)]

    def batches(self, table: Table) -> Iterator[tuple[pa.RecordBatch, dict[str, Array]]]:
        """Each batch of a joined table that has all keys, with the graph's inputs."""
        for raw, given, _ in self._given(table, []):
            yield raw, self.arrays(given)

    def read(self, table: Table) -> dict[str, Array]:
        """The graph's inputs for these rows, unless it would then give them other scores than `predict`."""
        encoder = self.encoder
        table = encoder.joined(table)
        for name in self.absent_keys_in(table):
            raise InputError(f"{table.title} has no column {name!r}, by which a side table is joined")
        carried = [column for side in self.sides for column in side.columns]
        batches = list(self._given(table, carried))
        if not 0 < (n_rows := sum(len(raw) for raw, *_ in batches)) <= BATCH_ROWS:
            raise InputError(f"ONNX inputs are made for 1 to {BATCH_ROWS:,} rows, not {n_rows:,}")
        columns = {self._own[column.name].name: column for column in self.columns}
        given = {
            name: joined_values([some[name] for _, some, _ in batches], columns.get(name, _KEYS))
            for name in batches[0][1]
        }
        parsed = self.parsed(given)
        for side in self.sides:
            for column in side.columns:
                read = joined_values([some[column.name] for *_, some in batches], column)
                if (differs := row_keys(read) != row_keys(parsed[column.name])).any():
                    raise InputError(
                        f"{table.place_of(column.name, int(differs.argmax()) + 1)}: the ONNX graph takes "
                        f"this column from its copy of {side.table.join.title}, where it differs; "
                        "leave it out"
                    )
        if encoder.graph and encoder.graph.sweeps_for(parsed, is_backtest=False):
            raise InputError(
                "some rows are older than the model's latest events, which its ONNX graph always sees"
            )
        return self.arrays(given)

    def _given(
        self, table: Table, also: Sequence[Column]
    ) -> Iterator[tuple[pa.RecordBatch, dict[str, Values], dict[str, Values]]]:
        """Each batch, the values of the inputs that hold a column or a table's key, and all parsed."""
        columns = [*(column.replace(hash_buckets=None) for column in self.columns), *also]
        places = {name_key(name): place for place, name in enumerate(table.names)}
        for raw, parsed in parse_batches(table, self.encoder.schema, columns):
            given = {self._own[column.name].name: parsed[column.name] for column in self.columns}
            for one in self.only_for_joins:
                cells = raw.column(places[name_key(str(one.column))])
                given[one.name] = join_keys([cells], exact=bool(one.exact))
            yield raw, given, parsed

    def parsed(self, given: Mapping[str, Values]) -> dict[str, Values]:
        """What the encoder reads, from the values of the inputs that hold a column or a table's key."""
        parsed = {
            column.name: _bucketed(given[self._own[column.name].name], column) for column in self.columns
        }
        lines: dict[Side, Array] = {}
        for side in self.sides:
            parts = [
                np.asarray(given[source.name])
                if isinstance(source, Input)
                else source.join_keys(name, exact=side.table.exact)[lines[source]]
                for name, source in self.keys_of(side)
            ]
            lines[side] = side.table.places_of(joint_keys(parts)).fill_null(-1).to_numpy() + 1
            parsed |= {column.name: side.value(column.name)[lines[side]] for column in side.columns}
        return parsed

    def arrays(self, given: Mapping[str, Values]) -> dict[str, Array]:
        parsed = self.parsed(given) if len(given) < len(self.inputs) else {}
        arrays = {}
        for one in self.inputs:
            values = given[one.name] if one.name in given else self._computed(one, parsed)
            array = padded_keys(values) if isinstance(values, Ragged) else np.asarray(values)
            arrays[one.name] = array.astype(one.type)
        return arrays

    def _computed(self, one: Input, parsed: Mapping[str, Any]) -> Values:
        encoder = self.encoder
        if one.holds == "vector" and encoder.graph:
            vectors, codes = encoder.graph.only([str(one.feature)]).apply(parsed)[str(one.feature)]
            return vectors[codes]
        if one.feature is None:
            texts = Texts.cast(parsed[str(one.column)])
            return (texts.words if one.holds == "words" else texts.lengths)[texts.codes]
        [derived] = (
            field.derived for field in encoder.fields if field.derived and field.derived.name == one.feature
        )
        return derived.output(parsed)


def padded_keys(lists: Ragged) -> Array:
    lengths = lists.lengths
    keys = np.full((len(lengths), lengths.max(initial=1)), MISSING_KEY)
    keys[np.arange(keys.shape[1]) < lengths[:, None]] = lists.values
    return keys


def _bucketed(values: Values, column: Column) -> Values:
    if column.hash_buckets is None or column.role in ("number", "time"):
        return values
    if isinstance(values, Ragged):
        return Ragged(values.offsets, in_buckets(values.values, column.hash_buckets))
    keys = in_buckets(np.asarray(values), column.hash_buckets)
    return Texts.of(keys, values.codes, values.distinct) if isinstance(values, Texts) else keys
