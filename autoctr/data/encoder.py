"""Turns raw rows into ids and signals, the same way in training and in prediction."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy

from autoctr.config import check_format
from autoctr.data.arrays import Array, FieldRows, Rows
from autoctr.data.fields import Field, FieldEncoder
from autoctr.data.keys import cross_keys
from autoctr.data.parsing import column_positions, parse_table
from autoctr.data.readers.table import Table
from autoctr.data.schema import Schema
from autoctr.data.vocabulary import Vocabulary

FORMAT = 1


@dataclass(frozen=True)
class Encoder:
    schema: Schema
    fields: tuple[FieldEncoder, ...]
    """Crosses come last, after the fields that they combine."""

    def encode(self, table: Table, *, labelled: bool) -> Iterator[Rows]:
        label = self.schema.label
        present = column_positions(table, self.schema)
        weights = [
            column for column in self.schema.with_role("weight") if labelled and column.name in present
        ]
        for parsed in parse_table(table, self.schema, [*self.schema.features, *weights, *[label] * labelled]):
            encoded: list[FieldRows] = []
            for encoder in self.fields:
                field = encoder.field
                if field.column is None:
                    encoded.append(encoder.encode(cross_keys([encoded[part].ids for part in field.parts])))
                else:
                    encoded.append(encoder.encode(parsed[field.column]))
            labels = parsed[label.name] if labelled else np.zeros(len(encoded[0].ids), np.uint8)
            weight, group = (
                np.asarray(parsed[columns[0].name]) if columns else None
                for columns in (weights, self.schema.with_role("group"))
            )
            yield Rows(tuple(encoded), np.asarray(labels), weight, group)

    def save(self, folder: Path) -> None:
        arrays: dict[str, Array] = {}
        for index, encoder in enumerate(self.fields):
            arrays[f"{index}.rates"] = encoder.rates
            for kind, vocabulary in (("values", encoder.vocabulary), ("tokens", encoder.tokens)):
                if vocabulary is not None:
                    arrays[f"{index}.{kind}.keys"] = vocabulary.keys
                    arrays[f"{index}.{kind}.counts"] = vocabulary.counts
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

        fields = tuple(
            FieldEncoder(
                Field.model_validate(field),
                vocabulary(f"{index}.values"),
                arrays[f"{index}.rates"],
                vocabulary(f"{index}.tokens") if field["kind"] == "list" else None,
            )
            for index, field in enumerate(description["fields"])
        )
        return cls(Schema.model_validate(description["schema"]), fields)
