"""What every trial of a search is sent, beside its plan."""

from dataclasses import dataclass
from typing import Any

from autoctr.storage import Store
from autoctr.training.run import RunOptions
from autoctr.tuning.record.manifest import Trainer


@dataclass(frozen=True)
class Job:
    data: Any
    """A reference to the `Dataset`. Each node fetches it once, and its trials map it with no copy."""
    trials: Store
    scratch: Store
    """A local folder for the files that Tune and Train insist on. Nothing reads them back."""
    trainer: Trainer
    run_options: RunOptions
    trial_bytes: float = 0
    """About how much memory one worker needs."""
