"""Batch normalisation that short runs and several workers can rely on."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional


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
