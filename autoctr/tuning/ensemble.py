"""Greedy ensemble selection with replacement (Caruana et al., 2004), on validation logits."""

from collections.abc import Sequence

import numpy as np

from autoctr.data.arrays import Array, Rows
from autoctr.training.metrics import Metric, loss

_ROUNDS = 16


def ensemble_weights(logits: Sequence[Array], rows: Rows, metric: Metric) -> Array:
    """Weights that sum to 1, and never do worse on these rows than the best candidate alone."""
    candidates = [candidate.astype(np.float64) for candidate in logits]
    times_chosen, total = np.zeros(len(candidates)), np.zeros(len(rows))
    best_loss, best_weights = np.inf, times_chosen
    for size in range(1, _ROUNDS + 1):
        losses = [loss(rows, (total + candidate) / size, metric) for candidate in candidates]
        chosen = int(np.argmin(losses))
        times_chosen[chosen] += 1
        total += candidates[chosen]
        if losses[chosen] < best_loss - 1e-7:
            best_loss, best_weights = losses[chosen], times_chosen / size
    return best_weights
