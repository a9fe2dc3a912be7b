"""The contract of a block, and what it is given."""

from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn

from autoctr.config import Config
from autoctr.errors import InputError, suggest

BLOCKS: dict[str, type["Block"]] = {}


@dataclass(frozen=True)
class Features:
    """What a block may read from a batch: `vectors`, `flat`, `linear`, `products` and `own`."""

    vectors: Tensor
    """[rows, fields, embedding size]"""
    flat: Tensor
    """[rows, width]: the vectors end to end, then the signals. In a stack, what the stage below gives."""
    linear: Tensor
    """[rows]: the sum of one weight for each value and signal."""
    products: Tensor
    """[rows, tuples]: the normalised products of the chosen pairs and triples."""
    own: Tensor
    """[rows, fields, the block's `table_width`]"""


@dataclass(frozen=True)
class Shape:
    """The sizes of `Features`, from which a block sizes its weights."""

    n_fields: int
    embedding_size: int
    width: int
    n_products: int
    n_outputs: int = 1
    """With several outputs, the sum of a block's terms is shared among them, each at a scale of its own."""


class Block(nn.Module):
    """Maps a batch's features to `[rows, self.width]`.

    A subclass names its kind, as in `class Mine(Block, kind="mine")`, and is built as
    `Mine(settings, shape)`. A row's output may depend on other rows only while it trains.
    """

    class Settings(Config):
        """A space sets these as `kind.name`."""

    SPACE: ClassVar[dict[str, Any]] = {}
    """How settings are searched in a space with `block_spaces: true`, written as its entries are."""
    reads: ClassVar[frozenset[str]] = frozenset({"vectors"})
    """The attributes of `Features` that it uses. Only a reader of `flat` can be stacked on another block."""
    adds_up: bool = False
    """Whether its outputs are terms of a logit. If not, a linear layer makes them so."""
    width = 1
    table_width = 0
    """The numbers that it keeps for each value beside the embedding. It gets them as `Features.own`."""

    def __init__(self, settings: Any, shape: Shape) -> None:
        super().__init__()

    def __init_subclass__(cls, kind: str | None = None) -> None:
        if kind is not None:
            if not (kind.isidentifier() and kind.islower()):
                raise InputError(f"a block's kind is a lower-case word, not {kind!r}")
            if BLOCKS.get(kind, cls).__module__ != cls.__module__:
                raise InputError(f"the block {kind!r} is already defined in {BLOCKS[kind].__module__}")
            BLOCKS[kind] = cls

    def forward(self, features: Features) -> Tensor:
        raise NotImplementedError


def block_class(kind: str) -> type[Block]:
    if kind not in BLOCKS:
        raise InputError(f"unknown block {kind!r}; {suggest(kind, BLOCKS)}")
    return BLOCKS[kind]
