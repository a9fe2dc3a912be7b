"""The contract of a block, and a block as data."""

import sys
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import model_validator
from torch import Tensor, nn

from autoctr.config import Config, Value
from autoctr.errors import InputError, suggest
from autoctr.models.batch import Features, Shape

BLOCKS: dict[str, type["Block"]] = {}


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


def import_plugin(module: str) -> None:
    """Import a module that defines blocks, looking in the working directory too, as `python -m` would."""
    working_directory = str(Path.cwd())
    sys.path.append(working_directory)
    try:
        import_module(module)
    except ImportError as error:
        raise InputError(
            f"cannot import the plug-in {module!r} ({error}); install it, or put its folder in PYTHONPATH"
        ) from None
    finally:
        # The last such entry is ours; an earlier one is the caller's.
        del sys.path[max(place for place, entry in enumerate(sys.path) if entry == working_directory)]


class BlockSpec(Config):
    kind: str
    settings: dict[str, Value] = {}  # noqa: RUF012
    plugin: str | None = None
    """The module that defines it, if that is not autoctr's."""

    @classmethod
    def of(cls, kind: str, **settings: Value) -> Self:
        """Make a spec with every setting written out, so that a stored network depends on no default."""
        block = block_class(kind)
        plugin = None if block.__module__.startswith("autoctr.") else block.__module__
        return cls(kind=kind, settings=block.Settings.model_validate(settings).model_dump(), plugin=plugin)

    @model_validator(mode="after")
    def _settings_are_the_blocks(self) -> Self:
        self.block.Settings.model_validate(self.settings)
        return self

    @property
    def block(self) -> type[Block]:
        if self.plugin and self.kind not in BLOCKS:
            import_plugin(self.plugin)
        return block_class(self.kind)

    def build(self, shape: Shape) -> Block:
        return self.block(self.block.Settings.model_validate(self.settings), shape)
