"""What a search would make of the data. Its prepared rows are cached, for that search to use."""

from dataclasses import dataclass
from pathlib import Path

from autoctr.api.home import cache_folder
from autoctr.api.observer import Observer
from autoctr.api.reading import Reading
from autoctr.data.inference.profiles import ColumnProfile, profile_columns
from autoctr.data.inference.sampling import RowSample
from autoctr.data.prepared.facts import DataFacts
from autoctr.data.prepared.preparing import data_key, prepare, prepared_folder
from autoctr.errors import InputError
from autoctr.storage import staged


@dataclass(frozen=True)
class Inspection:
    facts: DataFacts
    n_sampled: int
    """The profiles are of this many rows, drawn from the whole training table."""
    n_rows: int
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
    sample = RowSample.of_table(reading.source.splits["train"], schema)
    return Inspection(prepared.facts, len(sample.rows), sample.n_rows, profile_columns(sample, schema))
