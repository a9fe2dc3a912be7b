"""Ways to propose the trials that follow a space's `start`."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np
import optuna

from autoctr.config import Value
from autoctr.training.metrics import Metric
from autoctr.tuning.record.summary import TrialSummary, blended, latest_blend, ranked
from autoctr.tuning.space.parameter import Parameter, allowed

SAMPLERS: dict[str, type["Sampler"]] = {}

_N_RANDOM_TRIALS = 10
_N_BEST_PARENTS = 3
_N_REDRAWN = (3, 6)
_WEIGHT_WORTH_LENGTHENING = 0.15
_ROWS_WORTH_LENGTHENING = 100_000
"""Of more rows, a run has steps enough, and twice as many add next to nothing."""


class Sampler(ABC):
    """One is made for each trial: seeded only once, it would repeat its first trials after every resume."""

    def __init_subclass__(cls, name: str) -> None:
        SAMPLERS[name] = cls

    def __init__(self, seed: int) -> None:
        self.seed = seed

    @abstractmethod
    def for_optuna(self) -> optuna.samplers.BaseSampler:
        """Return the sampler that draws the parameters that are not `kept`."""

    def kept(
        self, parameters: dict[str, Parameter], trials: Sequence[TrialSummary], metric: Metric
    ) -> dict[str, Value]:
        return {}


class Random(Sampler, name="random"):
    def for_optuna(self) -> optuna.samplers.BaseSampler:
        return optuna.samplers.RandomSampler(self.seed)


class Tpe(Sampler, name="tpe"):
    def for_optuna(self) -> optuna.samplers.BaseSampler:
        with warnings.catch_warnings(action="ignore"):
            return optuna.samplers.TPESampler(
                seed=self.seed, n_startup_trials=_N_RANDOM_TRIALS, multivariate=True, group=True
            )


class Local(Tpe, name="local"):
    """Keeps most of the parameters of a trial that is among the best, or that adds to the others.

    Over all of some thirty parameters at once, fifty trials teach TPE too little to come near a portfolio.
    """

    def kept(
        self, parameters: dict[str, Parameter], trials: Sequence[TrialSummary], metric: Metric
    ) -> dict[str, Value]:
        parents = ranked(trials, metric)[:_N_BEST_PARENTS] + blended(trials)
        random = np.random.default_rng(self.seed)
        if len(trials) < _N_RANDOM_TRIALS or not parents:
            return {}
        for longer in _lengthened_members(parameters, trials):
            if not any(longer.items() <= trial.params.items() for trial in trials):
                return longer
        parent = parents[random.integers(len(parents))].params
        varied = [name for name in parent if name in parameters and len(parameters[name].choices) != 1]
        redrawn = random.permutation(varied)[: random.integers(*_N_REDRAWN, endpoint=True)]
        return {name: parent[name] for name in varied if name not in redrawn}


def _lengthened_members(
    parameters: dict[str, Parameter], trials: Sequence[TrialSummary]
) -> Iterator[dict[str, Value]]:
    """The running ensemble's heavy networks with twice their epochs, heaviest first.

    Such a run is seldom better alone, so TPE would not go there. But it errs more by chance and less by
    design, and an ensemble averages chance away.
    """
    blend = latest_blend(trials)
    weights = blend.weights if blend else {}
    for member in sorted(blended(trials), key=lambda trial: -weights[trial.number]):
        if weights[member.number] < _WEIGHT_WORTH_LENGTHENING or "epochs" not in member.params:
            continue
        epochs = float(member.params["epochs"])
        longer = allowed(member.params | {"epochs": 2 * epochs}, parameters)
        if "epochs" in longer and member.curve[-1].rows_seen / epochs <= _ROWS_WORTH_LENGTHENING:
            yield longer
