"""On a large set, trials start on a sample of the rows, and the best run again on all of them."""

import time
from collections.abc import Sequence

from autoctr.training.metrics import Metric
from autoctr.tuning.record.summary import TREES, TrialSummary, ranked
from autoctr.tuning.sizing import MAX_SMALL_ROWS

SAMPLE_ROWS = 1_000_000
_SHARE_FOR_SAMPLES = 0.25
"""Of the time for trials, at least this much goes to choosing what to promote."""
_SLOWDOWN = 1.5
"""All rows bring a larger table, and with it slower steps and checkpoints."""


def n_promotions(budget: int, n_rows: int) -> int:
    return min(max(1, budget // 10), 3) if n_rows > MAX_SMALL_ROWS else 0


class Promotion:
    """Promoted trials count in the budget: they are its last, or the last that there is time for."""

    def __init__(self, n_rows: int, budget: int, metric: Metric, deadline: float, concurrency: int) -> None:
        self._n_rows = n_rows
        self._budget = budget
        self._metric = metric
        self._deadline = deadline
        self._n_promotions = n_promotions(budget, n_rows)
        self._n_hurried_left = min(self._n_promotions, concurrency)
        self._earliest = time.time() + _SHARE_FOR_SAMPLES * (deadline - time.time())

    def take_due(self, trials: Sequence[TrialSummary]) -> TrialSummary | None:
        """The trial that the next one should repeat on all rows, if it is time for that."""
        promoted = {trial.promoted_from for trial in trials}
        # Trees grow on a sample in any case.
        networks = [trial for trial in ranked(trials, self._metric) if trial.architecture != TREES]
        waiting = [trial for trial in networks if trial.sample_rows and trial.number not in promoted]
        if not waiting:
            return None
        best = waiting[0]
        now = time.time()
        if self._budget - len(trials) <= self._n_promotions:
            return best
        seconds_needed = _SLOWDOWN * best.curve[-1].seconds * self._n_rows / SAMPLE_ROWS
        is_last_chance = now >= max(self._earliest, self._deadline - seconds_needed)
        # With less time than the sample took, all rows would teach less than it did.
        if self._n_hurried_left and is_last_chance and self._deadline - now > best.curve[-1].seconds:
            self._n_hurried_left -= 1
            return best
        return None

    def sample_rows(self, trials: Sequence[TrialSummary]) -> int | None:
        """A new trial's sample size. The budget's last trial takes all rows, promoted or not."""
        return SAMPLE_ROWS if self._n_promotions and len(trials) < self._budget - 1 else None
