"""The mean of a network's weights over the last part of its run."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_swa_multi_avg_fn

_SNAPSHOTS_PER_RUN = 64


class Average:
    """Keeps the means alone. Torch's `AveragedModel` is a second network, with other checkpoint keys."""

    def __init__(self, network: nn.Module, share: float, n_steps: int) -> None:
        self._weights = [weight.data for weight in network.parameters()] if share else []
        self._first_step = (1 - share) * n_steps
        self._every = max(1, n_steps // _SNAPSHOTS_PER_RUN)
        self._means = [torch.zeros_like(weight) for weight in self._weights]
        self._count = torch.zeros(())

    @property
    def state(self) -> dict[str, Tensor]:
        return {"n_averaged": self._count} | {f"mean.{n}": mean for n, mean in enumerate(self._means)}

    def is_due(self, step: int, position: float) -> bool:
        return bool(self._weights) and position > self._first_step and step % self._every == 0

    def add(self) -> None:
        get_swa_multi_avg_fn()(self._means, self._weights, int(self._count))
        self._count += 1

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """Within the block the network has the mean weights, if there are any yet."""
        pairs = list(zip(self._weights, self._means, strict=True)) if self._count else []
        saved = [weight.clone() for weight, _ in pairs]
        for weight, mean in pairs:
            weight.copy_(mean)
        yield
        for (weight, _), own in zip(pairs, saved, strict=True):
            weight.copy_(own)
