"""The learning-rate range test (Smith, 2017): raise the rate step by step, and see where the loss turns."""

import math

import numpy as np

from autoctr.rows import Dataset
from autoctr.training.loop import Training
from autoctr.training.run import RunOptions
from autoctr.tuning.record.findings import Findings, RangeTest
from autoctr.tuning.space.settings import TrialSettings
from autoctr.tuning.space.space import Space

_N_STEPS = 200
_SMOOTHING = 0.98
_DIVERGED = 4
_MARGIN = 10
_FIRST_JUDGED = 20
"""Until this step the smoothed loss is little more than one batch's luck."""


def find_rate(data: Dataset, task: tuple[Space, RunOptions]) -> RangeTest:
    """Run the test on the first network that the space would try."""
    space, run_options = task
    settings = TrialSettings.from_parameters(space.fitted(data, Findings()).first_networks()[0])
    training = Training(
        settings.network(data, Findings()), settings.recipe, data.train, data.valid, run_options
    )
    rate, curve = range_test(training, space.usual_rate(data) or settings.learning_rate)
    return RangeTest(rate=rate, curve=curve)


def range_test(training: Training, usual_rate: float) -> tuple[float, list[tuple[float, float]]]:
    """A tenth of the rate with the least smoothed loss, and each rate tried with that loss.

    The rate rises from a thousandth of the usual one to 1, for the table as for the dense weights.
    The run is spent afterwards.
    """
    rates = np.geomspace(usual_rate / 1000, 1, _N_STEPS)
    curve: list[tuple[float, float]] = []
    mean = 0.0
    for step, loss in enumerate(training.losses_at(rates), start=1):
        mean = _SMOOTHING * mean + (1 - _SMOOTHING) * loss
        smoothed = mean / (1 - _SMOOTHING**step)
        if not math.isfinite(smoothed) or (
            curve and smoothed > _DIVERGED * min(abs(seen) for _, seen in curve)
        ):
            break
        curve.append((float(rates[step - 1]), smoothed))
    best = min(curve[_FIRST_JUDGED:], key=lambda point: point[1], default=(usual_rate * _MARGIN, 0))
    return best[0] / _MARGIN, curve
