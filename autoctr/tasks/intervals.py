"""95% intervals for shares and amounts, which stay within their range and keep a width at its ends."""

import math
import statistics
from collections.abc import Sequence

from autoctr.tasks.task import ERRORS_95

_TINY = 1e-12


def wilson_intervals(
    estimates: Sequence[tuple[float, float]], n_rows: float, is_share: bool
) -> list[tuple[float, float]]:
    """Wilson's interval for each mean and its standard error. Each mean is of about `n_rows` rows.

    It holds every true mean that is within 1.96 of its own errors of the one observed. A share's variance
    goes with p(1 - p), and an amount's with its mean. The scale is taken from the error, so that weights
    and requests count. Rows that are all alike have no error, and take the scale of the other means.
    """
    bend = float(is_share)
    scales = [_scale(mean * (1 - bend * mean), error) for mean, error in estimates]
    usual = statistics.median([scale for scale in scales if scale] or [1 / n_rows])
    intervals = []
    for (mean, _), scale in zip(estimates, scales, strict=True):
        reach = ERRORS_95**2 * (scale or usual)
        margin = math.sqrt(reach**2 / 4 + reach * max(0, mean * (1 - bend * mean)))
        high = (mean + reach / 2 + margin) / (1 + bend * reach)
        # The ends multiply to this, which is exactly 0 for a mean of 0.
        low = mean**2 / (1 + bend * reach) / high
        intervals.append((low, min(high, 1) if is_share else high))
    return intervals


def _scale(variance: float, error: float) -> float | None:
    """For a share, one over the effective number of rows."""
    return error**2 / variance if min(variance, error) > _TINY else None
