"""Optuna's samplers as a search uses them, and drawing again until a model is within the limits."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np
import optuna
from optuna.samplers import BaseSampler, RandomSampler, TPESampler

from autoctr.config import Value
from autoctr.errors import InputError
from autoctr.training.metrics import Metric
from autoctr.tuning.footprints import Footprints
from autoctr.tuning.space import Space
from autoctr.tuning.summary import Footprint, TrialSummary, ranked

_N_RANDOM_TRIALS = 10
_N_PARENTS, _N_REDRAWN = 5, (3, 6)
_N_GUIDED_DRAWS, _N_DRAWS = 10, 300
_MARGIN = 1.1
"""A trained model must still be within the limits when it is timed again."""


def new_sampler(space: Space, seed: int) -> BaseSampler:
    if space.strategy.sampler == "random":
        return RandomSampler(seed)
    with warnings.catch_warnings(action="ignore"):
        return TPESampler(seed=seed, n_startup_trials=_N_RANDOM_TRIALS, multivariate=True, group=True)


def inherited(space: Space, trials: Sequence[TrialSummary], metric: Metric, seed: int) -> dict[str, Value]:
    """Most of the parameters of one of the best trials. TPE draws the rest.

    Over all of some thirty parameters at once, fifty trials teach TPE too little to come near a portfolio.
    """
    best, random = ranked(trials, metric)[:_N_PARENTS], np.random.default_rng(seed)
    if space.strategy.sampler != "local" or len(trials) < _N_RANDOM_TRIALS or not best:
        return {}
    parent = best[random.integers(len(best))].params
    varied = [
        name for name in parent if name in space.parameters and len(space.parameters[name].choices) != 1
    ]
    redrawn = random.permutation(varied)[: random.integers(*_N_REDRAWN, endpoint=True)]
    return {name: parent[name] for name in varied if name not in redrawn}


def draw_within_limits(
    space: Space,
    study: optuna.Study,
    given: dict[str, Value] | None,
    measure: Callable[[dict[str, Value]], Footprint],
    footprints: Footprints,
) -> dict[str, Value]:
    """Draws are made in a copy of the study, so that those over a limit cost no part of the budget."""
    scratch = optuna.create_study(sampler=study.sampler)
    scratch.add_trials([trial for trial in study.get_trials(deepcopy=False) if trial.state.is_finished()])
    if given:
        scratch.enqueue_trial(space.as_drawn(given))
    seen = []
    for number in range(_N_DRAWS):
        if number == _N_GUIDED_DRAWS:
            scratch.sampler = RandomSampler(len(study.trials))
        drawn = space.draw(scratch.ask())
        seen.append(measure(drawn))
        if footprints.allows(seen[-1].replace(latency_ms=_MARGIN * seen[-1].latency_ms)):
            return drawn
    raise InputError(footprints.describe_miss(seen))
