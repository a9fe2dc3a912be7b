"""The parts of a time. The time itself is read as a number."""

import numpy as np

from autoctr.features.categories import Categorical
from autoctr.features.numbers import bucket_keys
from autoctr.tasks.task import Array

_TEN_MINUTES = 600
_HOUR = 3600
_DAY = 86_400


class Hour(Categorical, kind="hour"):
    reads = ("time",)

    def keys(self, values: Array) -> Array:
        return bucket_keys(np.nan_to_num(values) // _HOUR % 24, values)


class Weekday(Categorical, kind="weekday"):
    reads = ("time",)

    def keys(self, values: Array) -> Array:
        return bucket_keys(np.nan_to_num(values) // _DAY % 7, values)

    def tells_the_date(self, seconds: float) -> bool:
        return seconds <= 14 * _DAY


class TenMinutes(Categorical, kind="span"):
    """A burst may be briefer than any bucket."""

    reads = ("time",)
    is_optional = True

    def keys(self, values: Array) -> Array:
        return bucket_keys(np.abs(np.nan_to_num(values)) // _TEN_MINUTES, values)
