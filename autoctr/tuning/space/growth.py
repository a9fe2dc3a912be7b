"""How a parameter follows the number of rows."""

from collections.abc import Mapping

from pydantic import PositiveFloat

from autoctr.config import Config, Value

_LANES = 16


class Growth(Config):
    power: float
    """The parameter is multiplied by the ratio of the rows, to this power."""
    limit: PositiveFloat
    """It goes no further than this."""

    def applied(self, value: float, ratio: float) -> float:
        """A whole number stays whole, and a width stays a multiple of 16."""
        low, high = (value, max(value, self.limit)) if self.power > 0 else (min(value, self.limit), value)
        exact = value * ratio**self.power
        if isinstance(value, int):
            step = 1 if value % _LANES else _LANES
            return int(min(max(step * round(exact / step), low), high))
        return min(max(exact, low), high)


def grown(parameters: Mapping[str, Value], growth: Mapping[str, Growth], ratio: float) -> dict[str, Value]:
    """The parameters for `ratio` times the rows that they suit."""
    return {
        name: growth[name].applied(value, ratio) if name in growth and not isinstance(value, str) else value
        for name, value in parameters.items()
    }
