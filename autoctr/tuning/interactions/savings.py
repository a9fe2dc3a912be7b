"""Turns the loss that each held-out row saves into a mean with its standard error."""

import numpy as np

from autoctr.tasks.task import Array
from autoctr.tuning.record.findings import Saving


def mean_saving(savings: Array, weights: Array | None, units: Array | None) -> Saving:
    """Return the mean saving. The rows of one unit, such as a request, are one observation for its error."""
    saving = Saving.of_rows(savings, weights)
    if units is None:
        return saving
    deviations = (savings if weights is None else savings * weights) - saving.loss_saved
    return saving.replace(standard_error=np.linalg.norm(np.bincount(units, deviations)) / len(savings))
