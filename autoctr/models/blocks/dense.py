"""Blocks that read one flat vector, and so can be stacked on any other."""

from typing import ClassVar

import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from autoctr.config import Config
from autoctr.models.batch import Features, Shape
from autoctr.models.block import Block
from autoctr.models.layers import LayerSettings

_DROPOUT = {"low": 0, "high": 0.5}


class DenseBlock(Block):
    reads = frozenset({"flat"})


class Mlp(DenseBlock, kind="mlp"):
    Settings = LayerSettings  # type: ignore[assignment]
    SPACE: ClassVar = {
        "width": [64, 128, 256],
        "depth": {"low": 1, "high": 3},
        "dropout": _DROPOUT,
        "norm": ["none", "batch", "layer"],
    }

    def __init__(self, settings: LayerSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.layers = settings.build(shape.width)
        self.width = settings.widths[-1]

    def forward(self, features: Features) -> Tensor:
        return self.layers(features.flat)


class CrossNetwork(DenseBlock, kind="cross"):
    """DCNv2's cross layers: `x <- x0 * (W x + b) + x`."""

    class Settings(Config):
        depth: PositiveInt = 2
        rank: NonNegativeInt = 32
        """The rank of `W`; 0 is full rank."""

    SPACE: ClassVar = {"depth": {"low": 1, "high": 3}}

    def __init__(self, settings: Settings, shape: Shape) -> None:
        super().__init__(settings, shape)
        width = shape.width
        rank = settings.rank
        self.layers = nn.ModuleList(
            nn.Sequential(nn.Linear(width, rank, bias=False), nn.Linear(rank, width))
            if 0 < rank < width // 2
            else nn.Linear(width, width)
            for _ in range(settings.depth)
        )
        self.width = width

    def forward(self, features: Features) -> Tensor:
        crossed = features.flat
        for layer in self.layers:
            crossed = torch.addcmul(crossed, features.flat, layer(crossed))
        return crossed


class MaskBlocks(DenseBlock, kind="mask"):
    """MaskNet, chained: each layer's input is multiplied by a mask made from the block's own input."""

    class Settings(Config):
        width: PositiveInt = 64
        depth: PositiveInt = 2
        hidden: PositiveInt = 32
        dropout: float = Field(0.0, ge=0, lt=1)

    SPACE: ClassVar = {"width": [64, 128], "depth": [1, 2], "dropout": _DROPOUT}

    def __init__(self, settings: Settings, shape: Shape) -> None:
        super().__init__(settings, shape)
        widths = [shape.width] + [settings.width] * (settings.depth - 1)
        layer = LayerSettings(width=settings.width, depth=1, norm="layer", dropout=settings.dropout)
        self.layers = nn.ModuleList(layer.build(width) for width in widths)
        self.masks = nn.ModuleList(_mask(shape.width, settings.hidden, width) for width in widths)
        self.width = settings.width

    def forward(self, features: Features) -> Tensor:
        hidden = features.flat
        for mask, layer in zip(self.masks, self.layers, strict=True):
            hidden = layer(mask(features.flat) * hidden)
        return hidden


class TwoStreams(DenseBlock, kind="streams"):
    """FinalMLP: two MLPs on differently gated inputs, fused by a bilinear form in each of several heads."""

    class Settings(LayerSettings):
        heads: PositiveInt = 4

    SPACE: ClassVar = {"width": [64, 128], "dropout": _DROPOUT, "norm": ["none", "batch"]}
    adds_up = True

    def __init__(self, settings: Settings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.gate_logits = nn.Parameter(torch.zeros(2, shape.width))
        self.streams = nn.ModuleList(settings.build(shape.width) for _ in range(2))
        width = settings.widths[-1]
        self.n_heads = max(n for n in range(1, settings.heads + 1) if width % n == 0)
        self.adds_up = shape.n_outputs == 1  # One sum would be too narrow a way to several outputs.
        self.width = 1 if self.adds_up else 3 * width
        self.linear = nn.Linear(2 * width, 1, bias=False) if self.adds_up else None
        self.forms = nn.Parameter(torch.zeros(self.n_heads, width // self.n_heads, width // self.n_heads))

    def forward(self, features: Features) -> Tensor:
        gates = 2 * self.gate_logits.sigmoid()
        first, second = (stream(features.flat * gates[n]) for n, stream in enumerate(self.streams))
        by_head = first.reshape(-1, self.n_heads, self.forms.shape[1]).transpose(0, 1)
        mapped = (by_head @ self.forms).transpose(0, 1).flatten(1)
        if self.linear is None:
            return torch.cat([first, second, mapped * second], dim=1)
        return self.linear(torch.cat([first, second], dim=1)) + (mapped * second).sum(dim=1, keepdim=True)


def _mask(n_in: int, hidden: int, n_out: int) -> nn.Sequential:
    last = nn.Linear(hidden, n_out)
    nn.init.ones_(last.bias)
    return nn.Sequential(nn.Linear(n_in, hidden), nn.ReLU(), last)
