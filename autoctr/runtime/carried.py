"""Side tables as a small install joins them to the rows that it observes: parsed when it was exported."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import safetensors.numpy

from autoctr.features.encoder import Encoder
from autoctr.rows import Ragged
from autoctr.schema import Column, Join, Schema, name_key
from autoctr.tasks.task import Array


@dataclass(frozen=True)
class CarriedTable:
    """Its first line is for rows that have no match."""

    join: Join
    exact: bool
    names: Sequence[str]
    arrays: Mapping[str, Array]

    def lines_of(self, keys: Array) -> Array:
        own = self.arrays["keys"]
        places = np.searchsorted(own, keys) % len(own)
        return np.where(own[places] == keys, places + 1, 0)

    def values(self, column: Column) -> Array | Ragged:
        values, offsets = (self.arrays.get(f"{part} {_title_of(column)}") for part in ("values", "offsets"))
        assert values is not None
        return values if offsets is None else Ragged(offsets, values)

    def join_keys(self, name: str, *, exact: bool) -> Array:
        """The keys in one of its columns, by which a further table is joined."""
        return self.arrays[f"keys {exact} {name_key(name)}"]

    @classmethod
    def all_in(cls, content: bytes, schema: Schema) -> list[Self]:
        arrays = safetensors.numpy.load(content)
        tables = []
        for place, (exact, names) in enumerate(json.loads(arrays["tables"].tobytes())):
            prefix = f"{place} "
            own = {name.removeprefix(prefix): one for name, one in arrays.items() if name.startswith(prefix)}
            tables.append(cls(schema.joins[place], exact, names, own))
        return tables


def carried_bytes(encoder: Encoder, read: Sequence[tuple[Schema, Sequence[Column]]]) -> bytes:
    """Its side tables with these columns, each as its schema has them read."""
    import pyarrow as pa

    from autoctr.values.joins import join_keys
    from autoctr.values.parsing import column_positions, joined_values, parse_table
    from autoctr.values.table import ArrowTable

    tables = json.dumps([(side.exact, side.names) for side in encoder.sides])
    arrays = {"tables": np.frombuffer(tables.encode(), np.uint8)}
    for place, side in enumerate(encoder.sides):
        cells = side.cells.take(pa.array([None, *range(len(side.keys))], pa.int64()))
        own, table = {"keys": side.keys}, ArrowTable(pa.table(cells))
        places = {name_key(name): place for place, name in enumerate(side.names)}
        for later in encoder.sides[place + 1 :]:
            for key in places.keys() & map(name_key, later.join.columns):
                own[f"keys {later.exact} {key}"] = join_keys([cells.column(places[key])], exact=later.exact)
        for schema, columns in read:
            present = column_positions(table, schema)
            for column in (column for column in columns if column.name in present):
                batches = [batch[column.name] for batch in parse_table(table, schema, [column])]
                if isinstance(values := joined_values(batches, column), Ragged):
                    own[f"offsets {_title_of(column)}"], values = values.offsets, values.values
                own[f"values {_title_of(column)}"] = np.asarray(values)
        arrays |= {f"{place} {name}": array for name, array in own.items()}
    return safetensors.numpy.save(arrays)


def _title_of(column: Column) -> str:
    """A table of events may read a column in another way than the model."""
    return column.model_dump_json(exclude_defaults=True)


def request_names(names: Iterable[str], encoder: Encoder) -> list[str]:
    """A stored example has its side tables' columns, where a request has only their keys."""
    keys = [name for join in encoder.schema.joins_of_rows for name in join.columns]
    return [name for name in dict.fromkeys([*names, *keys]) if name not in encoder.side_columns]
