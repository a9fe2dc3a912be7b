"""What a training run says about itself at each validation."""

from autoctr.config import Config
from autoctr.training.metrics import Scores

N_VALIDATIONS = 8
"""Runs validate at the same shares of their schedules, so that runs of any length can be compared."""


class Progress(Config):
    validation: int
    """Validations count from 1 to `N_VALIDATIONS`."""
    rows_seen: int
    seconds: float
    """Time spent training so far, without validation."""
    validation_seconds: float = 0
    train_logloss: float
    """The mean training loss since the validation before."""
    scores: Scores

    @property
    def busy_seconds(self) -> float:
        return self.seconds + self.validation_seconds
