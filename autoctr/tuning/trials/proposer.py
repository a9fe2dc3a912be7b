"""Proposes each new trial's parameters: a starting point or a draw, affordable and within the limits."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import count, islice

import optuna
from optuna.distributions import BaseDistribution
from optuna.samplers import RandomSampler

from autoctr.config import Value
from autoctr.errors import InputError
from autoctr.training.learners import Learner
from autoctr.training.recipe import Recipe
from autoctr.tuning.record.journal import quiet_optuna
from autoctr.tuning.record.summary import Footprint, TrialSummary
from autoctr.tuning.sizing import scale_of
from autoctr.tuning.space.growth import grown
from autoctr.tuning.space.parameter import allowed
from autoctr.tuning.space.samplers import SAMPLERS, Sampler
from autoctr.tuning.space.settings import TrialSettings
from autoctr.tuning.space.space import Space, expense_of
from autoctr.tuning.trials.footprints import Footprints
from autoctr.tuning.trials.setup import SearchSetup

Draw = dict[str, Value]

_N_GUIDED_DRAWS = 10
_N_DRAWS = 300
_LEAST_GROWTH = 1.5
"""In rows, for a promotion to be worth a trial where a learner can take only so many."""


class TrialProposer:
    def __init__(self, setup: SearchSetup) -> None:
        self._setup = setup
        self._space = setup.space

    def distributions(self) -> dict[str, BaseDistribution]:
        """What Optuna is asked for each parameter that has more than one value."""
        with quiet_optuna():
            trial = optuna.create_study(sampler=optuna.samplers.RandomSampler(0)).ask()
        for name, parameter in self._space.parameters.items():
            parameter.suggest(name, trial)
        return trial.distributions

    def ask(
        self, study: optuna.Study, trials: Sequence[TrialSummary], n_rows: int, parent: TrialSummary | None
    ) -> tuple[optuna.Trial, Draw]:
        """A new trial of the study, and its parameters for this many rows: its parent's, if it has one."""
        sampler = SAMPLERS[self._space.strategy.sampler](self._setup.seed_of(len(trials)))
        study.sampler = sampler.for_optuna()
        with quiet_optuna():
            given = (
                allowed(parent.params, self._space.parameters)
                if parent
                else self._given(study, trials, sampler)
            )
            if given:
                study.enqueue_trial(self._space.as_drawn(given))
            trial = study.ask()
            drawn = self._space.draw(trial)
        if parent:
            return trial, self._grown(parent.params, n_rows / parent.n_rows(len(self._setup.data.train)))
        return trial, self._grown(drawn, scale_of(n_rows))

    def cost(self, trial: TrialSummary, n_rows: int) -> float:
        """The trial's work, were it promoted to this many rows."""
        had = trial.n_rows(len(self._setup.data.train))
        settings = TrialSettings.from_parameters(grown(trial.params, self._space.growth, n_rows / had))
        learner = self._setup.learner_of(settings)
        if n_rows > had > learner.most_rows / _LEAST_GROWTH:
            return math.inf
        return min(n_rows, learner.most_rows) * (learner.work() or settings.epochs)

    def _grown(self, parameters: Draw, ratio: float) -> Draw:
        """A model that would outgrow the limits keeps its size."""
        larger = grown(parameters, self._space.growth, ratio)
        footprints = self._setup.footprints
        if larger == parameters or not footprints.has_limits:
            return larger
        if footprints.surely_allows(self._footprint_of(larger)):
            return larger
        return parameters | {name: value for name, value in larger.items() if name in Recipe.model_fields}

    def _given(self, study: optuna.Study, trials: Sequence[TrialSummary], sampler: Sampler) -> Draw:
        """The parameters that are settled before the trial is asked for. Optuna draws the rest."""
        space = self._space
        if (n_drawn := n_unpromoted(trials)) < len(space.start):
            given = space.start[n_drawn]
        else:
            given = allowed(sampler.kept(space.parameters, trials, self._setup.metric), space.parameters)
            if space.strategy.max_cost:
                given = _draw_affordable(space, study, given, self._expense_of)
        if self._setup.footprints.has_limits:
            given = _draw_within_limits(space, study, given, self._footprint_of, self._setup.footprints)
        return given

    def _expense_of(self, parameters: Draw) -> float:
        max_cost = self._space.strategy.max_cost or math.inf
        return expense_of(self._learner_of(parameters), self._setup.data, max_cost)

    def _footprint_of(self, parameters: Draw) -> Footprint:
        return self._setup.footprints.of_learner(self._learner_of(parameters))

    def _learner_of(self, parameters: Draw) -> Learner:
        return self._setup.learner_of(TrialSettings.from_parameters(parameters))


def n_unpromoted(trials: Sequence[TrialSummary]) -> int:
    return sum(trial.promoted_from is None for trial in trials)


def _draw_affordable(space: Space, study: optuna.Study, kept: Draw, expense: Callable[[Draw], float]) -> Draw:
    """The first draw with an expense of at most 1, or else the cheapest of a few."""
    seen = []
    for drawn in islice(_draws(space, study, [kept] * _N_GUIDED_DRAWS), _N_GUIDED_DRAWS):
        seen.append((expense(drawn), drawn))
        if seen[-1][0] <= 1:
            break
    return min(seen, key=lambda pair: pair[0])[1]


def _draw_within_limits(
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
        if footprints.surely_allows(seen[-1]):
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
