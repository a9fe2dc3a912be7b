"""The `interactions` section of a search space."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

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
    """Or `greedy`, `random`."""
    evaluator: Literal["lr", "pin"] = "lr"
    """What scores a proposal."""
    max_crosses: PositiveInt = 12
    max_fields: int = Field(4, ge=2, le=4)
    evaluations: PositiveInt | None = None
    """How many candidates are scored; by default, as the data's size allows."""
    tree_pairs: NonNegativeInt = 0
    """The most pairs of fields that boosted trees add to the crosses."""


class InteractionSettings(Config):
    autofis: AutoFisSettings | None = None
    crosses: CrossSettings | None = None
