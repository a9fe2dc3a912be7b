"""Which trials may become part of the winner."""

from collections.abc import Sequence

from autoctr.training.metrics import Metric
from autoctr.tuning.record.summary import TrialSummary, ranked

N_BEST = 12
N_DIFFERENT = 8
N_LARGE = 3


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
