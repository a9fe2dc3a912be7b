"""How a call's time limit is divided."""

import time
from dataclasses import dataclass
from typing import Self

from autoctr.dataset.facts import DataFacts

_FINISHING_SECONDS = 20
_SCORING_ROWS_PER_SECOND = 30_000
"""For a whole ensemble; on the slow side, since it sets the time kept for finishing."""
_RELEARNING_SHARE = 0.1
"""This share of the time is kept for learning from the validation rows."""
_BASELINE_SHARE = 0.15
_INTERACTIONS_SHARE = 0.3
"""Each stage may take this share of the time that is left when it starts."""
_NEGLIGIBLE_SECONDS = 10
"""Ray alone takes about this long to start."""


@dataclass(frozen=True)
class Timing:
    seconds_allowed: float
    """The time for the stages before finishing. A hurried stage runs again when there is much more of it."""
    trials_end_at: float
    training_ends_at: float
    """Finishing trains until then."""

    @classmethod
    def until(cls, deadline: float, facts: DataFacts) -> Self:
        reserve = _FINISHING_SECONDS + facts.n_test / _SCORING_ROWS_PER_SECOND
        now = time.time()
        seconds = deadline - reserve - now
        return cls(
            seconds_allowed=max(_NEGLIGIBLE_SECONDS, seconds),
            trials_end_at=now + (1 - _RELEARNING_SHARE) * seconds,
            training_ends_at=deadline - reserve / 2,
        )

    def baseline_deadline(self) -> float:
        return self._after(_BASELINE_SHARE)

    def interactions_deadline(self) -> float:
        return self._after(_INTERACTIONS_SHARE)

    def _after(self, share: float) -> float:
        now = time.time()
        return now + share * (self.trials_end_at - now)
