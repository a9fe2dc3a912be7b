"""Sets the level of a label in new rows beside the one that a model learned, and undoes their sampling."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from autoctr.errors import InputError
from autoctr.monitoring.lineage import label_rates
from autoctr.rows import Rows
from autoctr.runtime.plan import ScoringPlan
from autoctr.schema import Schema

_STEP = 1.7
"""Ordinary drift, from one week to the next, stays below this factor."""
_SMALLEST_SAMPLING_STEP = 1.25
_N_ERRORS = 4


def checked_negative_rate(share: float, schema: Schema) -> float:
    if not 0 < share <= 1:
        raise InputError(f"--negative-rate must be above 0 and at most 1, and not {share:g}")
    if share < 1 and not schema.outputs.is_click:
        raise InputError("--negative-rate needs a single, binary label")
    return share


def unsampled(rows: Rows, negative_rate: float) -> Rows:
    """The rows with each non-click weighing as many as it stands for."""
    if negative_rate == 1:
        return rows
    weights = np.where(rows.labels, 1, 1 / negative_rate).astype(np.float32)
    return replace(rows, weights=weights if rows.weights is None else weights * rows.weights)


def require_unsampled(rows: Rows, models: Sequence[ScoringPlan]) -> None:
    """Refuse rows that look as thinned out as a model's own did, since scores are for all traffic."""
    for model in models:
        schema = model.encoder.schema
        if _looks_otherwise(rows, model, 1, schema.negative_rate):
            raise InputError(
                f"{_describe(rows, model, schema.label.name)}, which kept {schema.negative_rate:g} of the "
                f"non-clicks. If these are thinned out too, pass --negative-rate {schema.negative_rate:g}; "
                "if they are all traffic, pass --negative-rate 1"
            )


def require_same_level(rows: Rows, old: ScoringPlan, negative_rate: float | None, has_time: bool) -> None:
    """Refuse a refit's rows if a label's level is far from the old model's, once both are unsampled."""
    old_rate = old.encoder.schema.negative_rate
    assumed = negative_rate or old_rate
    for name, labelled in zip(old.outputs.names, rows.by_label, strict=True):
        factor = _factor(labelled, old, name, assumed)
        is_step = max(factor, 1 / factor) > _STEP
        if not (is_step or (negative_rate is None and _looks_otherwise(labelled, old, old_rate, 1))):
            continue
        advice = []
        kept = assumed / factor
        if old.outputs.is_click and kept < _STEP:
            how = "have all non-clicks" if kept > 0.8 else f"kept about {kept:.2g} of the non-clicks"
            advice.append(f"If they {how}, pass --negative-rate {1 if kept > 0.8 else f'{kept:.2g}'}")
        if factor < 1 and has_time:
            advice.append(
                "If their labels are not all in yet, pass how long that takes, as in --split-gap 3d"
            )
        advice.append("If the change is real, pass --trust-rate")
        sampling = f", which kept {old_rate:g} of the non-clicks" if old_rate < 1 else ""
        raise InputError(". ".join([_describe(labelled, old, name) + sampling, *advice]))


def _looks_otherwise(rows: Rows, model: ScoringPlan, assumed: float, other: float) -> bool:
    """Whether the rows' rate is surely nearer to what the `other` share of non-clicks would give."""
    if assumed == other:
        return False
    shift = math.log(_factor(rows, model, model.outputs.names[0], assumed))
    expected = math.log(assumed / other)
    return shift / expected > 0.5 and abs(shift) > math.log(_SMALLEST_SAMPLING_STEP)


def _factor(rows: Rows, model: ScoringPlan, name: str, negative_rate: float) -> float:
    """The rows' odds or mean amount over the model's, in all traffic. It is 1 if chance can explain it."""
    before = model.lineage.rates.get(name)
    now = label_rates(rows, [name]).get(name)
    if not (before and now):
        return 1
    # The variance of one row's part in the logarithm of the level.
    if rows.task.kind == "binary":
        odds, old_odds = (rate / max(1 - rate, 1e-12) for rate in (now, before))
        factor = odds * negative_rate / (old_odds * model.encoder.schema.negative_rate)
        variance, old_variance = ((1 + level) ** 2 / level for level in (odds, old_odds))
    else:
        factor = now / before
        variance = old_variance = np.average((rows.labels / now - 1) ** 2, weights=rows.weights)
    n_rows = len(rows) if rows.impressions is None else rows.impressions.sum()
    error = math.sqrt(variance / n_rows + old_variance / model.lineage.n_rows)
    return factor if abs(math.log(factor)) > _N_ERRORS * error else 1


def _describe(rows: Rows, model: ScoringPlan, name: str) -> str:
    what, form = ("rate", ".2%") if rows.task.kind == "binary" else ("mean", ",.4g")
    now, before = label_rates(rows, [name])[name], model.lineage.rates[name]
    return f"the {what} of {name!r} is {now:{form}} in these rows, and was {before:{form}} in the model's own"
