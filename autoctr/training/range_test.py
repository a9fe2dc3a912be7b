"""The learning-rate range test (Smith, 2017): raise the rate step by step, and see where the loss turns."""

import math

import numpy as np

from autoctr.training.loop import Training

_N_STEPS = 200
_SMOOTHING = 0.98
_DIVERGED = 4
_MARGIN = 10
_FIRST_JUDGED = 20
"""Until this step the smoothed loss is little more than one batch's luck."""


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
