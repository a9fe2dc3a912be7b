"""What a search would make of the data. Its prepared rows are cached, for that search to use."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import yaml

from autoctr.api.cache import holding
from autoctr.api.data_options import DEFAULTS, DataOptions, PathName
from autoctr.api.home import cache_folder
from autoctr.api.notebook import observing
from autoctr.api.reading import read_data
from autoctr.config import describe_time
from autoctr.dataset.facts import STOPS, DataFacts
from autoctr.dataset.preparing import data_key, prepare, prepared_folder
from autoctr.dataset.roles.samples import RowSample
from autoctr.errors import InputError, suggest
from autoctr.host import leaving_host_alone
from autoctr.reporting.tables import feature_table
from autoctr.rows import MISSING_KEY
from autoctr.schema import Column, Schema
from autoctr.storage import staged
from autoctr.tasks.task import Array
from autoctr.tuning.observer import Observer
from autoctr.values.cells import CellError, distinct_cells, is_list, to_text
from autoctr.values.keys import list_items, to_categories
from autoctr.values.numbers import to_model_numbers
from autoctr.values.parsing import with_notation
from autoctr.values.table import Frame
from autoctr.values.times import to_model_times

_N_EXAMPLES = 3
_EXAMPLES_WIDTH = 30
_MAX_SECONDS = 1e14


@dataclass(frozen=True)
class ColumnProfile:
    """A column's values as they are read, so that a wrong role is plain to see."""

    column: Column
    n_distinct: int | None = None
    missing_share: float | None = None
    values: str = ""
    """The range of numbers or times, or else the most frequent values."""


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
                *(
                    profile.column.name,
                    profile.column.role,
                    profile.n_distinct,
                    profile.missing_share,
                    profile.column.reason,
                ),
                *(self.facts.column_aucs.get(profile.column.name), profile.values),
            )
            for profile in self.columns
        ]
        names = ["column", "role", "distinct", "missing", "why", "auc", "values"]
        return pd.DataFrame(rows, columns=names).astype({"distinct": "Int64"})

    def __repr__(self) -> str:
        warnings = [f"Warning: {warning}" for warning in self.facts.warnings]
        warnings += [STOPS, *self.facts.objections] if self.facts.objections else []
        columns = self.frame().drop(columns="values").set_index("column").round(3)
        built = [f"  {saved}  {name}" for name, saved in feature_table(self.facts.features).rows]
        built = ["Built features, by the log loss that each saves:", *built] if built else []
        return "\n".join([self.facts.sentence, repr(columns), *self.facts.notes, *built, *warnings])


@leaving_host_alone()
def inspect(data: Frame | PathName, *, seed: int = 0, **options: Unpack[DataOptions]) -> Inspection:
    """Find each column's role, the split and any leaks. `options` are `search`'s data options."""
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
    profiles = [_profile(column, sample, schema) for column in schema.columns]
    return Inspection(prepared.facts, yaml.safe_load(written), len(sample.rows), sample.n_rows, profiles)


def _without_leaks(schema: Schema, leaks: tuple[str, ...]) -> Schema:
    """A schema file settles every role, so one that is passed back unread must not keep a leak."""
    reason = "a leak; if it is known when you predict, make its role {}"
    columns = [
        column.replace(role="ignored", reason=reason.format(column.role)) if column.name in leaks else column
        for column in schema.columns
    ]
    return schema.replace(columns=tuple(columns))


def _profile(column: Column, sample: RowSample, schema: Schema) -> ColumnProfile:
    if column.name not in sample.names:  # A history that is built.
        return ColumnProfile(column)
    counts_clicks = column.role == "label" and schema.single("impressions") is not None
    try:
        cells = sample.cells(column.name)
        if column.role == "time":
            return _range_profile(column, to_model_times(cells, with_notation(sample.table, column, cells)))
        if column.holds_numbers or counts_clicks:
            return _range_profile(column, to_model_numbers(cells, with_notation(sample.table, column, cells)))
        return _examples_profile(column, cells)
    except CellError:  # Nested values, which are left out.
        return ColumnProfile(column)


def _range_profile(column: Column, values: Array) -> ColumnProfile:
    is_missing = np.isnan(values)
    distinct = np.unique(values[~is_missing])
    spell = _spell_time if column.role == "time" else _spell_number
    text = f"{spell(distinct[0])} to {spell(distinct[-1])}" if len(distinct) else ""
    return ColumnProfile(column, len(distinct), float(is_missing.mean()), text)


def _spell_time(seconds: float) -> str:
    return describe_time(np.floor(np.clip(seconds, -_MAX_SECONDS, _MAX_SECONDS)))


def _spell_number(number: float) -> str:
    return f"{number:.0f}" if 1e6 <= abs(number) < 1e15 else f"{number:.6g}"


def _examples_profile(column: Column, cells: pa.Array) -> ColumnProfile:
    cells, places = distinct_cells(cells)
    repeats = np.ones(len(cells)) if places is None else np.bincount(places)
    if column.holds_lists or is_list(cells):
        text, rows = list_items(cells, column.separator)
    else:
        text = to_text(cells)
        rows = np.arange(len(cells))
    keys = to_categories(text, column.replace(hash_buckets=None))
    is_present = keys != MISSING_KEY
    _, firsts, values = np.unique(keys[is_present], return_index=True, return_inverse=True)
    counts = np.bincount(values, repeats[rows[is_present]])
    frequent = firsts[np.lexsort((firsts, -counts))[:_N_EXAMPLES]]
    examples = pc.utf8_trim_whitespace(text.filter(is_present).take(frequent)).to_pylist()
    missing_share = float(1 - repeats[np.unique(rows[is_present])].sum() / repeats.sum())
    return ColumnProfile(column, len(firsts), missing_share, _joined(examples, len(firsts)))


def _joined(examples: list[str], n_distinct: int) -> str:
    while len(examples) > 1 and len(", ".join(examples)) > _EXAMPLES_WIDTH:
        examples = examples[:-1]
    text = ", ".join(examples)
    if len(text) > _EXAMPLES_WIDTH:
        return f"{text[:_EXAMPLES_WIDTH]}..."
    return f"{text}, ..." if n_distinct > len(examples) else text
