"""Blocks that mix the fields' vectors, layer after layer."""

from typing import ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from autoctr.config import Config
from autoctr.models.batch import Features, Shape
from autoctr.models.block import Block


class Convolutions(Block, kind="convolution"):
    """CCPM: convolutions along the fields, whose channels are the embedding's numbers."""

    class Settings(Config):
        channels: PositiveInt = 8
        depth: PositiveInt = 1
        span: PositiveInt = 7

    SPACE: ClassVar = {"channels": [4, 8, 16]}

    def __init__(self, settings: Settings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.layers = nn.Sequential()
        for n_in in [shape.embedding_size] + [settings.channels] * (settings.depth - 1):
            convolution = nn.Conv1d(
                n_in, settings.channels, settings.span, padding=settings.span // 2, bias=False
            )
            self.layers.extend([convolution, nn.ReLU()])
        # The padding of an even span adds one place in each layer.
        n_added = settings.depth if settings.span % 2 == 0 else 0
        self.width = settings.channels * (shape.n_fields + n_added)

    def forward(self, features: Features) -> Tensor:
        return self.layers(features.vectors.transpose(1, 2)).flatten(1)


class CompressedInteractions(Block, kind="cin"):
    """xDeepFM's CIN: each map is a weighted sum of the last layer's maps times the embeddings."""

    class Settings(Config):
        maps: PositiveInt = 8
        depth: PositiveInt = 2

    SPACE: ClassVar = {"maps": [4, 8], "depth": [1, 2]}

    def __init__(self, settings: Settings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.n_maps = settings.maps
        sizes = [shape.n_fields] + [settings.maps] * (settings.depth - 1)
        self.layers = nn.ModuleList(nn.Linear(shape.n_fields, settings.maps * n, bias=False) for n in sizes)
        self.width = settings.maps * settings.depth

    def forward(self, features: Features) -> Tensor:
        fields = features.vectors.transpose(1, 2).contiguous()
        maps = fields
        sums = []
        for layer in self.layers:
            # Summing over the fields first spares the outer product of maps and fields.
            mixed = layer(fields).reshape(-1, fields.shape[1], self.n_maps, maps.shape[2])
            maps = (mixed * maps.unsqueeze(2)).sum(dim=3)
            sums.append(maps.sum(dim=1))
        return torch.cat(sums, dim=1)


class SelfAttention(Block, kind="attention"):
    """AutoInt: the fields attend to each other."""

    class Settings(Config):
        heads: PositiveInt = 2
        head_size: PositiveInt = 8
        depth: PositiveInt = 1

    SPACE: ClassVar = {"heads": [1, 2], "depth": [1, 2]}

    def __init__(self, settings: Settings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.head_shape = (4, settings.heads, settings.head_size)
        size = settings.heads * settings.head_size
        sizes = [shape.embedding_size] + [size] * (settings.depth - 1)
        self.layers = nn.ModuleList(nn.Linear(n_in, 4 * size, bias=False) for n_in in sizes)
        self.n_fields = shape.n_fields
        self.width = shape.n_fields * size

    def forward(self, features: Features) -> Tensor:
        vectors = features.vectors
        for layer in self.layers:
            parts = layer(vectors).reshape(-1, self.n_fields, *self.head_shape).permute(2, 0, 3, 1, 4)
            queries, keys, values, residual = parts.unbind()
            attended = (queries @ keys.transpose(2, 3)).softmax(dim=3) @ values
            vectors = (attended + residual).relu().transpose(1, 2).flatten(2)
        return vectors.flatten(1)
