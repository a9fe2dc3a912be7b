"""Trains a model's members again on other rows, with no search."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from autoctr.dataset.prepared import Prepared
from autoctr.features.encoder import Encoder
from autoctr.models.predictor import Predictor
from autoctr.monitoring.shares import expected_shares
from autoctr.rows import Dataset
from autoctr.runtime.model import Model, Part, Weight
from autoctr.tasks.outputs import Outputs
from autoctr.training.learners import Learner
from autoctr.training.run import RunOptions
from autoctr.tuning.finishing.calibrating import calibration_for
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.space.settings import TrialSettings

_WARM_RATE_SHARE = 0.3


def refitted(
    old: Model, prepared: Prepared, is_warm: bool, run_options: RunOptions, announce: Callable[[str], None]
) -> Model:
    """The model's members, with the weights that they had, trained and calibrated on other data."""
    members = old.parts if is_warm else without_copies(old.parts)
    parts = []
    for number, part in enumerate(members, start=1):
        announce(f"Training model {number} of {len(members)}")
        own = replace(run_options, seed=run_options.seed + number)
        part = part.weighted(_for_outputs(part.weight, old.outputs, prepared.encoder.outputs))
        parts.append(_refit_part(part, old.encoder, prepared, is_warm, own))
    valid = prepared.dataset.valid
    calibration = calibration_for(valid, Model(prepared.encoder, parts).logits(valid))
    return Model(
        prepared.encoder, parts, calibration, expected_shares(prepared.encoder, valid), old.importances
    )


def _for_outputs(weight: Weight, old: Outputs, new: Outputs) -> Weight:
    """A label that has gained classes has more logits to weigh."""
    return new.per_logit(weight[np.cumsum(old.widths) - 1]) if isinstance(weight, np.ndarray) else weight


def _refit_part(part: Part, old: Encoder, prepared: Prepared, is_warm: bool, run_options: RunOptions) -> Part:
    """The part trained on the new training rows, as far as the new validation rows say."""
    data = prepared.dataset
    learner = learner_of(part, data)
    start = None
    if is_warm:
        start = carried_over(part.predictor, learner, old, prepared.encoder)
        learner = learner.going_on(_WARM_RATE_SHARE)
    run = learner.run_on(data.train, data.valid, run_options, start)
    run.finish()
    return replace(part, predictor=run.predictor, validation=run.best.validation)


def without_copies(parts: Sequence[Part]) -> list[Part]:
    """One part for each recipe. A winner may hold several, of other seeds or folds, whose weights add up."""
    merged: dict[str, Part] = {}
    for part in parts:
        first = merged.setdefault(str(part.parameters), part.weighted(0))
        merged[str(part.parameters)] = first.weighted(first.weight + part.weight)
    return list(merged.values())


def learner_of(part: Part, data: Dataset) -> Learner:
    """What trains a model like this one, with the same interactions, on other data."""
    n_crosses = part.predictor.n_fields - data.n_plain_fields
    settings = TrialSettings.from_parameters(part.parameters).replace(n_crosses=n_crosses)
    return settings.learner(data, Findings()).shaped_like(part.predictor, data)


def carried_over(predictor: Predictor, learner: Learner, old: Encoder, new: Encoder) -> Predictor:
    """The same function of the values, for an encoder of more rows, which may be sampled otherwise."""
    shift = math.log(old.schema.negative_rate / new.schema.negative_rate)
    return learner.carried_over(predictor, old, new, shift)
