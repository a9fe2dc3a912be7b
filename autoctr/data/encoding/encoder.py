"""Turns raw rows into ids and signals, the same way in training and in prediction."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import safetensors.numpy

from autoctr.config import check_format
from autoctr.data.arrays import Array, FieldRows, Rows
from autoctr.data.encoding.array_files import map_array, save_array
from autoctr.data.encoding.fields import Field, FieldEncoder
from autoctr.data.encoding.outcomes import parse_labelled
from autoctr.data.encoding.vocabulary import Vocabulary
from autoctr.data.readers.parsing import Values, column_positions, parse_batches
from autoctr.data.readers.table import Table
from autoctr.data.schema import Column, Schema
from autoctr.data.values.keys import cross_keys

FORMAT = 2
BUILT_LENGTH = 64
"""How many events a history that is built from the log keeps, unless its column says otherwise."""

_ARRAY_OF_ROLE = {"weight": "weights", "group": "groups", "request": "units", "impressions": "impressions"}


@dataclass(frozen=True)
class Encoder:
    schema: Schema
    fields: tuple[FieldEncoder, ...]
    """Crosses come last, and histories just before them: both need earlier fields."""

    def encode(self, table: Table, *, labelled: bool) -> Iterator[Rows]:
        return (rows for _, rows in self.encode_batches(table, labelled=labelled))

    def encode_batches(self, table: Table, *, labelled: bool) -> Iterator[tuple[pa.RecordBatch, Rows]]:
        """Each batch of raw cells, with its rows. The labels of counted rows are their numbers of clicks."""
        columns = [_as_trained(column) for column in self.schema.features]
        task = self.schema.task
        if not labelled:
            for raw, parsed in parse_batches(table, self.schema, columns):
                yield raw, Rows(self._encode_fields(parsed), np.zeros(len(raw), task.label_type), task=task)
            return
        present = column_positions(table, self.schema)
        scoring = {
            column.role: column
            for column in self.schema.columns
            if column.role in _ARRAY_OF_ROLE and column.name in present
        }
        columns += [column for column in scoring.values() if column not in columns]
        for raw, parsed in parse_labelled(table, self.schema, columns):
            arrays = {
                _ARRAY_OF_ROLE[role]: np.asarray(parsed[column.name]) for role, column in scoring.items()
            }
            labels = np.asarray(parsed[self.schema.label.name])
            yield raw, Rows(self._encode_fields(parsed), labels, task=task, **arrays)

    def _encode_fields(self, parsed: Mapping[str, Values]) -> tuple[FieldRows, ...]:
        encoded: list[FieldRows] = []
        for encoder in self.fields:
            field = encoder.field
            values = self.cross_keys(field, encoded) if field.column is None else parsed[field.column]
            encoded.append(encoder.encode(values))
        return tuple(encoded)

    def cross_keys(self, cross: Field, encoded: Sequence[FieldRows]) -> Array:
        """Make a cross's keys from its parts' keys, since their ids change when a model is refitted."""
        return cross_keys([self.fields[part].vocabulary.keys_of(encoded[part].ids) for part in cross.parts])

    @property
    def crosses(self) -> list[tuple[int, ...]]:
        return [own.field.parts for own in self.fields if own.field.kind == "cross"]

    def first(self, n_fields: int) -> Self:
        return replace(self, fields=self.fields[:n_fields])

    @property
    def n_bytes(self) -> int:
        arrays = [array for field in self.fields for array in (*field.arrays.values(), field.vectors)]
        return sum(array.nbytes for array in arrays if array is not None)

    def save(self, folder: Path) -> None:
        arrays: dict[str, Array] = {}
        for index, encoder in enumerate(self.fields):
            arrays |= {f"{index}.{name}": array for name, array in encoder.arrays.items()}
            if encoder.vectors is not None:
                save_array(folder, f"vectors-{index}", encoder.vectors)
        (folder / "encoder.safetensors").write_bytes(safetensors.numpy.save(arrays))
        description = {
            "format": FORMAT,
            "schema": self.schema.model_dump(exclude_defaults=True),
            "fields": [encoder.field.model_dump(exclude_defaults=True) for encoder in self.fields],
        }
        (folder / "encoder.json").write_text(json.dumps(description, indent=1))

    @classmethod
    def load(cls, folder: Path) -> Self:
        description = json.loads((folder / "encoder.json").read_text())
        check_format(description, FORMAT, f"the encoder in {folder}")
        arrays = safetensors.numpy.load_file(folder / "encoder.safetensors")

        def vocabulary(prefix: str) -> Vocabulary:
            return Vocabulary(arrays[f"{prefix}.keys"], arrays[f"{prefix}.counts"])

        schema = Schema.model_validate(description["schema"])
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
        return cls(schema, tuple(fields))


def _as_trained(column: Column) -> Column:
    """A history that training built is cut to the same length when a row to score holds it."""
    return column.replace(max_length=BUILT_LENGTH) if column.is_built and not column.max_length else column
