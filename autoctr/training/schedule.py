"""The learning rate of each step, which follows from the step's number and the deadline alone."""

import math
import time

from autoctr.training.recipe import Recipe

_WARM_UP_SHARE = 0.05
MIN_STEPS = 48
"""A pass over a few hundred rows is one step, and a few steps teach nothing."""
_GRACE = 0.05
"""The share of its time that a run may lag before it hurries; first steps are slow."""


class Schedule:
    def __init__(self, recipe: Recipe, steps_per_epoch: int) -> None:
        self._recipe = recipe
        self.n_steps = max(MIN_STEPS, round(recipe.epochs * steps_per_epoch))

    def rate_factor(self, step: float) -> float:
        n_warm = _WARM_UP_SHARE * self.n_steps
        if step + 1 < n_warm:
            return (step + 1) / n_warm
        share = max(0.0, step - n_warm) / (self.n_steps - n_warm)
        factors = {"cosine": 0.5 + 0.5 * math.cos(math.pi * share), "linear": 1 - share, "constant": 1.0}
        return factors[self._recipe.schedule]


class Pace:
    """Where a run is in its schedule: at its step, or further on if its deadline demands that."""

    def __init__(self, n_steps: int, first_step: int, deadline: float, min_steps: int = 1) -> None:
        self._n_steps = n_steps
        self._min_steps = min_steps
        self._first_step = first_step
        self._started_at = time.time()
        self._deadline = deadline
        self._hurried_to = 0.0

    def share_of_time(self) -> float:
        now = time.time()
        return (
            1.0 if now >= self._deadline else (now - self._started_at) / (self._deadline - self._started_at)
        )

    def keep_up_with(self, share_of_time: float) -> None:
        share_left = min(1, (1 - share_of_time) / (1 - _GRACE))
        self._hurried_to = self._n_steps - share_left * (self._n_steps - self._first_step)

    def position(self, step: int) -> float:
        furthest = self._n_steps * max(1, step) / self._min_steps
        return max(step, min(self._hurried_to, furthest))
