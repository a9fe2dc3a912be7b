"""Turns raw rows into ids and signals, the same way in training and in prediction.

A small install observes with it, so Arrow and the parsers are imported where they are used.
"""

from __future__ import annotations

import copy
import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import safetensors.numpy

from autoctr.config import check_format
from autoctr.errors import InputError
from autoctr.features.categories import Categorical, Field, Ids, Vocabulary
from autoctr.features.feature import LOCK, Arrays
from autoctr.rows import (
    VALUE,
    FieldCounts,
    FieldRows,
    FieldTuple,
    Ragged,
    Rows,
    cross_keys,
    map_array,
    save_array,
)
from autoctr.schema import BUILT_LENGTH, INPUT_ROLES, Column, Schema, with_stored_format
from autoctr.tasks.outputs import Outputs
from autoctr.tasks.task import Array

if TYPE_CHECKING:  # A model imports these only if it has them.
    import pyarrow as pa

    from autoctr.features.catalogue import Catalogue
    from autoctr.features.counters import Counters, Ledger
    from autoctr.features.derived import Derivation
    from autoctr.features.graph import Graph
    from autoctr.features.target_encoding import Outcomes, TargetEncoding
    from autoctr.features.timeline import Timeline
    from autoctr.values.joins import SideTable
    from autoctr.values.parsing import Values
    from autoctr.values.table import Table

FORMAT = 2

_ARRAY_OF_ROLE = {"weight": "weights", "group": "groups", "request": "units", "impressions": "impressions"}


@dataclass(frozen=True)
class Known:
    """What a table's rows know of earlier rows. It takes the whole table to work out."""

    past: Mapping[int, Array]
    """The signals of each field that has counters. Without them, they are as of now."""
    histories: Mapping[str, Ragged]
    """The histories that are built from the log, and so are in no column."""
    built: Mapping[str, Array] | None = None
    """The values of the built features."""

    def __getitem__(self, rows: slice) -> Known:
        past = {index: signals[rows] for index, signals in self.past.items()}
        built = self.built and {name: values[rows] for name, values in self.built.items()}
        return Known(past, {name: lists[rows] for name, lists in self.histories.items()}, built)


NOTHING_KNOWN = Known({}, {})


