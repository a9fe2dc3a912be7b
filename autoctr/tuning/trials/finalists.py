"""Which trials may become part of the winner."""

from collections.abc import Sequence

from autoctr.training.metrics import Metric
from autoctr.tuning.record.summary import TrialSummary, blended, ranked

N_BEST = 12
N_DIFFERENT = 8
N_LARGE = 3


def finalists(trials: Sequence[TrialSummary], metric: Metric, is_large: bool) -> list[TrialSummary]:
    """The contenders, best first, but only a few of those that are merely different."""
    first = contenders(trials, metric, is_large)[: N_BEST + N_DIFFERENT]
    return first + [trial for trial in blended(trials) if trial not in first]


def contenders(trials: Sequence[TrialSummary], metric: Metric, is_large: bool) -> list[TrialSummary]:
    """The best trials, those that add to the others, and the best of each other architecture.

    A weak model may err where no other does. Of large models, which cost much disk, fewer are kept.
    A trial that has dropped out of these never comes back, so its weights can go.
    """
    best = ranked(trials, metric)
    kept = {trial.number for trial in (*best[: N_LARGE if is_large else N_BEST], *blended(trials))}
    if not is_large:
        kept.update({trial.architecture: trial.number for trial in reversed(best)}.values())
    return [trial for trial in best if trial.number in kept]
