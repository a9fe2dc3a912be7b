"""Tells when a live model's outcomes have stopped coming."""

import numpy as np
import pyarrow as pa

from autoctr.config import describe_age
from autoctr.features.encoder import Encoder
from autoctr.values.parsing import column_positions, parse_cells, with_notation
from autoctr.values.table import Table
from autoctr.values.times import describe_time


class StaleWarning(UserWarning):
    """A live model scores rows that are long after its latest outcome."""


def describe_staleness(encoder: Encoder, table: Table, raw: pa.RecordBatch) -> str | None:
    """`raw` is the table's last batch."""
    timeline = encoder.timeline
    if timeline is None or not encoder.is_live:
        return None
    column = encoder.schema.named(timeline.column.name)
    position = column_positions(table, encoder.schema).get(column.name)
    if position is None or column.role != "time":
        return None
    cells = raw.column(position)
    column = table.with_parse_options(column) if table.is_in_memory else with_notation(table, column, cells)
    times = np.asarray(parse_cells(cells, column, encoder.schema.format))
    age = np.nanmax(times - encoder.latest_outcome, initial=0)
    if age <= timeline.wait + timeline.cadence.lull:
        return None
    return (
        f"The model's latest outcome is from {describe_time(encoder.latest_outcome)}, "
        f"{describe_age(age)} before these rows. It ranks better once it has observed those since."
    )
