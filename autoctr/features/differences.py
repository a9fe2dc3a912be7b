"""The time between two of a row's times, such as an item's age or a campaign's length."""

from autoctr.features.built import Built
from autoctr.tasks.task import Array


class TimeDifference(Built, kind="time_difference"):
    is_trait = True

    def apply(self, start: Array, end: Array) -> Array:
        return end - start
