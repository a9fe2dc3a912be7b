"""The layers that blocks are built from. On a CPU, one kernel trains a norm, a ReLU and dropout together."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from autoctr.config import Config
from autoctr.jit import N_LANES, kept_where_positive, kernel, load, store
from autoctr.tasks.task import Array
from autoctr.values.keys import scramble_one

_ONEDNN_ROWS = 256
_HAS_WIDE_ONEDNN = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)
_NO_DRAWS = np.zeros((0, 0), np.uint8)


def runs_on_numba(tensor: Tensor) -> bool:
    """Whether the kernels can be used. An ONNX export must see torch's own operations."""
    return tensor.is_cpu and tensor.dtype in (torch.float32, torch.bfloat16) and not torch.jit.is_tracing()


def array_of(tensor: Tensor, *, copy: bool = False) -> Array:
    """The tensor as a kernel takes it, where autograd is off. Unasked, it is copied only if it has gaps."""
    array = (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()
    return np.array(array, order="C", copy=copy or None)


def tensor_of(array: Array) -> Tensor:
    tensor = torch.from_numpy(array)
    return tensor.view(torch.bfloat16) if array.dtype == np.uint16 else tensor


def dense_type(tensor: Tensor) -> torch.dtype:
    """The type in which dense layers will read this tensor."""
    device = "cuda" if tensor.is_cuda else "cpu"
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else tensor.dtype


def dense(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Scores many rows through oneDNN. Torch's choice for fp32 is MKL, which runs at half speed on AMD."""
    is_scoring = not torch.is_grad_enabled() and runs_on_numba(inputs) and dense_type(inputs) == torch.float32
    if is_scoring and _HAS_WIDE_ONEDNN and len(inputs) >= _ONEDNN_ROWS:
        return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return functional.linear(inputs, weight, bias)


def weighted_sums(inputs: Tensor, weights: Tensor) -> Tensor:
    """Of each row. ONNX Runtime multiplies by a column ten times as fast as by a vector."""
    return (inputs @ weights.unsqueeze(1)).reshape(-1) if torch.jit.is_tracing() else inputs.mv(weights)


class Dense(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        return dense(inputs, self.weight, self.bias)


class Dropout(nn.Module):
    """Dropout that draws one random byte a unit. Torch's takes a sixth of a small network's time on a CPU."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self.n_dropped = min(255, round(256 * share))
        """A unit is dropped if its byte is less than this."""

    def forward(self, inputs: Tensor) -> Tensor:
        if not (self.training and self.n_dropped):
            return inputs
        is_kept = self.draws(inputs).clamp_(self.n_dropped - 1, self.n_dropped) - (self.n_dropped - 1)
        return inputs * is_kept.to(inputs.dtype).mul_(256 / (256 - self.n_dropped))

    def draws(self, inputs: Tensor) -> Tensor:
        if inputs.is_cpu:
            return torch.from_numpy(_random_bytes(inputs.shape))
        words = torch.empty((inputs.numel() + 7) // 8, dtype=torch.long, device=inputs.device)
        return words.random_(-(2**63), None).view(torch.uint8)[: inputs.numel()].view_as(inputs)


def _random_bytes(shape: Sequence[int]) -> Array:
    size = math.prod(shape)
    return _random_words(int(torch.randint(2**62, ())), (size + 7) // 8).view(np.uint8)[:size].reshape(shape)


@kernel(nogil=True)
def _random_words(seed: int, n_words: int) -> Array:
    """SplitMix64 (Steele et al., 2014), whose words do not wait for each other as torch's do."""
    words = np.empty(n_words, np.uint64)
    for place in range(n_words):
        words[place] = scramble_one(np.uint64(seed) + np.uint64(place) * np.uint64(0x9E3779B97F4A7C15))
    return words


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
            self.mean = inputs.float().mean(dim=0)
            self.variance = (inputs - self.mean).square_().mean(dim=0)
        if torch.jit.is_tracing():  # ONNX's own operator needs a width that tracing does not always know.
            return self._scaled(inputs - self.mean, self.variance)
        if self.trains_by_kernel(inputs):
            return CpuActivation.apply(inputs, self.scale, self.shift, self.epsilon, None)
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

    def trains_by_kernel(self, inputs: Tensor) -> bool:
        return self.training and self.sum_over_workers is None and len(inputs) > 1 and runs_on_numba(inputs)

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

    def build(self, width: int) -> "Layers":
        layers = Layers()
        for next_width in self.widths:
            layers.append(Dense(width, next_width, bias=self.norm == "none"))
            if self.norm != "none":
                layers.append(
                    BatchNorm(next_width, affine=True) if self.norm == "batch" else nn.LayerNorm(next_width)
                )
            layers.extend([nn.ReLU(inplace=True), Dropout(self.dropout)])
            width = next_width
        return layers


class Layers(nn.Sequential):
    """Each ReLU is followed by dropout, and may follow a batch norm."""

    def forward(self, inputs: Tensor) -> Tensor:
        if not (self.training and runs_on_numba(inputs)):
            return super().forward(inputs)
        scale = shift = epsilon = None
        for module in self:
            if isinstance(module, Dense):  # The kernel adds its bias.
                inputs, shift = dense(inputs, module.weight), module.bias
            elif isinstance(module, BatchNorm) and module.trains_by_kernel(inputs):
                scale, shift, epsilon = module.scale, module.shift, module.epsilon
            elif isinstance(module, Dropout):
                inputs = CpuActivation.apply(inputs, scale, shift, epsilon, module.n_dropped)
            elif not isinstance(module, nn.ReLU):
                inputs = module(inputs)
        return inputs


class CpuActivation(torch.autograd.Function):
    """Scales and shifts, after a batch norm if there is an `epsilon`. `n_dropped` adds ReLU and dropout."""

    @staticmethod
    def forward(
        context: Any,
        inputs: Tensor,
        scale: Tensor | None,
        shift: Tensor | None,
        epsilon: float | None,
        n_dropped: int | None,
    ) -> Tensor:
        values = array_of(inputs)
        line = np.zeros((4, values.shape[1]), np.float32)
        line[_SPREAD] = 1
        line[_SCALE] = 1 if scale is None else scale.numpy()
        if shift is not None:
            line[_SHIFT] = shift.numpy()
        if epsilon is not None:
            _measure(values, epsilon, line)
        draws = _random_bytes(values.shape) if n_dropped else _NO_DRAWS
        outputs = values if epsilon is None else np.empty_like(values)  # Only a norm reads its inputs again.
        _activate(values, line, n_dropped is not None, draws, n_dropped or 0, outputs)
        signs = outputs[:0] if n_dropped is None else outputs
        context.kept = (values, signs, line, epsilon is not None, n_dropped or 0)
        return tensor_of(outputs)

    @staticmethod
    def backward(context: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
        gradients, sums = _activation_gradients(array_of(incoming), *context.kept)
        of_line = [tensor_of(sums[row]) if context.needs_input_grad[1 + row] else None for row in range(2)]
        return tensor_of(gradients), *of_line, None, None


_SCALE, _SHIFT, _MEAN, _SPREAD = range(4)
"""The rows of a `line`, which maps `x` to `(x - mean) / spread * scale + shift`."""


@kernel(nogil=True)
def _measure(values: Array, epsilon: float, line: Array) -> None:
    """Set the means and spreads. Sums are taken about the first row, so that a large mean costs no digits."""
    n_rows, width = values.shape
    sums = np.zeros((3, width), np.float32)
    for column in range(0, width, N_LANES):
        store(sums, (0, column), load(values, (0, column)))
    for row in range(n_rows):
        for column in range(0, width, N_LANES):
            step = load(values, (row, column)) - load(sums, (0, column))
            store(sums, (1, column), load(sums, (1, column)) + step)
            store(sums, (2, column), load(sums, (2, column)) + step * step)
    for column in range(width):
        step = sums[1, column] / n_rows
        line[_MEAN, column] = sums[0, column] + step
        line[_SPREAD, column] = np.sqrt(abs(sums[2, column] / n_rows - step * step) + epsilon)


@kernel(nogil=True, error_model="numpy")
def _activate(
    values: Array, line: Array, is_rectified: bool, draws: Array, n_dropped: int, outputs: Array
) -> None:
    gain = 256 / (256 - n_dropped)
    terms = np.empty((2, values.shape[1]), np.float32)
    for column in range(values.shape[1]):
        terms[0, column] = gain * line[_SCALE, column] / line[_SPREAD, column]
        terms[1, column] = gain * line[_SHIFT, column] - terms[0, column] * line[_MEAN, column]
    for row in range(len(values)):
        for column in range(0, values.shape[1], N_LANES):
            lanes = load(values, (row, column)) * load(terms, (0, column)) + load(terms, (1, column))
            if is_rectified:
                lanes = kept_where_positive(lanes, lanes)
            if n_dropped:
                lanes = kept_where_positive(lanes, load(draws, (row, column)) - (n_dropped - 1))
            store(outputs, (row, column), lanes)


@kernel(nogil=True, error_model="numpy")
def _activation_gradients(
    incoming: Array,
    values: Array,
    signs: Array,
    line: Array,
    is_normalised: bool,
    n_dropped: int,
) -> tuple[Array, Array]:
    """Those of the values, and those of the scale and the shift. A zero in `signs` passes nothing back."""
    n_rows, width = values.shape
    gain = 256 / (256 - n_dropped)
    gradients = np.empty_like(incoming)
    sums = np.zeros((2, width), np.float32)
    for row in range(n_rows):
        for column in range(0, width, N_LANES):
            lanes = gain * load(incoming, (row, column))
            if len(signs):
                lanes = kept_where_positive(lanes, load(signs, (row, column)))
            store(gradients, (row, column), lanes)
            if is_normalised:
                centred = load(values, (row, column)) - load(line, (_MEAN, column))
                store(sums, (_SCALE, column), load(sums, (_SCALE, column)) + lanes * centred)
            store(sums, (_SHIFT, column), load(sums, (_SHIFT, column)) + lanes)
    if not is_normalised:
        return gradients, sums
    terms = np.empty((3, width), np.float32)
    for column in range(width):
        spread = line[_SPREAD, column]
        sums[_SCALE, column] /= spread
        terms[0, column] = line[_SCALE, column] / spread
        terms[1, column] = sums[_SCALE, column] / spread / n_rows
        terms[2, column] = sums[_SHIFT, column] / n_rows - terms[1, column] * line[_MEAN, column]
    for row in range(n_rows):
        for column in range(0, width, N_LANES):
            shared = load(values, (row, column)) * load(terms, (1, column)) + load(terms, (2, column))
            store(
                gradients, (row, column), (load(gradients, (row, column)) - shared) * load(terms, (0, column))
            )
    return gradients, sums
