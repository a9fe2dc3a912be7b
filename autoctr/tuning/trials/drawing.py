"""Draws a trial again until it is affordable, and its model within the limits."""

from collections.abc import Callable, Iterator
from itertools import count, islice

import optuna
from optuna.samplers import RandomSampler

from autoctr.config import Value
from autoctr.errors import InputError
from autoctr.tuning.record.summary import Footprint
from autoctr.tuning.space.space import Space
from autoctr.tuning.trials.footprints import Footprints

Draw = dict[str, Value]

_N_GUIDED_DRAWS = 10
_N_DRAWS = 300
_MARGIN = 1.1
"""A trained model must still be within the limits when it is timed again."""


def draw_affordable(space: Space, study: optuna.Study, kept: Draw, expense: Callable[[Draw], float]) -> Draw:
    """The first draw with an expense of at most 1, or else the cheapest of a few."""
    seen = []
    for drawn in islice(_draws(space, study, [kept] * _N_GUIDED_DRAWS), _N_GUIDED_DRAWS):
        seen.append((expense(drawn), drawn))
        if seen[-1][0] <= 1:
            break
    return min(seen, key=lambda pair: pair[0])[1]


def draw_within_limits(
    space: Space,
    study: optuna.Study,
    first: Draw,
    measure: Callable[[Draw], Footprint],
    footprints: Footprints,
) -> Draw:
    """The first draw whose model is within the limits on latency and size."""
    seen = []
    for drawn in islice(_draws(space, study, [first]), _N_DRAWS):
        seen.append(measure(drawn))
        if footprints.allows(seen[-1].replace(latency_ms=_MARGIN * seen[-1].latency_ms)):
            return drawn
    raise InputError(footprints.describe_miss(seen))


def _draws(space: Space, study: optuna.Study, given: list[Draw]) -> Iterator[Draw]:
    """Draws are made in a copy of the study, so that those passed over cost no part of the budget."""
    scratch = optuna.create_study(sampler=study.sampler)
    scratch.add_trials([trial for trial in study.get_trials(deepcopy=False) if trial.state.is_finished()])
    for parameters in given:
        scratch.enqueue_trial(space.as_drawn(parameters))
    for number in count():
        if number == _N_GUIDED_DRAWS:
            scratch.sampler = RandomSampler(len(study.trials))
        yield space.draw(scratch.ask())
