"""What belongs to one call of `search` or `resume`, and is not stored with the search."""

import math
from dataclasses import dataclass

from autoctr.api.observer import Observer
from autoctr.tuning.record.manifest import Manifest


@dataclass(frozen=True)
class Invocation:
    observer: Observer
    address: str | None = None
    """The Ray cluster to join."""
    register: str | None = None
    """The name that the winner gets in MLflow's registry."""

    def deadline(self, manifest: Manifest) -> float:
        """The Unix time by which this call should have returned."""
        return self.observer.started_at + (manifest.time_limit or math.inf)
