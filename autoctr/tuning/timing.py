"""How a call's time limit is divided."""

import time
from dataclasses import dataclass
from typing import Self

_BASELINE_SHARE = 0.1
_INTERACTIONS_SHARE = 0.25
"""Each stage may take this share of the time that is left when it starts."""
_RELEARNING_SHARE = 0.25
"""At most this share of the time is kept for learning from the validation rows."""
_NEGLIGIBLE_SECONDS = 10
"""Ray alone takes about this long to start."""


@dataclass(frozen=True)
class Timing:
    seconds_allowed: float
    """The time for the stages before finishing. A hurried stage runs again when there is much more of it."""
    trials_end_at: float
    """At the latest. A study ends sooner by what its ensemble needs for learning from the validation rows."""
    training_ends_at: float
    """Finishing trains until then."""

    @classmethod
    def until(cls, deadline: float, closing_seconds: float) -> Self:
        """`closing_seconds` is what finishing takes apart from that."""
        return cls(
            seconds_allowed=max(_NEGLIGIBLE_SECONDS, deadline - closing_seconds - time.time()),
            trials_end_at=deadline - closing_seconds,
            training_ends_at=deadline - closing_seconds / 2,
        )

    @property
    def most_relearning_seconds(self) -> float:
        return _RELEARNING_SHARE * self.seconds_allowed

    def baseline_deadline(self) -> float:
        return self._after(_BASELINE_SHARE)

    def interactions_deadline(self) -> float:
        return self._after(_INTERACTIONS_SHARE)

    def _after(self, share: float) -> float:
        now = time.time()
        return now + share * (self.trials_end_at - now)
