"""Reads labels, and turns rows that count clicks and impressions into rows with one label each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from autoctr.rows import Rows
from autoctr.schema import Column, Schema
from autoctr.tasks.task import Array
from autoctr.values.cells import CellError
from autoctr.values.parsing import Values, locating_errors, parse_batches
from autoctr.values.table import Table

MAX_EXPANDED_ROWS = 300_000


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


def expand(counted: Rows) -> tuple[Array, Rows]:
    """Rows with one label each, and the counted row that each comes from.

    Up to `MAX_EXPANDED_ROWS`, they are the expanded log itself. Beyond it, each stands for several
    impressions and weighs as much, which leaves every loss and AUC as it was. The parts of one counted row
    then form a unit, since its clicks would otherwise tell of its non-clicks.
    """
    assert counted.impressions is not None
    counts = np.stack([counted.labels, counted.impressions - counted.labels], axis=1).ravel()
    most_in_a_row = max(1.0, counts.sum(dtype=np.float64) / MAX_EXPANDED_ROWS)
    n_parts = np.ceil(counts / most_in_a_row).astype(np.int64)
    sources, is_non_click = np.divmod(np.repeat(np.arange(len(counts)), n_parts), 2)
    rows = replace(counted[sources], labels=(is_non_click == 0).astype(np.uint8), impressions=None)
    if most_in_a_row == 1:
        return sources, rows
    impressions = np.repeat(counts / np.maximum(n_parts, 1), n_parts)
    weights = impressions if rows.weights is None else impressions * rows.weights
    units = sources if rows.units is None else rows.units
    return sources, replace(rows, weights=weights, units=units, impressions=impressions)


def _require_at_most(clicks: Array, impressions: Array) -> None:
    if (clicks > impressions).any():
        row = int(np.argmax(clicks > impressions))
        raise CellError(
            row, f"{clicks[row]:,} clicks are more than the row's {impressions[row]:,} impressions"
        )
