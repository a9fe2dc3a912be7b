"""Turns raw rows into ids and signals, the same way in training and in prediction."""

import copy
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import safetensors.numpy

from autoctr.config import check_format
from autoctr.errors import InputError
from autoctr.features.catalogue import Catalogue
from autoctr.features.categories import Vocabulary
from autoctr.features.counters import Counters, Ledger
from autoctr.features.feature import LOCK
from autoctr.features.fields import Field, FieldEncoder
from autoctr.features.timeline import Timeline
from autoctr.rows import FieldRows, Ragged, Rows, map_array, save_array
from autoctr.schema import Column, Schema, with_stored_format
from autoctr.tasks.outputs import Outputs
from autoctr.tasks.task import Array
from autoctr.values.cells import CellError
from autoctr.values.joins import SideTable, joined
from autoctr.values.keys import cross_keys
from autoctr.values.parsing import Values, column_positions, locating_errors, parse_batches
from autoctr.values.table import Table

FORMAT = 2
BUILT_LENGTH = 64
"""How many events a history that is built from the log keeps, unless its column says otherwise."""

_ARRAY_OF_ROLE = {"weight": "weights", "group": "groups", "request": "units", "impressions": "impressions"}


@dataclass(frozen=True)
class Known:
    """What a table's rows know of earlier rows. It takes the whole table to work out."""

    past: Mapping[int, Array]
    """Each followed field's signals. Without them, they are as of now."""
    histories: Mapping[str, Ragged]
    """The histories that are built from the log, and so are in no column."""

    def __getitem__(self, rows: slice) -> "Known":
        past = {index: signals[rows] for index, signals in self.past.items()}
        return Known(past, {name: lists[rows] for name, lists in self.histories.items()})


NOTHING_KNOWN = Known({}, {})


