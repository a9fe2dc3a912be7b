"""Greedy ensemble selection with replacement (Caruana et al., 2004), on validation logits."""

from collections.abc import Callable, Sequence

import numpy as np

from autoctr.data.arrays import Array, Rows
from autoctr.training.metrics import Metric, loss
from autoctr.tuning.sizing import MAX_MEMBERS

_ROUNDS = 24


def ensemble_weights(
    logits: Sequence[Array],
    rows: Rows,
    metric: Metric,
    allows: Callable[[set[int]], bool] = lambda members: True,
) -> Array:
    """Weights that sum to 1, and never do worse on these rows than the best allowed candidate alone."""
    candidates = [candidate.astype(np.float64) for candidate in logits]
    times_chosen = np.zeros(len(candidates))
    total = np.zeros(len(rows))
    best_loss = np.inf
    best_weights = times_chosen
    members: set[int] = set()
    for size in range(1, _ROUNDS + 1):
        losses = {
            index: loss(rows, (total + candidate) / size, metric)
            for index, candidate in enumerate(candidates)
            if len(members | {index}) <= MAX_MEMBERS and allows(members | {index})
        }
        chosen = min(losses, key=losses.__getitem__)
        members.add(chosen)
        times_chosen[chosen] += 1
        total += candidates[chosen]
        if losses[chosen] < best_loss - 1e-7:
            best_loss = losses[chosen]
            best_weights = times_chosen / size
    return best_weights
