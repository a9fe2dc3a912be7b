"""The stack of dense layers that several blocks hold."""

from typing import Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from autoctr.config import Config
from autoctr.models.normalisation import BatchNorm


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


class LayerSettings(Config):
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
