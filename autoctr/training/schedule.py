"""Which rows, and what learning rate, each step has. Both follow from the step's number alone.

So a run resumes, and workers agree, with no random state to save or share.
"""

import math
import time
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch

from autoctr.data.arrays import Array
from autoctr.models.batch import HIDDEN, Batch
from autoctr.models.feed import Feed
from autoctr.training.recipe import Recipe

_WARM_UP_SHARE = 0.05
_MIN_STEPS = 48
"""A pass over a few hundred rows is one step, and a few steps teach nothing."""
_CHUNK_ROWS = 1 << 15
"""About this many rows are gathered at once; batches are slices of them."""
_MAX_CACHED_ROWS, _RUN_ROWS = 2_000_000, 16
_GRACE = 0.05
"""The share of its time that a run may lag before it hurries; first steps are slow."""


class Schedule:
    def __init__(self, recipe: Recipe, n_rows: int, seed: int) -> None:
        self._recipe, self._seed = recipe, seed
        self._steps_per_epoch = max(1, round(n_rows / recipe.batch_size))
        self.n_steps = max(_MIN_STEPS, round(recipe.epochs * self._steps_per_epoch))

    def rate_factor(self, step: float) -> float:
        n_warm = _WARM_UP_SHARE * self.n_steps
        if step + 1 < n_warm:
            return (step + 1) / n_warm
        share = max(0.0, step - n_warm) / (self.n_steps - n_warm)
        factors = {"cosine": 0.5 + 0.5 * math.cos(math.pi * share), "linear": 1 - share, "constant": 1.0}
        return factors[self._recipe.schedule]

    def batches(self, feed: Feed, first_step: int) -> Iterator[Batch]:
        """Every row once an epoch, in batches that differ in size by one row at most."""
        per_epoch = self._steps_per_epoch
        per_chunk = max(1, _CHUNK_ROWS // self._recipe.batch_size)
        bounds = np.arange(per_epoch + 1) * len(feed) // per_epoch
        for epoch in range(first_step // per_epoch, math.ceil(self.n_steps / per_epoch)):
            order = _shuffled_rows(len(feed), np.random.default_rng([self._seed, epoch]))
            for start in range(0, per_epoch, per_chunk):
                cuts = bounds[start : start + per_chunk + 1]
                steps = epoch * per_epoch + start + np.arange(len(cuts) - 1)
                if steps[-1] < first_step or steps[0] >= self.n_steps:
                    continue
                chunk = feed.take(order[cuts[0] : cuts[-1]])
                self._hide_ids(chunk, np.random.default_rng([self._seed, epoch, start + 1]))
                for step, (low, high) in zip(steps, pairwise(cuts - cuts[0]), strict=True):
                    if first_step <= step < self.n_steps:
                        yield chunk[low:high]

    def _hide_ids(self, chunk: Batch, random: np.random.Generator) -> None:
        def places(ids: torch.Tensor) -> torch.Tensor:
            n_hidden = random.binomial(ids.numel(), self._recipe.unknown_rate)
            return torch.from_numpy(random.integers(ids.numel(), size=n_hidden)).to(ids.device)

        hidden = places(chunk.ids)
        chunk.ids.view(-1)[hidden] |= HIDDEN
        chunk.signals.flatten(0, 1)[hidden] = 0
        for tokens in chunk.tokens.values():
            tokens.view(-1)[places(tokens)] |= HIDDEN  # Padding has all its bits set already.


class Pace:
    """Where a run is in its schedule: at its step, or further on if its deadline demands that."""

    def __init__(self, n_steps: int, first_step: int, deadline: float) -> None:
        self._n_steps, self._first_step = n_steps, first_step
        self._started_at, self._deadline = time.time(), deadline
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
        return max(step, self._hurried_to)


def _shuffled_rows(n_rows: int, random: np.random.Generator) -> Array:
    """Beyond the CPU's cache, short runs of rows stay together: one memory read then serves them all."""
    if n_rows <= _MAX_CACHED_ROWS:
        return random.permutation(n_rows)
    rows = (random.permutation(-(-n_rows // _RUN_ROWS))[:, None] * _RUN_ROWS + np.arange(_RUN_ROWS)).ravel()
    return rows[rows < n_rows]
