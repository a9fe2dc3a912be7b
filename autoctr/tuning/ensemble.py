"""Greedy ensemble selection with replacement (Caruana et al., 2004), on validation logits."""

from collections.abc import Callable, Sequence

import numpy as np

from autoctr.data.arrays import Array, Rows
from autoctr.training.metrics import Metric, loss
from autoctr.tuning.summary import TrialSummary, ranked

N_BEST, N_DIFFERENT, N_LARGE = 12, 8, 3
_ROUNDS, _MAX_MEMBERS = 24, 8


def finalists(trials: Sequence[TrialSummary], metric: Metric, is_large: bool) -> list[TrialSummary]:
    return contenders(trials, metric, is_large)[: N_BEST + N_DIFFERENT]


def contenders(trials: Sequence[TrialSummary], metric: Metric, is_large: bool) -> list[TrialSummary]:
    """The best trials, and the best of each other architecture: a weak model may err where no other does.

    A trial that has dropped out of these never comes back, so its weights can go.
    Large models are few, since each costs much memory and time wherever it is served.
    """
    best = ranked(trials, metric)
    if is_large:
        return best[:N_LARGE]
    first_of_kind = {trial.architecture: trial for trial in reversed(best)}
    different = [trial for trial in best[N_BEST:] if first_of_kind[trial.architecture] is trial]
    return best[:N_BEST] + different


def ensemble_weights(
    logits: Sequence[Array],
    rows: Rows,
    metric: Metric,
    allows: Callable[[set[int]], bool] = lambda members: True,
) -> Array:
    """Weights that sum to 1, and never do worse on these rows than the best allowed candidate alone."""
    candidates = [candidate.astype(np.float64) for candidate in logits]
    times_chosen, total = np.zeros(len(candidates)), np.zeros(len(rows))
    best_loss, best_weights = np.inf, times_chosen
    members: set[int] = set()
    for size in range(1, _ROUNDS + 1):
        losses = {
            index: loss(rows, (total + candidate) / size, metric)
            for index, candidate in enumerate(candidates)
            if len(members | {index}) <= _MAX_MEMBERS and allows(members | {index})
        }
        members.add(chosen := min(losses, key=losses.__getitem__))
        times_chosen[chosen] += 1
        total += candidates[chosen]
        if losses[chosen] < best_loss - 1e-7:
            best_loss, best_weights = losses[chosen], times_chosen / size
    return best_weights
