"""The contract of a block, what it is given, and the layers that blocks are built from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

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


class Dropout(nn.Module):
    """Dropout that draws one random byte a unit. Torch's takes a sixth of a small network's time on a CPU."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self._n_dropped = min(255, round(256 * share))

    def forward(self, inputs: Tensor) -> Tensor:
        if not (self.training and self._n_dropped):
            return inputs
        words = torch.empty((inputs.numel() + 7) // 8, dtype=torch.long, device=inputs.device)
        draws = words.random_(-(2**63), None).view(torch.uint8)[: inputs.numel()].view_as(inputs)
        is_kept = draws.clamp_(self._n_dropped - 1, self._n_dropped) - (self._n_dropped - 1)
        return inputs * is_kept.to(inputs.dtype).mul_(256 / (256 - self._n_dropped))


class BatchNorm(nn.Module):
    """Normalises with no running average, which lags far behind in a short run: see `Network.calibrate`."""

    mean: Tensor
    variance: Tensor

    def __init__(self, width: int, *, affine: bool, epsilon: float = 1e-5) -> None:
        super().__init__()
        self.epsilon = epsilon
        self.scale = nn.Parameter(torch.ones(width)) if affine else None
        self.shift = nn.Parameter(torch.zeros(width)) if affine else None
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("variance", torch.ones(width))
        self.is_calibrating = False
        self.sum_over_workers: Callable[[Tensor], Tensor] | None = None

    def forward(self, inputs: Tensor) -> Tensor:
        if self.is_calibrating and len(inputs):
            self.variance, self.mean = torch.var_mean(inputs.float(), dim=0, correction=0)
        if torch.jit.is_tracing():  # ONNX's own operator needs a width that tracing does not always know.
            return self._scaled(inputs - self.mean, self.variance)
        # A batch of histories may hold a single event, or none.
        if not self.training or (self.sum_over_workers is None and len(inputs) < 2):
            return functional.batch_norm(
                inputs, self.mean, self.variance, self.scale, self.shift, eps=self.epsilon
            )
        if self.sum_over_workers is None:
            return functional.batch_norm(inputs, None, None, self.scale, self.shift, True, eps=self.epsilon)
        inputs = inputs.float()
        totals = self.sum_over_workers(functional.pad(inputs, (0, 1), value=1.0).sum(dim=0))
        n_rows = totals[-1].clamp(min=1)
        centred = inputs - totals[:-1] / n_rows
        variance = self.sum_over_workers(centred.square().sum(dim=0)) / n_rows
        return self._scaled(centred, variance)

    def _scaled(self, centred: Tensor, variance: Tensor) -> Tensor:
        outputs = centred * (variance + self.epsilon).rsqrt()
        return outputs if self.scale is None or self.shift is None else outputs * self.scale + self.shift


class LayerSettings(Config):
    """A stack of dense layers."""

    width: PositiveInt = 128
    depth: PositiveInt = 2
    taper: bool = True
    """Whether each layer is half as wide as the one before."""
    dropout: float = Field(0.0, ge=0, lt=1)
    norm: Literal["none", "batch", "layer"] = "none"

    @property
    def widths(self) -> list[int]:
        return [max(1, self.width // 2**layer) if self.taper else self.width for layer in range(self.depth)]

    def build(self, width: int) -> nn.Sequential:
        layers = nn.Sequential()
        for next_width in self.widths:
            layers.append(nn.Linear(width, next_width, bias=self.norm == "none"))
            if self.norm != "none":
                layers.append(
                    BatchNorm(next_width, affine=True) if self.norm == "batch" else nn.LayerNorm(next_width)
                )
            layers.extend([nn.ReLU(inplace=True), Dropout(self.dropout)])
            width = next_width
        return layers
