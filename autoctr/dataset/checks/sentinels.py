"""Finds amounts, weights and impressions so far above all others that they stand for something else."""

import numpy as np

from autoctr.dataset.log import PARTS, Log
from autoctr.tasks.task import Array
from autoctr.values.table import Table

_FEW_SENTINELS = 10
_N_TAIL_VALUES = 50
_MIN_TAIL_VALUES = 20
_MIN_RATIO = 20
_SURE_RATIO = 1000
_TAIL_SPACINGS = 8
_FEW_ROWS = 20
_MIN_CODE = 99_999
_MAX_LISTED = 5


def objections_to_sentinels(log: Log, tables: dict[str, Table]) -> list[str]:
    """The log's rows must be as they were read."""
    labels = zip(log.schema.labels, log.rows.by_label, strict=True)
    columns = [(label, rows.labels) for label, rows in labels if label.task == "amount"]
    for role in ("weight", "impressions"):
        if column := log.schema.single(role):
            columns.append((column, log.spool.array(column)))
    objections = []
    for column, values in columns:
        ceiling = ordinary_ceiling(values)
        if ceiling is None:
            continue
        rows = np.flatnonzero(values > ceiling)
        starts = np.cumsum([0, *log.sizes])[log.parts[rows]]
        places = [
            tables[PARTS[log.parts[row]]].place_of(column.name, row - start + 1)
            + f": about {values[row]:,.0f}"
            for row, start in zip(rows[:_MAX_LISTED], starts, strict=False)
        ]
        if len(rows) > _MAX_LISTED:
            places.append(f"and {len(rows) - _MAX_LISTED:,} more rows")
        objections.append(
            f"{'; '.join(places)}. No other row has over {ceiling:,.6g}, so these would decide every score.\n"
            "  Correct or remove them. If they are real: --trust-rate"
        )
    return objections


def ordinary_ceiling(values: Array) -> float | None:
    """The highest ordinary value, if some lie beyond a gap that the tail below it does not explain."""
    most = max(_FEW_SENTINELS, len(values) // 100)
    top = np.unique(values[values > 0])[::-1][: most + _N_TAIL_VALUES].astype(float)
    logs = np.log(top)
    for n_above in 1 + np.flatnonzero(-np.diff(logs[: most + 1]) >= np.log(_MIN_RATIO))[::-1]:
        tail = logs[n_above:][:_N_TAIL_VALUES]
        needed = np.log(_SURE_RATIO)
        if len(tail) >= _MIN_TAIL_VALUES and n_above <= _FEW_SENTINELS:
            # Hill's estimate of the gap that such a tail leaves, on average, below its highest value.
            needed = np.clip(_TAIL_SPACINGS * np.mean(tail - tail[-1]), np.log(_MIN_RATIO), needed)
        if logs[n_above - 1] - logs[n_above] < needed:
            continue
        # Many rows with one large value are a price tier or a class's weight, unless it is as large as codes.
        n_rows = np.count_nonzero(values > top[n_above])
        is_rare = n_rows <= min(_FEW_ROWS, len(values) / 100) or n_rows == 1
        if is_rare or (top[n_above - 1] >= _MIN_CODE and n_rows < np.count_nonzero(values) / 2):
            return float(top[n_above])
    return None
