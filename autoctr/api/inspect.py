"""What a search would make of the data. Its prepared rows are cached, for that search to use."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from autoctr.api.home import cache_folder
from autoctr.api.observer import Observer
from autoctr.api.reading import Reading
from autoctr.data.inference.roles import sample_of
from autoctr.data.prepared.facts import DataFacts
from autoctr.data.prepared.preparing import data_key, prepare, prepared_folder
from autoctr.data.readers.parsing import with_fields
from autoctr.data.schema import Column
from autoctr.data.values.cells import CellError, is_list, to_keys, to_lists
from autoctr.data.values.keys import MISSING_KEY
from autoctr.errors import InputError
from autoctr.storage import staged


@dataclass(frozen=True)
class ColumnProfile:
    column: Column
    n_distinct: int | None
    missing_share: float | None


@dataclass(frozen=True)
class Inspection:
    facts: DataFacts
    n_sampled: int
    """The profiles are of this many rows, from the top."""
    columns: list[ColumnProfile]


def inspect_data(reading: Reading, seed: int, output: Path | None, observer: Observer) -> Inspection:
    if output and output.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"the schema is YAML, so {output} must end in .yaml")
    observer.stage("Preparing the data")
    folder = prepared_folder(cache_folder(), data_key(reading.source, reading.schema, seed))
    prepared = prepare(reading.source, reading.schema, seed, folder)
    schema = prepared.encoder.schema
    if output:
        with staged(output) as draft:
            draft.write_text(schema.to_yaml(), encoding="utf-8")
    sample = sample_of(with_fields(reading.source.splits["train"], schema))
    built = [ColumnProfile(column, None, None) for column in schema.columns if column.is_built]
    return Inspection(prepared.facts, len(sample), [*map(_profile, schema.columns, sample.columns), *built])


def _profile(column: Column, cells: pa.Array) -> ColumnProfile:
    try:
        if column.holds_lists or is_list(cells):
            lists = to_lists(cells, column)
            keys, is_missing = lists.values, lists.lengths == 0
        else:
            is_missing = (keys := to_keys(cells)) == MISSING_KEY
    except CellError:  # Nested values, which are left out.
        return ColumnProfile(column, None, None)
    return ColumnProfile(column, len(np.unique(keys[keys != MISSING_KEY])), float(is_missing.mean()))
