"""Turns raw rows into ids and signals, the same way in training and in prediction."""

import json
from collections.abc import Iterator, Sequence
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
from autoctr.data.encoding.vocabulary import Vocabulary
from autoctr.data.readers.parsing import column_positions, parse_batches
from autoctr.data.readers.table import Table
from autoctr.data.schema import Schema
from autoctr.data.values.keys import cross_keys

FORMAT = 2


@dataclass(frozen=True)
class Encoder:
    schema: Schema
    fields: tuple[FieldEncoder, ...]
    """Crosses come last, and histories just before them: both need earlier fields."""

    def encode(self, table: Table, *, labelled: bool) -> Iterator[Rows]:
        return (rows for _, rows in self.encode_batches(table, labelled=labelled))

    def encode_batches(self, table: Table, *, labelled: bool) -> Iterator[tuple[pa.RecordBatch, Rows]]:
        label = self.schema.label
        present = column_positions(table, self.schema)
        weights = [
            column for column in self.schema.with_role("weight") if labelled and column.name in present
        ]
        for raw, parsed in parse_batches(
            table, self.schema, [*self.schema.features, *weights, *[label] * labelled]
        ):
            encoded: list[FieldRows] = []
            for encoder in self.fields:
                field = encoder.field
                if field.column is None:
                    encoded.append(encoder.encode(self.cross_keys(field, encoded)))
                else:
                    encoded.append(encoder.encode(parsed[field.column]))
            labels = parsed[label.name] if labelled else np.zeros(len(encoded[0].ids), np.uint8)
            weight, group = (
                np.asarray(parsed[columns[0].name]) if columns else None
                for columns in (weights, self.schema.with_role("group"))
            )
            yield raw, Rows(tuple(encoded), np.asarray(labels), weight, group)

    def cross_keys(self, cross: Field, encoded: Sequence[FieldRows]) -> Array:
        """From the parts' keys, since their ids change when a model is refitted."""
        return cross_keys([self.fields[part].vocabulary.keys_of(encoded[part].ids) for part in cross.parts])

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

        schema, fields = Schema.model_validate(description["schema"]), list[FieldEncoder]()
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
