"""Greedy ensemble selection with replacement (Caruana et al., 2004), on validation logits."""

from collections.abc import Callable, Sequence

import numpy as np

from autoctr.rows import Rows
from autoctr.runtime.model import Weight
from autoctr.tasks.task import Array
from autoctr.training.metrics import Metric, loss
from autoctr.tuning.sizing import MAX_MEMBERS

_ROUNDS = 24


def ensemble_weights(
    logits: Sequence[Array],
    rows: Rows,
    metric: Metric,
    allows: Callable[[set[int]], bool] = lambda members: True,
) -> list[Weight]:
    """Each candidate's weight. The first label chooses the members, and the others weigh them anew.

    Each other label may add one member, where there is room.
    """
    outputs = rows.outputs
    by_label = list(zip(*map(outputs.served, logits), strict=True))
    weights = [_greedy_weights(by_label[0], rows.by_label[0], metric, allows)]
    for own_logits, own_rows in zip(by_label[1:], rows.by_label[1:], strict=True):
        members = set(np.flatnonzero(np.sum(weights, axis=0)).tolist())

        def has_room(chosen: set[int], members: set[int] = members) -> bool:
            return len(chosen - members) <= 1 and allows(chosen | members)

        is_scored = own_rows.task.varies(own_rows)
        weights.append(
            _greedy_weights(own_logits, own_rows, "logloss", has_room) if is_scored else weights[0]
        )
    return [outputs.per_logit(own) for own in np.transpose(weights).tolist()]


def _greedy_weights(
    logits: Sequence[Array], rows: Rows, metric: Metric, allows: Callable[[set[int]], bool]
) -> Array:
    """Weights that sum to 1, and never do worse on these rows than the best allowed candidate alone."""
    candidates = [candidate.astype(np.float64) for candidate in logits]
    times_chosen = np.zeros(len(candidates))
    total = np.zeros_like(candidates[0])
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
