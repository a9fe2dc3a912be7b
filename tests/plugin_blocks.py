"""A block as a user would write it."""

from typing import ClassVar

import torch

import autoctr


class Extremes(autoctr.Block, kind="extremes"):
    class Settings(autoctr.Block.Settings):
        sharpness: float = 1.0

    SPACE: ClassVar = {"sharpness": {"low": 0.5, "high": 8, "log": True}}

    def __init__(self, settings, shape):
        super().__init__(settings, shape)
        self.sharpness, self.width = settings.sharpness, shape.embedding_size

    def forward(self, features):
        return torch.logsumexp(self.sharpness * features.vectors, dim=1)