@dataclass(frozen=True)
class Encoder:
    schema: Schema
    fields: tuple[FieldEncoder, ...]
    """Histories, pairs and crosses come last, in that order: they need earlier fields."""
    timeline: Timeline | None = None
    """Set if any field has a past."""
    sides: tuple[SideTable, ...] = ()
    """One for each of the schema's joins, with the columns that are read."""
    catalogue: Catalogue | None = None
    """For retrieval, which has this in place of fields."""
    ledger: Ledger | None = None
    """The rows whose outcomes the pasts hold."""

    def joined(self, table: Table) -> Table:
        return joined(table, self.sides, self.schema)

    def encode(self, table: Table, *, labelled: bool) -> Iterator[Rows]:
        return (rows for _, rows in self.encode_batches(table, labelled=labelled))

    def encode_batches(
        self, table: Table, *, labelled: bool, known: Known = NOTHING_KNOWN
    ) -> Iterator[tuple[pa.RecordBatch, Rows]]:
        """Each batch of raw cells, with its rows. The labels of counted rows are their numbers of clicks."""
        table = self.joined(table)
        scoring = self._scoring_columns(table) if labelled else {}
        columns = [column for column in self.columns if column.name not in known.histories]
        columns += [column for column in scoring.values() if column not in columns]
        start = 0
        for raw, parsed in (parse_labelled if labelled else parse_batches)(table, self.schema, columns):
            own = known[start : start + len(raw)]
            fields = self.encode_fields({**parsed, **own.histories}, len(raw), own.past)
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
        if self.pasts and not past:
            past = self._read_pasts(parsed)
        encoded: list[FieldRows] = []
        everywhere = np.zeros(n_rows, np.intp)
        for encoder in self.fields:
            field = encoder.field
            values = self.cross_keys(field, encoded) if field.column is None else parsed[field.column]
            rows = encoder.encode(values)
            encoded.append(rows if len(values) == n_rows else rows[everywhere])
        for index, signals in (past or {}).items():
            encoded[index] = replace(
                encoded[index], past=signals if len(signals) == n_rows else signals[everywhere]
            )
        return tuple(encoded)

    def _read_pasts(self, parsed: Mapping[str, Values]) -> dict[int, Array]:
        timeline = self.timeline
        assert timeline is not None
        keys = {index: self.keys(index, parsed) for index in self.pasts}
        times = np.asarray(parsed.get(timeline.column.name, np.nan))
        with LOCK:
            gaps = timeline.gaps(times, self.latest_outcome) if timeline.max_gap else 0
            return {index: past.read(keys[index], gaps) for index, past in self.pasts.items()}

    def keys(self, index: int, parsed: Mapping[str, Values]) -> Array:
        """A field's keys, which tell its values apart even if training saw none of them."""
        field = self.fields[index].field
        if field.column is None:
            return cross_keys(np.broadcast_arrays(*(self.keys(part, parsed) for part in field.parts)))
        return field.keys(parsed[field.column])

    def _scoring_columns(self, table: Table) -> dict[str, Column]:
        """The table's columns that weigh or group its rows, by the array of `Rows` that each fills."""
        present = column_positions(table, self.schema)
        return {
            _ARRAY_OF_ROLE[column.role]: column
            for column in self.schema.columns
            if column.role in _ARRAY_OF_ROLE and column.name in present
        }

    @cached_property
    def columns(self) -> list[Column]:
        """The columns that a row to score must hold."""
        return [] if self.catalogue else [_as_trained(column) for column in self.schema.features]

    @cached_property
    def outputs(self) -> Outputs:
        return self.schema.outputs

    @cached_property
    def pasts(self) -> dict[int, Counters]:
        return {index: own.past for index, own in enumerate(self.fields) if own.past is not None}

    @property
    def followed_columns(self) -> list[Column]:
        parts = [part for index in self.pasts for part in self.fields[index].field.parts or [index]]
        names = {self.fields[part].field.column for part in parts}
        return [column for column in self.columns if column.name in names]

    @property
    def latest_outcome(self) -> float:
        return max((past.latest for past in self.pasts.values()), default=-math.inf)

    @property
    def is_live(self) -> bool:
        return self.timeline is not None and self.timeline.delay is not None

    def with_pasts(self, pasts: Mapping[int, Counters]) -> Self:
        """The encoder with these pasts in place of its own, and with a copy of its ledger."""
        fields = tuple(replace(encoder, past=pasts.get(index)) for index, encoder in enumerate(self.fields))
        timeline = self.timeline if pasts else None
        return replace(self, fields=fields, timeline=timeline, ledger=copy.copy(self.ledger))

    def _past_arrays(self) -> dict[str, Array]:
        with LOCK:
            pasts = {index: past.copy() for index, past in self.pasts.items()}
            ledger = self.ledger.arrays if self.ledger and pasts else {}
        return ledger | {
            f"{n}.past.{name}": array for n, past in pasts.items() for name, array in past.arrays.items()
        }

    def with_stored_pasts(self, arrays: Mapping[str, Array]) -> Self:
        """The encoder with the pasts and the ledger that `save` stored."""
        if self.timeline is None:
            return self
        pasts = {
            n: Counters(self.timeline.half_lives, arrays[f"{n}.past.keys"], arrays[f"{n}.past.tallies"])
            for n in range(len(self.fields))
            if f"{n}.past.keys" in arrays
        }
        encoder = self.with_pasts(pasts)
        return replace(encoder, ledger=Ledger.from_arrays(arrays, encoder.latest_outcome))

    def cross_keys(self, cross: Field, encoded: Sequence[FieldRows]) -> Array:
        """Make a cross's keys from its parts' keys, since their ids change when a model is refitted."""
        return cross_keys([self.fields[part].vocabulary.keys_of(encoded[part].ids) for part in cross.parts])

    @property
    def crosses(self) -> list[tuple[int, ...]]:
        return [own.field.parts for own in self.fields if own.field.kind == "cross"]

    def sampled_at(self, negative_rate: float) -> Self:
        """With the non-clicks that it would have counted, so that a warm start can add to them."""
        factor = negative_rate / self.schema.negative_rate
        if factor == 1:
            return self
        factors = np.array([1, factor, 1], np.float32)
        return replace(self, fields=tuple(replace(f, tallies=f.tallies * factors) for f in self.fields))

    def first(self, n_fields: int) -> Self:
        return replace(self, fields=self.fields[:n_fields])

    @property
    def n_bytes(self) -> int:
        arrays = [array for field in self.fields for array in (*field.arrays.values(), field.vectors)]
        arrays += [array for past in self.pasts.values() for array in past.arrays.values()]
        arrays += [array for run in self.ledger.runs for array in run] if self.ledger and self.pasts else []
        arrays += [part for side in self.sides for part in (side.keys, side.cells)]
        n_bytes = sum(array.nbytes for array in arrays if array is not None)
        return n_bytes + (self.catalogue.n_bytes if self.catalogue else 0)

    def save(self, folder: Path) -> None:
        arrays = self._past_arrays()
        for index, encoder in enumerate(self.fields):
            arrays |= {f"{index}.{name}": array for name, array in encoder.arrays.items()}
            if encoder.vectors is not None:
                save_array(folder, f"vectors-{index}", encoder.vectors)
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
        (folder / "encoder.json").write_text(json.dumps(description, indent=1))

    @classmethod
    def load(cls, folder: Path) -> Self:
        description = json.loads((folder / "encoder.json").read_text())
        check_format(description, FORMAT, f"the encoder in {folder}")
        arrays = safetensors.numpy.load_file(folder / "encoder.safetensors")

        def vocabulary(prefix: str) -> Vocabulary:
            return Vocabulary(arrays[f"{prefix}.keys"], arrays[f"{prefix}.counts"])

        schema = Schema.model_validate(with_stored_format(description["schema"]))
        fields: list[FieldEncoder] = []
        for index, field in enumerate(map(Field.model_validate, description["fields"])):
            tokens = vocabulary(f"{index}.tokens") if field.kind == "list" else None
            has_vectors = field.column is not None and schema.named(field.column).vectors
            fields.append(
                FieldEncoder(
                    field,
                    vocabulary(f"{index}.values"),
                    arrays[f"{index}.tallies"],
                    arrays[f"{index}.rates"],
                    fields[field.parts[0]].vocabulary if field.kind == "history" else tokens,
                    map_array(folder, f"vectors-{index}") if has_vectors else None,
                )
            )
        timeline = Timeline.model_validate(description["timeline"]) if "timeline" in description else None
        sides = [SideTable.load(folder / f"table-{n}.arrow", join) for n, join in enumerate(schema.joins)]
        catalogue = Catalogue.load(folder) if schema.retrieval else None
        return cls(schema, tuple(fields), timeline, tuple(sides), catalogue).with_stored_pasts(arrays)


def _as_trained(column: Column) -> Column:
    """A history that training built is cut to the same length when a row to score holds it."""
    return column.replace(max_length=BUILT_LENGTH) if column.is_built and not column.max_length else column


def parse_labelled(
    table: Table, schema: Schema, columns: Sequence[Column]
) -> Iterator[tuple[pa.RecordBatch, dict[str, Values]]]:
    """These columns and the label, which counts clicks if the impressions are among the columns."""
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
    if (clicks > impressions).any():
        row = int(np.argmax(clicks > impressions))
        raise CellError(
            row, f"{clicks[row]:,} clicks are more than the row's {impressions[row]:,} impressions"
        )


def timeline_of(encoder: Encoder) -> Timeline:
    if encoder.timeline is None:
        raise InputError(
            "this model reads nothing from the past, so it cannot take in outcomes; "
            "search a log that has a time with --feedback-delay"
        )
    return encoder.timeline
