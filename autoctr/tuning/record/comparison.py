"""How sure it is that the winner beats the baseline, and that it learned anything at all."""

from typing import Literal, Self

import numpy as np

from autoctr.config import Config
from autoctr.data.arrays import Array, Rows
from autoctr.data.ranking import auc, auc_influences
from autoctr.training.metrics import Metric, row_losses

_ERRORS_95 = 1.96
_ERRORS_TO_LEARN = {"test": 2.5, "validation": 4.0}
"""Validation rows chose the winner from many, so there it beats chance by more through luck alone."""
_VERDICTS = {
    "better": "The winner beats the tuned baseline.",
    "tie": "The winner ties with the tuned baseline: these rows cannot tell them apart.",
    "worse": "The winner is worse than the tuned baseline.",
    "nothing learned": "Nothing was learned: the winner ranks these rows no better than chance.",
}


class Interval(Config):
    """A gain over the baseline on the same rows, with its 95% interval."""

    gain: float
    low: float
    high: float

    @classmethod
    def of(cls, gain: float, pulls: Array, rows: Rows) -> Self:
        margin = _ERRORS_95 * _standard_error(pulls, rows)
        return cls(gain=gain, low=gain - margin, high=gain + margin)

    def __str__(self) -> str:
        return f"{self.gain:+.4f} ({self.low:+.4f} to {self.high:+.4f})"


class Comparison(Config):
    verdict: Literal["better", "tie", "worse", "nothing learned"]
    """By the search's metric."""
    rows: Literal["test", "validation"]
    auc: Interval
    logloss: Interval
    """The log loss saved."""

    @classmethod
    def of(
        cls, rows: Rows, split: Literal["test", "validation"], winner: Array, baseline: Array, metric: Metric
    ) -> Self:
        labels, weights = rows.labels, np.ones(len(rows)) if rows.weights is None else rows.weights
        area, pulls = auc(labels, winner, weights), auc_influences(labels, winner, weights)
        by_auc = Interval.of(
            area - auc(labels, baseline, weights), pulls - auc_influences(labels, baseline, weights), rows
        )
        savings = row_losses(labels, baseline) - row_losses(labels, winner)
        saved = float(np.average(savings, weights=weights))
        by_loss = Interval.of(saved, (savings - saved) * weights / weights.sum(), rows)
        deciding = by_loss if metric == "logloss" else by_auc
        verdict = "better" if deciding.low > 0 else "worse" if deciding.high < 0 else "tie"
        if area - 0.5 <= _ERRORS_TO_LEARN[split] * _standard_error(pulls, rows):
            verdict = "nothing learned"
        return cls(verdict=verdict, rows=split, auc=by_auc, logloss=by_loss)

    @property
    def sentence(self) -> str:
        return _VERDICTS[self.verdict]


def _standard_error(pulls: Array, rows: Rows) -> float:
    """One user's rows are not independent, so with a group the larger of the two errors holds."""
    by_group = (
        pulls if rows.groups is None else np.bincount(np.unique(rows.groups, return_inverse=True)[1], pulls)
    )
    return float(max(np.linalg.norm(pulls), np.linalg.norm(by_group)))
