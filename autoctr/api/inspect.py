"""What a search would make of the data. Its prepared rows are cached, for that search to use."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import pandas as pd
import yaml

from autoctr.api.cache import holding
from autoctr.api.data_options import DEFAULTS, DataOptions, PathName
from autoctr.api.home import cache_folder
from autoctr.api.notebook import observing
from autoctr.api.observer import Observer
from autoctr.api.reading import read_data
from autoctr.dataset.facts import STOPS, DataFacts
from autoctr.dataset.preparing import data_key, prepare, prepared_folder
from autoctr.dataset.roles.profiles import ColumnProfile, profile_columns
from autoctr.dataset.roles.sampling import RowSample
from autoctr.errors import InputError, suggest
from autoctr.host import leaving_host_alone
from autoctr.schema import Schema
from autoctr.storage import staged
from autoctr.values.table import Frame


@dataclass(frozen=True, repr=False)
class Inspection:
    facts: DataFacts
    """The split, with its `notes`, `warnings` and the `objections` that would stop a search."""
    schema: dict[str, Any]
    """The columns' roles. Edit it, and pass it to `search`."""
    n_sampled: int
    """The profiles are of this many rows, drawn from the whole training table."""
    n_rows: int
    columns: list[ColumnProfile]

    def frame(self) -> pd.DataFrame:
        """A row for each column."""
        rows = [
            (
                *(own.column.name, own.column.role, own.n_distinct, own.missing_share, own.column.reason),
                *(self.facts.column_aucs.get(own.column.name), own.values),
            )
            for own in self.columns
        ]
        names = ["column", "role", "distinct", "missing", "why", "auc", "values"]
        return pd.DataFrame(rows, columns=names).astype({"distinct": "Int64"})

    def __repr__(self) -> str:
        warnings = [f"Warning: {warning}" for warning in self.facts.warnings]
        warnings += [STOPS, *self.facts.objections] if self.facts.objections else []
        columns = self.frame().drop(columns="values").set_index("column").round(3)
        return "\n".join([self.facts.sentence, repr(columns), *self.facts.notes, *warnings])


@leaving_host_alone()
def inspect(data: Frame | PathName, *, seed: int = 0, **options: Unpack[DataOptions]) -> Inspection:
    """Find each column's role, the split and any leaks. `options` are those of `search` about the data."""
    for name in options.keys() - DEFAULTS.keys():
        raise InputError(f"unknown option {name!r}; {suggest(name, DEFAULTS)}")
    with observing(None) as observer:
        return inspect_data(data, options, seed, None, observer)


def inspect_data(
    data: Frame | PathName, options: DataOptions, seed: int, output: Path | None, observer: Observer
) -> Inspection:
    if output and output.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"the schema is YAML, so {output} must end in .yaml")
    reading = read_data(data, options, observer)
    observer.stage("Preparing the data")
    key = data_key(reading.source, reading.schema, seed)
    with holding(key):
        prepared = prepare(reading.source, reading.schema, seed, prepared_folder(cache_folder(), key))
    schema = prepared.encoder.schema
    written = _without_leaks(schema, prepared.facts.leaks).to_yaml()
    if output:
        with staged(output) as draft:
            draft.write_text(written, encoding="utf-8")
    sample = RowSample.of_table(reading.source.splits["train"], schema)
    profiles = profile_columns(sample, schema)
    return Inspection(prepared.facts, yaml.safe_load(written), len(sample.rows), sample.n_rows, profiles)


def _without_leaks(schema: Schema, leaks: tuple[str, ...]) -> Schema:
    """A schema file settles every role, so one that is passed back unread must not keep a leak."""
    reason = "a leak; if it is known when you predict, make its role {}"
    columns = [
        column.replace(role="ignored", reason=reason.format(column.role)) if column.name in leaks else column
        for column in schema.columns
    ]
    return schema.replace(columns=tuple(columns))
