"""Where the training loop gets its batches."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch

from autoctr.models.batch import HIDDEN, Batch, Feed, lists_read
from autoctr.models.spec import NetworkSpec
from autoctr.rows import Rows
from autoctr.tasks.task import Array
from autoctr.training.recipe import Recipe

_RUN_ROWS = 16


class BatchSource(ABC):
    """A step's batch must follow from the seed and the step's number alone.

    So a run resumes, and workers agree, with no random state to save or share.
    """

    steps_per_epoch: int
    most_rows: int
    """The size of the largest batch."""

    @abstractmethod
    def __init__(
        self, rows: Rows, spec: NetworkSpec, recipe: Recipe, seed: int, device: torch.device
    ) -> None: ...

    @abstractmethod
    def batches(self, first_step: int, n_steps: int) -> Iterator[Batch]:
        """Yield the batch of each step from `first_step` up to `n_steps`."""

    @abstractmethod
    def sample(self, n_rows: int) -> Batch:
        """Return up to this many typical rows, the same each time, for normalisation statistics."""


class ShuffledRows(BatchSource):
    """Gives every row once an epoch, in batches that differ in size by one row at most.

    For a listwise loss, the rows of a group come together. A group that a batch cuts counts as two.
    """

    chunk_rows = 1 << 13
    """About this many rows are gathered at once, and have their hidden ids drawn together."""
    chunks_on_card = 32
    """A GPU waits while the host gathers rows, so it takes this many chunks at once."""
    max_cached_rows = 2_000_000
    """Beyond the CPU's cache, short runs of rows stay together: one memory read then serves them all."""

    def __init__(
        self, rows: Rows, spec: NetworkSpec, recipe: Recipe, seed: int, device: torch.device
    ) -> None:
        self._feed = Feed(rows, spec, device).held()
        self._recipe = recipe
        self._seed = seed
        self._groups = rows.group_numbers if recipe.listwise else None
        # Lists are padded to the longest that is gathered with them, which would change the batches.
        self._n_chunks = self.chunks_on_card if device.type == "cuda" and not lists_read(spec) else 1
        self.steps_per_epoch = max(1, round(len(rows) / recipe.batch_size))
        self.most_rows = math.ceil(len(rows) / self.steps_per_epoch)

    def batches(self, first_step: int, n_steps: int) -> Iterator[Batch]:
        per_epoch = self.steps_per_epoch
        per_chunk = max(1, self.chunk_rows // self._recipe.batch_size)
        per_gather = per_chunk * self._n_chunks
        bounds = np.arange(per_epoch + 1) * len(self._feed) // per_epoch
        for epoch in range(first_step // per_epoch, math.ceil(n_steps / per_epoch)):
            order = self._order(np.random.default_rng([self._seed, epoch]))
            for start in range(0, per_epoch, per_gather):
                cuts = bounds[start : start + per_gather + 1]
                steps = epoch * per_epoch + start + np.arange(len(cuts) - 1)
                if steps[-1] < first_step or steps[0] >= n_steps:
                    continue
                gathered = self._take(order[cuts[0] : cuts[-1]])
                firsts = range(0, len(steps), per_chunk)
                randoms = [np.random.default_rng([self._seed, epoch, start + first + 1]) for first in firsts]
                self._hide_ids(gathered, cuts[[*firsts, -1]] - cuts[0], randoms)
                for step, (low, high) in zip(steps, pairwise(cuts - cuts[0]), strict=True):
                    if first_step <= step < n_steps:
                        yield gathered[low:high]

    def sample(self, n_rows: int) -> Batch:
        last = len(self._feed) - 1
        return self._feed.take(np.linspace(0, last, min(n_rows, last + 1), dtype=np.int64))

    def _order(self, random: np.random.Generator) -> Array:
        if self._groups is not None:
            return np.argsort(random.permutation(self._groups.max() + 1)[self._groups], kind="stable")
        n_rows = len(self._feed)
        if n_rows <= self.max_cached_rows:
            return random.permutation(n_rows)
        runs = random.permutation(math.ceil(n_rows / _RUN_ROWS))
        rows = (runs[:, None] * _RUN_ROWS + np.arange(_RUN_ROWS)).ravel()
        return rows[rows < n_rows]

    def _take(self, rows: Array) -> Batch:
        batch = self._feed.take(rows)
        if self._groups is None:
            return batch
        return replace(batch, groups=torch.from_numpy(self._groups[rows]).to(self._feed.device))

    def _hide_ids(self, rows: Batch, bounds: Array, randoms: Sequence[np.random.Generator]) -> None:
        """Each chunk, between two of the `bounds`, has a generator of its own."""

        def places(ids: torch.Tensor) -> torch.Tensor:
            drawn = [
                random.integers(low, high, random.binomial(high - low, self._recipe.unknown_rate))
                for random, (low, high) in zip(randoms, pairwise(bounds * ids.shape[1]), strict=True)
            ]
            return torch.from_numpy(np.concatenate(drawn)).to(ids.device)

        hidden = places(rows.ids)
        rows.ids.view(-1)[hidden] |= HIDDEN
        rows.signals.flatten(0, 1)[hidden] = 0
        for tokens in rows.tokens.values():
            tokens.view(-1)[places(tokens)] |= HIDDEN  # Padding has all its bits set already.
