"""Which trials may become part of the winner: the best, and those that a running ensemble has use for."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from autoctr.rows import Rows
from autoctr.storage import Store
from autoctr.tasks.task import Array
from autoctr.training.metrics import Metric, loss
from autoctr.tuning.record.summary import Blend, TrialSummary, blended, latest_blend, ranked

N_BEST = 12
N_DIFFERENT = 8
_N_ALWAYS_KEPT = 3
_MAX_KEPT_MB = 2000
_SHARES = (1 / 8, 1 / 4, 1 / 2, 3 / 4)


def finalists(trials: Sequence[TrialSummary], metric: Metric) -> list[TrialSummary]:
    """The contenders, best first, but only a few of those that are merely different."""
    first = contenders(trials, metric)[: N_BEST + N_DIFFERENT]
    return first + [trial for trial in blended(trials) if trial not in first]


def contenders(trials: Sequence[TrialSummary], metric: Metric) -> list[TrialSummary]:
    """The best trials, those that add to the others, and the best of each other architecture.

    A weak model may err where no other does. Of large models, which cost much disk, fewer are kept.
    A trial that has dropped out of these never comes back, so its weights can go.
    """
    best = ranked(trials, metric)
    firsts = {trial.architecture: trial.number for trial in reversed(best)}.values()
    kept = {trial.number for trial in (*best[:_N_ALWAYS_KEPT], *blended(trials))}
    for place, trial in enumerate(best):
        is_small = place * trial.metrics.get("size_mb", 0) <= _MAX_KEPT_MB
        if is_small and (place < N_BEST or trial.number in firsts):
            kept.add(trial.number)
    return [trial for trial in best if trial.number in kept]


def not_cleared(
    store: Store, best: Sequence[TrialSummary], trials: Sequence[TrialSummary]
) -> list[TrialSummary]:
    """Those of `best` that still have files. One that is always kept stays too, and is trained again."""
    folders = {name.partition("/")[0] for name in store.names()}
    essential = [*best[:_N_ALWAYS_KEPT], *blended(trials)]
    return [trial for trial in best if str(trial.number) in folders or trial in essential]


class RunningEnsemble:
    """A trial joins it when it ends, or never. So one that has left it needs its weights no longer."""

    def __init__(
        self, rows: Rows, metric: Metric, max_members: int, logits_of: Callable[[int], Array]
    ) -> None:
        self._rows = rows
        self._metric = metric
        self._max_members = max_members
        self._logits_of = lru_cache(2 * max_members)(logits_of)

    def after(self, number: int, trials: Sequence[TrialSummary]) -> Blend:
        """The ensemble once this trial has ended."""
        if latest := latest_blend(trials):
            return self.joined(latest.weights, number)
        # The trials of an earlier release noted no ensemble.
        return self.joined({best.number: 1 for best in ranked(trials, self._metric)[:1]}, number)

    def joined(self, weights: dict[int, float], number: int) -> Blend:
        """Give the newcomer the share that helps most. It may take the place of the lightest member."""
        kept = sorted(weights, key=weights.__getitem__)[1 - self._max_members :]
        total = sum(weights[member] for member in kept)
        options = [weights] if weights else []
        for share in _SHARES if weights else ():
            options.append(
                {member: (1 - share) * weights[member] / total for member in kept} | {number: share}
            )
        options.append({number: 1})
        return min(map(self._scored, options), key=lambda blend: blend.loss)

    def _scored(self, weights: dict[int, float]) -> Blend:
        logits = np.sum([weight * self._logits_of(member) for member, weight in weights.items()], axis=0)
        return Blend(weights=weights, loss=loss(self._rows, logits, self._metric))
