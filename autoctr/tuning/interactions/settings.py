"""The `interactions` section of a search space."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt

import autoctr.tuning.interactions.policy  # noqa: F401
from autoctr.config import Config, key_of
from autoctr.tuning.interactions.proposers import PROPOSERS


class AutoFisSettings(Config):
    order: Literal[2, 3] = 3
    """2 for pairs, and 3 for pairs and triples."""
    threshold: PositiveFloat = 1.0
    """GRDA's threshold at the last step. Gates start at 0.6; a higher threshold closes more of them."""


class CrossSettings(Config):
    method: Annotated[str, key_of(PROPOSERS)] = "rl"
    """What proposes crosses: `rl`, `greedy` or `random`."""
    evaluator: Literal["lr", "pin"] = "lr"
    """What scores a proposal."""
    max_crosses: PositiveInt = 12
    """The most crosses that are kept."""
    max_fields: int = Field(4, ge=2, le=4)
    """The most fields in one cross."""
    evaluations: PositiveInt | None = None
    """How many candidates are scored; by default it follows from the numbers of rows and fields."""


class InteractionSettings(Config):
    autofis: AutoFisSettings | None = None
    """Finds pairs and triples of fields with AutoFIS."""
    crosses: CrossSettings | None = None
    """Finds crosses of two to four fields."""
