"""Successive halving over rows: many trials on few, and the promising ones go on with more.

A small table has the first rung alone. Each rung's work rises with the table's rows, and never faster.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import accumulate, islice
from typing import NamedTuple

from autoctr.training.metrics import Metric
from autoctr.tuning.record.summary import TrialSummary
from autoctr.tuning.sizing import scale_of
from autoctr.tuning.trials.pruning import heading

_UPPER_RUNGS = ((16, 0.2, 0.1), (4, 0.12, 0.17), (1, 0.08, 0.55))
"""What each divides the rows by, its share of the trials, and at most its share of a limited time."""
_N_ALIKE = 3
_ALIKE_GAP = 0.005
"""This many of the best count as equally promising, if their losses are within this share."""
_N_WAITING = 40
_GAIN_TO_COME = 0.5
"""Of what a trial gained by its last promotion."""
_STRAGGLERS = 0.25
"""The share of a rung's trials that a promotion need not wait for."""
_OVERTIME = 0.1
"""The share of all the time by which a trial may outlast its rung."""
_OVERBOOKING = 3
"""Work tells time only roughly, and a run that hurries still anneals. So it is better planned too long."""
_SHRINKING = 0.8


class Rung(NamedTuple):
    n_rows: int
    n_trials: int
    time_share: float


def rungs_of(n_rows: int, budget: int) -> list[Rung]:
    """From the first to the one with all rows."""
    upper = [
        Rung(rows, max(round(share * budget), divisor == 1), time_share * (1 - 1 / scale_of(rows)))
        for divisor, share, time_share in _UPPER_RUNGS
        if scale_of(rows := n_rows // divisor) > 1
    ]
    n_first = budget - sum(rung.n_trials for rung in upper)
    time_share = 1 - sum(rung.time_share for rung in upper)
    return [Rung(round(n_rows / scale_of(n_rows)), n_first, time_share), *upper]


class Step(NamedTuple):
    """What the next trial is to be."""

    n_rows: int
    parent: TrialSummary | None
    deadline: float


Cost = Callable[[TrialSummary, int], float]
"""The work of a trial, were it promoted to this many rows. It is infinite if it has no use for them."""


class Schedule:
    """A rung ends when it has had its trials or its time. Promoted trials count in the budget."""

    def __init__(self, n_rows: int, budget: int | None, metric: Metric, cost: Cost) -> None:
        """Without a budget, the clock alone decides."""
        self._n_rows = n_rows
        self._budget = budget
        self._metric = metric
        self._cost = cost
        self._rungs = rungs_of(n_rows, budget or 0)
        self._started_at = time.time()

    def next_step(self, trials: Sequence[TrialSummary], deadline: float) -> Step | None:
        """None while the rung below has too many trials running to choose from it."""
        now = time.time()
        shares = accumulate(rung.time_share for rung in self._rungs)
        ends = [self._started_at + share * (deadline - self._started_at) for share in shares]
        by_clock = sum(end <= now for end in ends[:-1])
        place = max(by_clock, self._place_by_count(trials))
        n_rows = self._rungs[place].n_rows
        if place < len(ends) - 1:
            deadline = min(deadline, ends[place] + _OVERTIME * (deadline - self._started_at))
        if place == 0:
            return Step(n_rows, None, deadline)
        below = [trial for trial in trials if self._place_of(trial) == place - 1]
        n_running = sum(trial.state == "running" for trial in below)
        if place > by_clock and n_running > _STRAGGLERS * len(below):
            return None
        parent = self._most_promising(trials, place)
        if n_running and parent is None:
            return None
        if parent and math.isfinite(deadline):
            n_rows = self._affordable_rows(parent, n_rows, _OVERBOOKING * (deadline - now))
        return Step(n_rows, parent, deadline)

    def waiting(self, trials: Sequence[TrialSummary]) -> list[TrialSummary]:
        """The trials that may yet be promoted, the most promising first."""
        promoted = {trial.promoted_from for trial in trials}
        waiting = [
            trial
            for trial in trials
            if trial.state == "complete" and trial.sample_rows and trial.number not in promoted
        ]
        return sorted(waiting, key=lambda trial: self._heading(trial, trials))[:_N_WAITING]

    def _place_by_count(self, trials: Sequence[TrialSummary]) -> int:
        """The budget's last trials are kept for the upper rungs, and its very last has all rows."""
        n_left = self._budget - len(trials) if self._budget else math.inf
        n_taken = Counter(self._place_of(trial) for trial in trials if trial.promoted_from is not None)
        for place, rung in reversed(list(enumerate(self._rungs))):
            n_left -= max(rung is self._rungs[-1], rung.n_trials - n_taken[place])
            if n_left <= 0:
                return place
        return 0

    def _place_of(self, trial: TrialSummary) -> int:
        return sum(rung.n_rows < trial.n_rows(self._n_rows) for rung in self._rungs[:-1])

    def _most_promising(self, trials: Sequence[TrialSummary], place: int) -> TrialSummary | None:
        """Among the best, an architecture that the rung lacks goes first: it adds more to an ensemble."""
        n_rows = self._rungs[place].n_rows
        able = (
            trial
            for trial in self.waiting(trials)
            if trial.n_rows(self._n_rows) < n_rows and math.isfinite(self._cost(trial, n_rows))
        )
        n_there = Counter(trial.architecture for trial in trials if self._place_of(trial) == place)
        best = [(self._heading(trial, trials), trial) for trial in islice(able, _N_ALIKE)]
        alike = [trial for loss, trial in best if loss - best[0][0] <= _ALIKE_GAP * abs(loss)]
        return min(alike, key=lambda trial: n_there[trial.architecture], default=None)

    def _heading(self, trial: TrialSummary, trials: Sequence[TrialSummary]) -> float:
        """The loss that more rows are likely to bring, so that a slow starter is not passed over."""
        parent = None if trial.promoted_from is None else trials[trial.promoted_from]
        if parent is None or parent.state != "complete":
            return heading(trial.curve, self._metric)
        loss = trial.scores.loss(self._metric)
        return loss - _GAIN_TO_COME * max(0, parent.scores.loss(self._metric) - loss)

    def _affordable_rows(self, parent: TrialSummary, n_rows: int, seconds: float) -> int:
        """A network is sized for the rows that there is time for."""
        had = parent.n_rows(self._n_rows)
        most = self._cost(parent, had) * seconds / parent.curve[-1].busy_seconds
        while n_rows > had and self._cost(parent, n_rows) > most:
            n_rows = max(had, round(_SHRINKING * n_rows))
        return n_rows
