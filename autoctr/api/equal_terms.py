"""Gives two models the same outcomes, so that a comparison is of their weights and not of their feeds."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from autoctr.api.scoring import share_known
from autoctr.errors import InputError
from autoctr.features.encoder import Encoder
from autoctr.monitoring.lineage import NEGLIGIBLE_SHARE
from autoctr.runtime.model import Model
from autoctr.tasks.task import Array
from autoctr.values.times import describe_time


def on_equal_terms(sides: Sequence[Sequence[Model]], titles: Sequence[str], times: Array) -> list[Model]:
    """One model for each side, which comes as it was trained and then with what it has observed."""
    usable = [[model for model in side if share_known(model, times) <= NEGLIGIBLE_SHARE] for side in sides]
    models = [(fit or side)[-1] for fit, side in zip(usable, sides, strict=True)]
    if len(models) < 2 or not all(model.encoder.pasts for model in models):
        return models
    old, new = (model.encoder for model in models)
    is_same_training = np.array_equal(old.fields[0].tallies, new.fields[0].tallies)
    if not (old.is_live or is_same_training or any(model.has_observed for model in models)):
        return models  # A frozen past is part of what was learned.
    donors = [model.encoder for fit in usable for model in fit[-1:]]
    donors = [donor for donor in donors if _can_feed(donor, old) and _can_feed(donor, new)]
    if donors:
        donor = max(donors, key=lambda encoder: encoder.latest_outcome)
        return [_with_pasts_of(donor, model) for model in models]
    if not (old.is_live and new.is_live and all(usable)):
        return models
    assert old.timeline is not None
    for first, second in product(*map(reversed, usable)):
        if abs(first.encoder.latest_outcome - second.encoder.latest_outcome) <= old.timeline.cadence.lull:
            return [first, second]
    behind, ahead = np.argsort([old.latest_outcome, new.latest_outcome])
    since, until = (describe_time(models[side].encoder.latest_outcome) for side in (behind, ahead))
    raise InputError(
        f"{titles[ahead]} knows the outcomes up to {until}, and {titles[behind]} only those up to {since}. "
        f"Give it the rows in between first: autoctr observe {titles[behind]} FILE"
    )


def _can_feed(donor: Encoder, encoder: Encoder) -> bool:
    """A past is the same in any model that follows its field at the same half-lives, as a refit does."""
    assert donor.timeline is not None
    assert encoder.timeline is not None
    return (
        donor.timeline.half_lives == encoder.timeline.half_lives
        and donor.schema.negative_rate == encoder.schema.negative_rate
        and _followed(encoder).keys() <= _followed(donor).keys()
    )


def _followed(encoder: Encoder) -> dict[str, int]:
    return {encoder.fields[index].field.name: index for index in encoder.pasts}


def _with_pasts_of(donor: Encoder, model: Model) -> Model:
    places = _followed(donor)
    pasts = {index: donor.pasts[places[name]] for name, index in _followed(model.encoder).items()}
    return model.with_encoder(model.encoder.with_pasts(pasts))
