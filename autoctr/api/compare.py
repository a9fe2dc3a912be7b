"""Scores two models on the same rows, and says whether the second should replace the first."""

from collections.abc import Sequence
from typing import get_args

import numpy as np

from autoctr.api.finding_models import is_model
from autoctr.api.home import known_names
from autoctr.api.load import ModelName, as_model
from autoctr.api.reading import opened_for, parse_options_of
from autoctr.api.scoring import Scored, n_impressions
from autoctr.data.arrays import Array
from autoctr.data.readers.parsing import column_names, locating_errors, with_notation
from autoctr.data.readers.table import Table
from autoctr.data.schema import Column, name_key
from autoctr.data.values.cells import CellError, to_numbers
from autoctr.errors import InputError, suggest
from autoctr.serving.model import Model, RawRows
from autoctr.training.metrics import Metric, require_measurable
from autoctr.tuning.record.comparison import Contender, HeadToHead

_SMALLEST_PROBABILITY = 1e-15


def compare(
    old: ModelName,
    new: ModelName,
    data: RawRows,
    *,
    metric: str = "logloss",
    encoding: str | None = None,
    date_order: str | None = None,
    decimal: str | None = None,
) -> HeadToHead:
    """Compare two models on a labelled frame or file. The verdict is on `new`: better, tie or worse.

    Each is a model, a name that `load` finds, or a column of `data` that holds production's scores.
    """
    parse_options = parse_options_of(encoding, date_order, decimal)
    deciding = _checked_metric(metric)
    sides = [
        as_model(side) if isinstance(side, Model) or is_model(side) else str(side) for side in (old, new)
    ]
    models = {n: side for n, side in enumerate(sides) if isinstance(side, Model)}
    if not models:
        raise InputError(f"neither {old!r} nor {new!r} is a model; {suggest(str(new), known_names())}")
    tables = {n: opened_for(model.encoder, data, parse_options, labelled=True) for n, model in models.items()}
    lead = max(models)
    columns = column_names(tables[lead], models[lead].encoder.schema)
    titles = [
        title if isinstance(side, Model) else str(side)
        for side, title in ((old, "the first model"), (new, "the second"))
    ]
    for side, title in zip((old, new), titles, strict=True):
        _require_one_meaning(side, title, columns)

    scored = {n: Scored.of(model, [tables[n]]) for n, model in models.items()}
    rows = _shared_rows(list(scored.values()))
    require_measurable(deciding, rows.rows)
    contenders = [
        Contender(title, scored[n].first_logits[rows.places])
        if n in scored
        else _from_column(tables[lead], columns, title, rows)
        for n, title in enumerate(titles)
    ]
    return HeadToHead.of(rows.rows, n_impressions(rows.rows), contenders[0], contenders[1], deciding)


def _checked_metric(metric: str) -> Metric:
    known = [name for part in get_args(Metric) for name in get_args(part) or [part]]
    for name in known:
        if name == metric.lower().replace("-", "_"):
            return name
    raise InputError(f"unknown metric {metric!r}; {suggest(metric, known)}")


def _require_one_meaning(side: ModelName, title: str, columns: Sequence[str]) -> None:
    if isinstance(side, Model):
        return
    is_column = name_key(title) in map(name_key, columns)
    if is_column and is_model(side):
        raise InputError(f"{title!r} is both a model and a column; rename the column")
    if not (is_column or is_model(side)):
        raise InputError(
            f"{title!r} is neither a model nor a column; {suggest(title, [*known_names(), *columns])}"
        )


def _shared_rows(scored: Sequence[Scored]) -> Scored:
    """The newer model's reading of the rows, or the older one's if only that knows their groups."""
    old, new = scored[0], scored[-1]
    if old.rows.task.width != new.rows.task.width or not np.array_equal(old.rows.labels, new.rows.labels):
        raise InputError("the two models read different labels from these rows, so they cannot be compared")
    return old if new.rows.groups is None and old.rows.groups is not None else new


def _from_column(table: Table, columns: Sequence[str], name: str, scored: Scored) -> Contender:
    kind = scored.rows.task.kind
    if kind == "class":
        raise InputError(
            f"a class has a score for each value, so the column {name!r} cannot stand for a model"
        )
    position = list(map(name_key, columns)).index(name_key(name))
    column = Column(name=name, role="number")
    parts: list[Array] = []
    for batch in filter(len, table.batches()):
        with locating_errors(table, name, sum(map(len, parts))):
            column = with_notation(table, column, batch.column(position))
            parts.append(to_numbers(batch.column(position), column))
            if not np.isfinite(parts[-1]).all():
                raise CellError(int(np.argmin(np.isfinite(parts[-1]))), "every row needs a score")
    scores = np.concatenate(parts)[scored.places]
    if kind == "amount":
        return Contender(name, np.log(scores.clip(_SMALLEST_PROBABILITY)))
    if scores.min() < 0 or scores.max() > 1:
        return Contender(name, scores, has_probabilities=False)
    scores = scores.clip(_SMALLEST_PROBABILITY, 1 - _SMALLEST_PROBABILITY)
    return Contender(name, np.log(scores) - np.log1p(-scores))
