"""Scores labelled tables, as `evaluate`, `compare` and `refit` do."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa

from autoctr.data.arrays import Array, Ragged, Rows
from autoctr.data.encoding.encoder import Known
from autoctr.data.encoding.feedback import replay
from autoctr.data.encoding.outcomes import expand
from autoctr.data.prepared.facts import ColumnDrift
from autoctr.data.prepared.requests import units_of
from autoctr.data.readers.parsing import column_positions, parse_cells
from autoctr.data.readers.table import Table
from autoctr.data.values.keys import MISSING_KEY
from autoctr.errors import InputError
from autoctr.serving.model import Model
from autoctr.serving.stability import Stability


@dataclass(frozen=True)
class Scored:
    rows: Rows
    """The labels and what comes with them, without fields. Each row has one label."""
    places: Array
    """Each row's place in the tables. A counted row gives several."""
    table_logits: Array
    """The logit of each of the tables' rows."""
    drift: list[ColumnDrift]

    @classmethod
    def of(cls, model: Model, tables: Iterable[Table], histories: Mapping[str, Ragged] | None = None) -> Self:
        """A model with a feedback delay goes through the rows in order of time, and stays as it was."""
        is_live = model.encoder.is_live
        model = model.copy() if is_live else model
        stability = Stability(model.encoder)
        batches = []
        logits: list[Array] = []
        for table in tables:
            rest = Known({}, histories or {})[sum(map(len, logits)) :]
            known = replace(rest, past=replay(model.encoder, table)) if is_live else rest
            for raw, batch in model.encode_checked(table, labelled=True, known=known):
                batches.append(batch.arrays)
                logits.append(model.corrected_logits(batch))
                stability.add(batch, partial(_keys, model, table, raw))
            if not batches:
                raise InputError(f"{table.title} is empty: it has no rows")
        names = [name for name in batches[0] if all(name in batch for batch in batches)]
        arrays = {name: np.concatenate([batch[name] for batch in batches]) for name in names}
        places, rows = _with_one_label_each(Rows.of((), model.outputs, **arrays))
        if not has_both_classes(rows):
            what, score = ("class", "AUC") if rows.task.kind == "binary" else ("value", "score")
            raise InputError(f"the label has only one {what} in {table.title}, so there is no {score}")
        return cls(rows, places, np.concatenate(logits), stability.columns(model.importances))

    @property
    def logits(self) -> Array:
        return self.table_logits[self.places]

    @property
    def first_logits(self) -> Array:
        """The first label's part of `table_logits`."""
        return self.rows.outputs.served(self.table_logits)[0]


def n_impressions(rows: Rows) -> int:
    return len(rows) if rows.impressions is None else round(rows.impressions.sum())


def has_both_classes(rows: Rows) -> bool:
    return rows.task.varies(rows.by_label[0])


def _with_one_label_each(rows: Rows) -> tuple[Array, Rows]:
    if rows.units is not None:
        requests = units_of(rows.units)
        rows = replace(rows, units=requests, groups=requests if rows.groups is None else rows.groups)
    return (np.arange(len(rows)), rows) if rows.impressions is None else expand(rows)


def _keys(model: Model, table: Table, raw: pa.RecordBatch, field: int) -> Array:
    schema = model.encoder.schema
    column = schema.named(model.encoder.fields[field].field.column)
    position = column_positions(table, schema).get(column.name)
    if position is None:
        return np.full(len(raw), MISSING_KEY)
    return np.asarray(parse_cells(raw.column(position), column, schema.format))
