"""Dropout, batch normalisation, and the stack of dense layers that several blocks hold."""

from collections.abc import Callable
from typing import Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from autoctr.config import Config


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
