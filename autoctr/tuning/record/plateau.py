"""Says when more trials have stopped helping."""

from collections.abc import Sequence

from autoctr.training.metrics import METRIC_TITLES, Metric
from autoctr.tuning.record.summary import TrialSummary, in_order_of_ending, latest_blend

_N_TRIALS = 20
_SMALL_GAIN = 0.001
"""As a share of the score. Each trial gains a little by chance, since the same rows judge them all."""


def describe_plateau(trials: Sequence[TrialSummary], metric: Metric) -> str | None:
    """A sentence if the latest trials have added next to nothing to the running ensemble."""
    before = latest_blend(in_order_of_ending(trials)[:-_N_TRIALS])
    now = latest_blend(trials)
    if before is None or now is None or before.loss - now.loss > _SMALL_GAIN * abs(before.loss):
        return None
    return (
        f"More trials have stopped helping: the last {_N_TRIALS} improved the validation "
        f"{METRIC_TITLES[metric]} by {before.loss - now.loss:.4f}. More rows or columns are likelier to help."
    )