@dataclass(frozen=True)
class FieldEncoder:
    """The features that one field's values go through. The same ones serve trials and predictions."""

    feature: Categorical
    target_encoding: TargetEncoding
    counters: Counters | None = None
    """The one part that changes after training: it can take in outcomes."""
    vectors: Array | None = None
    derived: Derivation | None = None
    """What computes its values, if no column holds them."""

    @classmethod
    def fit(
        cls, feature: Categorical, ids: Ids, outcomes: Outcomes, earlier: Self | None = None
    ) -> tuple[Self, FieldRows]:
        """Give a fitted feature's rows their counts and rates, on top of an `earlier` encoder's.

        The rows come packed.
        """
        from autoctr.packed import Coded, Narrowed, Spliced

        n_values = len(feature.vocabulary)
        if earlier:
            start = earlier.target_encoding.renumbered(
                feature.vocabulary.lookup(earlier.vocabulary.keys), n_values
            )
        else:
            from autoctr.features.target_encoding import TargetEncoding

            start = TargetEncoding.blank(n_values, len(outcomes.targets))
        target_encoding, signals = start.fit(outcomes, ids.ids)
        codes = Narrowed.of(ids.ids)
        parts = []
        for part, rows in zip(signals.parts, (slice(len(outcomes)), slice(len(outcomes), None)), strict=True):
            sizes = {} if ids.sizes is None else {VALUE: ids.sizes[rows]}
            parts.append(Coded(codes[rows], part.table, {**part.own, **sizes}))
        return cls(feature, target_encoding), FieldRows(codes, Spliced(tuple(parts)), ids.tokens)

    @classmethod
    def of_pair(cls, field: Field, like: Self) -> Self:
        """A field with no ids, which is only there for its counters."""
        return cls(field.unfitted, like.target_encoding.blank(0, like.tallies.shape[1] // 2))

    def values_in(self, parsed: Mapping[str, Values]) -> Values:
        values = self.derived.apply(parsed) if self.derived else parsed[str(self.field.source)]
        return as_parsed(np.asarray(values)) if self.field.is_built else values

    def encode(self, values: Values) -> FieldRows:
        ids = self.feature.apply(values)
        signals = self.target_encoding.apply(ids.ids)
        if ids.sizes is not None:
            signals[:, VALUE] = ids.sizes
        return FieldRows(ids.ids, signals, ids.tokens, self.vectors)

    def with_counters(self, counters: Counters | None) -> Self:
        return replace(self, counters=counters)

    @property
    def field(self) -> Field:
        return self.feature.field

    @property
    def vocabulary(self) -> Vocabulary:
        return self.feature.vocabulary

    @property
    def tokens(self) -> Vocabulary | None:
        return self.feature.tokens

    @property
    def tallies(self) -> Array:
        return self.target_encoding.tallies

    @property
    def rates(self) -> Array:
        return self.target_encoding.rates

    @property
    def signals_by_id(self) -> Array:
        return self.target_encoding.signals_by_id

    @property
    def counts(self) -> FieldCounts:
        feature = self.feature
        return FieldCounts(
            name=self.field.name,
            ids=self.vocabulary.counts,
            tokens=None if feature.list_values is None else feature.list_values.counts,
            is_number=feature.is_number,
            history_of=self.field.parts[0] if feature.is_history else None,
            vector_width=0 if self.vectors is None else self.vectors.shape[1],
            has_past=self.counters is not None,
            is_built=self.field.is_built,
            is_short_lived=self.field.is_short_lived,
        )

    @property
    def arrays(self) -> Arrays:
        """All that must be stored, but for side vectors."""
        arrays = {**self.feature.arrays, **self.target_encoding.arrays}
        if self.counters is not None:
            arrays |= _prefixed("past.", self.counters.arrays)
        if self.derived:
            arrays |= _prefixed("derived.", self.derived.feature.arrays)
        return arrays


@dataclass(frozen=True)
class Encoder:
    schema: Schema
    fields: tuple[FieldEncoder, ...]
    """Histories, pairs, built features and crosses come last, in that order: they need earlier fields."""
    timeline: Timeline | None = None
    """Set if any field has counters."""
    sides: tuple[SideTable, ...] = ()
    """One for each of the schema's joins, with the columns that are read."""
    catalogue: Catalogue | None = None
    """For retrieval, which has this in place of fields."""
    ledger: Ledger | None = None
    """The rows whose outcomes the counters hold."""
    graph: Graph | None = None
    """The features that the search has built."""

    def joined(self, table: Table) -> Table:
        if not self.sides:
            return table
        from autoctr.values.joins import joined

        return joined(table, self.sides, self.schema)

    def encode(self, table: Table, *, labelled: bool) -> Iterator[Rows]:
        return (rows for _, rows in self.encode_batches(table, labelled=labelled))

    def encode_batches(
        self, table: Table, *, labelled: bool, known: Known = NOTHING_KNOWN
    ) -> Iterator[tuple[pa.RecordBatch, Rows]]:
        """Each batch of raw cells, with its rows. The labels of counted rows are their numbers of clicks."""
        from autoctr.values.parsing import parse_batches

        table = self.joined(table)
        scoring = self._scoring_columns(table) if labelled else {}
        if self.graph and self.graph.reads_other_rows and known.built is None:
            known = replace(known, built=self.built_values(self.read_inputs(table), known.past, labelled))
        columns = [column for column in self.inputs if column.name not in known.histories]
        columns += [column for column in scoring.values() if column not in columns]
        start = 0
        for raw, parsed in (parse_labelled if labelled else parse_batches)(table, self.schema, columns):
            of_batch = known[start : start + len(raw)]
            values = {**parsed, **of_batch.histories, **(of_batch.built or {})}
            fields = self.encode_fields(values, len(raw), of_batch.past)
            arrays = {name: np.asarray(parsed[column.name]) for name, column in scoring.items()}
            if labelled:
                yield raw, Rows.of(fields, self.outputs, **label_arrays(self.schema, parsed), **arrays)
            else:
                yield raw, Rows(fields, np.zeros(len(raw), np.uint8))
            start += len(raw)

    def encode_fields(
        self, parsed: Mapping[str, Values], n_rows: int, past: Mapping[int, Array] | None = None
    ) -> tuple[FieldRows, ...]:
        """A column that has a single value is encoded once, and holds for all rows."""
        if self.counters and not past:
            past = self._read_counters(parsed)
        everywhere = np.zeros(n_rows, np.intp)
        if self.graph and self.graph.outputs[0] not in parsed:
            inputs = {column.name: parsed[column.name] for column in self._graph_columns}
            inputs = {name: one if len(one) == n_rows else one[everywhere] for name, one in inputs.items()}
            signals = {
                index: np.broadcast_to(one, (n_rows, one.shape[1])) for index, one in (past or {}).items()
            }
            parsed = {**parsed, **self.built_values(inputs, signals)}
        encoded: list[FieldRows] = []
        for encoder in self.fields:
            field = encoder.field
            values = encoder.values_in(parsed) if field.source else self.cross_keys(field, encoded)
            rows = encoder.encode(values)
            encoded.append(rows if len(values) == n_rows else rows[everywhere])
        for index, one in (past or {}).items():
            encoded[index] = replace(encoded[index], past=one if len(one) == n_rows else one[everywhere])
        return tuple(encoded)

    def built_values(
        self, inputs: Mapping[str, Any], past: Mapping[int, Array], is_backtest: bool = False
    ) -> dict[str, Array]:
        """Of rows among which each request is whole. Without `past`, they read the counters as they stand."""
        graph = self.graph
        if graph is None:
            return {}
        if self._graph_reads_counters:
            past = past or self._read_counters(inputs)
            inputs = {**inputs, **{self.fields[index].field.counters_name: past[index] for index in past}}
        return graph.apply({**graph.sweeps_for(inputs, is_backtest=is_backtest), **inputs})

    def read_inputs(self, table: Table) -> dict[str, Values]:
        """What the built features read, of all the table's rows. A request may lie anywhere among them."""
        from autoctr.values.parsing import joined_values, parse_table

        batches = list(parse_table(self.joined(table), self.schema, self._graph_columns))
        return {
            column.name: joined_values([batch[column.name] for batch in batches], column)
            for column in self._graph_columns
        }

    @cached_property
    def _graph_reads_counters(self) -> bool:
        names = {self.fields[index].field.counters_name for index in self.counters}
        return self.graph is not None and not names.isdisjoint(self.graph.inputs)

    @cached_property
    def _graph_columns(self) -> list[Column]:
        names = set(self.graph.inputs if self.graph else ())
        if self.timeline and self._graph_reads_counters:
            names |= {column.name for column in (*self.counted_columns, self.timeline.column)}
        return [column for column in self.schema.columns if column.name in names]

    def times_to_serve(self, n_rows: int) -> dict[str, pa.Array]:
        """For example rows: their time, if it must be after the events that the model holds."""
        import pyarrow as pa

        graph = self.graph
        if graph is None or not graph.event_tables:
            return {}
        clock = graph.event_tables[0].clock
        assert clock is not None
        start = max(graph.latest_of(table) + table.wait for table in graph.event_tables)
        times = math.ceil(start) + 1 + np.arange(n_rows)
        return {clock.name: pa.array(times.astype("datetime64[s]" if clock.role == "time" else float))}

    def _read_counters(self, parsed: Mapping[str, Values]) -> dict[int, Array]:
        timeline = self.timeline
        assert timeline is not None
        keys = {index: self.keys(index, parsed) for index in self.counters}
        times = np.asarray(parsed.get(timeline.column.name, np.nan))
        with LOCK:
            gaps = timeline.gaps(times, self.latest_outcome) if timeline.max_gap else 0
            return {index: counters.apply(keys[index], gaps) for index, counters in self.counters.items()}

    def keys(self, index: int, parsed: Mapping[str, Values]) -> Array:
        """A field's keys, which tell its values apart even if training saw none of them."""
        encoder = self.fields[index]
        if encoder.field.source:
            return encoder.feature.keys(encoder.values_in(parsed))
        return cross_keys(np.broadcast_arrays(*(self.keys(part, parsed) for part in encoder.field.parts)))

    def _scoring_columns(self, table: Table) -> dict[str, Column]:
        """The table's columns that weigh or group its rows, by the array of `Rows` that each fills."""
        from autoctr.values.parsing import column_positions

        present = column_positions(table, self.schema)
        return {
            _ARRAY_OF_ROLE[column.role]: column
            for column in self.schema.columns
            if column.role in _ARRAY_OF_ROLE and column.name in present
        }

    @cached_property
    def columns(self) -> list[Column]:
        """The columns that have fields."""
        return [] if self.catalogue else [_as_trained(column) for column in self.schema.features]

    @cached_property
    def inputs(self) -> list[Column]:
        """The columns that a row to score must hold. Built features may read a request or a dropped key."""
        return self.columns + [column for column in self._graph_columns if column.role not in INPUT_ROLES]

    @cached_property
    def outputs(self) -> Outputs:
        return self.schema.outputs

    @cached_property
    def counters(self) -> dict[int, Counters]:
        return {n: field.counters for n, field in enumerate(self.fields) if field.counters is not None}

    @cached_property
    def by_name_and_kind(self) -> dict[tuple[str, str], FieldEncoder]:
        """How a warm start finds the field that it adds to."""
        return {(fitted.field.name, fitted.field.kind): fitted for fitted in self.fields}

    @cached_property
    def side_columns(self) -> frozenset[str]:
        """The names of the columns that its side tables hold."""
        return frozenset(name for side in self.sides for name in side.names)

    @property
    def counted_columns(self) -> list[Column]:
        """The columns that the counters' keys are made from."""
        parts = [self.fields[part] for n in self.counters for part in self.fields[n].field.parts or [n]]
        names = {part.field.column for part in parts}
        names.update(name for part in parts if part.derived for name in part.derived.columns)
        return [column for column in self.columns if column.name in names]

    @property
    def latest_outcome(self) -> float:
        return max((counters.latest for counters in self.counters.values()), default=-math.inf)

    @property
    def can_observe(self) -> bool:
        return bool(self.counters or (self.graph and self.graph.ledgers))

    @property
    def is_live(self) -> bool:
        return self.timeline is not None and self.timeline.delay is not None

    def with_counters(self, counters: Mapping[int, Counters]) -> Self:
        """The encoder with these counters in place of its own, and with a copy of its ledger."""
        fields = tuple(field.with_counters(counters.get(index)) for index, field in enumerate(self.fields))
        timeline = self.timeline if counters else None
        return replace(self, fields=fields, timeline=timeline, ledger=copy.copy(self.ledger))

    def copy(self) -> Self:
        """The same, with its own copy of all that can take in outcomes or events."""
        with LOCK:
            counters = {index: counted.copy() for index, counted in self.counters.items()}
            encoder = self.with_counters(counters) if counters else self
            return replace(encoder, graph=self.graph.copy()) if self.graph else encoder

    def in_memory(self) -> Self:
        """Side tables and vectors are mapped from their files, which a copy over the folder would rewrite."""
        sides = (
            replace(side, keys=side.keys.copy(), cells=side.cells.take(np.arange(len(side.cells))))
            for side in self.sides
        )
        fields = (
            one if one.vectors is None else replace(one, vectors=one.vectors.copy()) for one in self.fields
        )
        return replace(self, sides=tuple(sides), fields=tuple(fields))

    def cross_keys(self, cross: Field, encoded: Sequence[FieldRows] | Mapping[int, FieldRows]) -> Array:
        """Make a cross's keys from its parts' keys, since their ids change when a model is refitted."""
        return cross_keys([self.fields[part].vocabulary.keys_of(encoded[part].ids) for part in cross.parts])

    def cross_field(self, parts: FieldTuple) -> Field:
        fields = [self.fields[part].field for part in parts]
        name = " x ".join(field.name for field in fields)
        is_short_lived = any(field.is_short_lived for field in fields)
        return Field(name=name, kind="cross", parts=parts, is_short_lived=is_short_lived)

    @property
    def crosses(self) -> list[FieldTuple]:
        return [encoder.field.parts for encoder in self.fields if encoder.feature.is_cross]

    def sampled_at(self, negative_rate: float) -> Self:
        """With the non-clicks that it would have counted, so that a warm start can add to them."""
        factor = negative_rate / self.schema.negative_rate
        if factor == 1:
            return self
        factors = np.array([1, factor, 1], np.float32)
        fields = (
            replace(field, target_encoding=replace(field.target_encoding, tallies=field.tallies * factors))
            for field in self.fields
        )
        return replace(self, fields=tuple(fields))

    def first(self, n_fields: int) -> Self:
        return replace(self, fields=self.fields[:n_fields])

    @property
    def n_bytes(self) -> int:
        arrays = [array for field in self.fields for array in (*field.arrays.values(), field.vectors)]
        if self.ledger and self.counters:
            arrays += [array for run in self.ledger.runs for array in run]
        arrays += self.graph.arrays.values() if self.graph else ()
        arrays += [part for side in self.sides for part in (side.keys, side.cells)]
        n_bytes = sum(array.nbytes for array in arrays if array is not None)
        return n_bytes + (self.catalogue.n_bytes if self.catalogue else 0)

    def save(self, folder: Path) -> None:
        frozen = self.copy()
        arrays = frozen.ledger.arrays if frozen.ledger and frozen.counters else {}
        for index, encoder in enumerate(frozen.fields):
            arrays |= _prefixed(f"{index}.", encoder.arrays)
            if encoder.vectors is not None:
                save_array(folder, f"vectors-{index}", encoder.vectors)
        if frozen.graph:
            arrays |= _prefixed("graph.", frozen.graph.arrays)
        if self.catalogue:
            self.catalogue.save(folder)
        for index, side in enumerate(self.sides):
            side.save(folder / f"table-{index}.arrow")
        (folder / "encoder.safetensors").write_bytes(safetensors.numpy.save(arrays))
        description = {
            "format": FORMAT,
            "schema": {"format": self.schema.format} | self.schema.model_dump(exclude_defaults=True),
            "fields": [encoder.field.model_dump(exclude_defaults=True) for encoder in self.fields],
        }
        if self.timeline:
            description["timeline"] = self.timeline.model_dump(exclude_defaults=True)
        if self.graph:
            description["graph"] = self.graph.to_json()
        (folder / "encoder.json").write_text(json.dumps(description, indent=1), encoding="utf-8")

    @classmethod
    def load(
        cls,
        folder: Path,
        *,
        only_to_observe: bool = False,
        read: Callable[[Path], Arrays] = safetensors.numpy.load_file,
    ) -> Self:
        """One that is `only_to_observe` has no side tables, and links alone of all that is computed."""
        description = json.loads((folder / "encoder.json").read_text(encoding="utf-8"))
        check_format(description, FORMAT, f"the encoder in {folder}")
        schema = Schema.model_validate(with_stored_format(description["schema"]))
        arrays = _by_prefix(read(folder / "encoder.safetensors"))
        derived = {entry.name: entry for entry in schema.derived}
        features: list[Categorical] = []
        fields = []
        for index, field in enumerate(map(Field.model_validate, description["fields"])):
            stored = arrays[str(index)]
            features.append(field.unfitted.with_arrays(stored).linked(features))
            from autoctr.features.target_encoding import TargetEncoding  # Retrieval has no fields.

            encoder = FieldEncoder(features[-1], TargetEncoding.blank(0, 1).with_arrays(stored))
            if field.column and schema.named(field.column).vectors:
                encoder = replace(encoder, vectors=map_array(folder, f"vectors-{index}"))
            if field.source in derived and not only_to_observe:
                from autoctr.features.derived import Derivation

                derivation = Derivation.of(derived[field.name], schema)
                encoder = replace(encoder, derived=derivation.with_arrays(_by_prefix(stored)["derived"]))
            fields.append(encoder)
        loaded = cls(schema, tuple(fields))
        if schema.joins and not only_to_observe:
            from autoctr.values.joins import SideTable

            sides = (SideTable.load(folder / f"table-{n}.arrow", join) for n, join in enumerate(schema.joins))
            loaded = replace(loaded, sides=tuple(sides))
        if "graph" in description:
            from autoctr.features.graph import Graph

            graph = Graph.from_json(description["graph"], arrays["graph"], only_links=only_to_observe)
            loaded = replace(loaded, graph=graph)
        if schema.retrieval:
            from autoctr.features.catalogue import Catalogue

            return replace(loaded, catalogue=Catalogue.load(folder))
        if "timeline" in description:
            return loaded._with_stored_counters(description["timeline"], arrays)
        return loaded

    def _with_stored_counters(self, description: Any, arrays: Mapping[str, Arrays]) -> Self:
        from autoctr.features.counters import Counters, Ledger
        from autoctr.features.timeline import Timeline

        timeline = Timeline.model_validate(description)
        counters = {
            index: Counters(timeline.half_lives).with_arrays(stored)
            for index in range(len(self.fields))
            if (stored := _by_prefix(arrays[str(index)])["past"])
        }
        encoder = replace(self, timeline=timeline).with_counters(counters)
        ledger = Ledger.from_arrays(_prefixed("ledger.", arrays["ledger"]), encoder.latest_outcome)
        return replace(encoder, ledger=ledger)


def as_parsed(built: Array) -> Array:
    """Built numbers are kept in single precision, and a column's are read in double."""
    return built.astype(np.float64) if built.dtype.kind == "f" else built


def _prefixed(prefix: str, arrays: Arrays) -> dict[str, Array]:
    # A file takes an array's memory as it lies, and a user's feature may have learned a scalar or a view.
    return {prefix + name: np.asarray(array, order="C") for name, array in arrays.items()}


def _by_prefix(arrays: Arrays) -> dict[str, dict[str, Array]]:
    """The arrays by what their names have before the first dot."""
    groups: dict[str, dict[str, Array]] = defaultdict(dict)
    for name, array in arrays.items():
        prefix, _, rest = name.partition(".")
        groups[prefix][rest] = array
    return groups


def _as_trained(column: Column) -> Column:
    """A history that training built is cut to the same length when a row to score holds it."""
    return column.replace(max_length=BUILT_LENGTH) if column.is_built and not column.max_length else column


def parse_labelled(
    table: Table, schema: Schema, columns: Sequence[Column]
) -> Iterator[tuple[pa.RecordBatch, dict[str, Values]]]:
    """These columns and the label, which counts clicks if the impressions are among the columns."""
    from autoctr.values.parsing import locating_errors, parse_batches

    impressions = next((column for column in columns if column.role == "impressions"), None)
    if impressions is None:
        yield from parse_batches(table, schema, [*columns, *schema.labels])
        return
    clicks = impressions.replace(name=schema.label.name)
    n_rows_before = 0
    for raw, parsed in parse_batches(table, schema, [*columns, clicks]):
        with locating_errors(table, clicks.name, n_rows_before):
            _require_at_most(np.asarray(parsed[clicks.name]), np.asarray(parsed[impressions.name]))
        yield raw, parsed
        n_rows_before += len(raw)


def label_arrays(schema: Schema, parsed: Mapping[str, Values]) -> dict[str, Array]:
    """The arrays of `Rows` that hold the labels."""
    if len(schema.labels) == 1:
        return {"labels": np.asarray(parsed[schema.label.name])}
    outputs = schema.outputs
    labels = np.column_stack([np.asarray(parsed[name]) for name in outputs.names])
    # A step of a funnel is often left blank where the step before did not happen.
    for _ in outputs.names:
        for label, before in enumerate(outputs.steps_before):
            if before is not None:
                labels[np.isnan(labels[:, label]) & (labels[:, before] == 0), label] = 0
    return {"labels": np.nan_to_num(labels[:, 0]).astype(outputs.tasks[0].label_type), "all_labels": labels}


def _require_at_most(clicks: Array, impressions: Array) -> None:
    from autoctr.values.cells import CellError

    if (clicks > impressions).any():
        row = int(np.argmax(clicks > impressions))
        raise CellError(
            row, f"{clicks[row]:,} clicks are more than the row's {impressions[row]:,} impressions"
        )


def timeline_of(encoder: Encoder) -> Timeline:
    if encoder.timeline is None:
        raise InputError(
            "this model reads no counters, so it cannot take in outcomes; "
            "search a log that has a time with --feedback-delay"
        )
    return encoder.timeline
