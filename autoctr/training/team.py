"""The workers that train one network together. One process is a team of one, whose exchanges cost nothing."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


class Team:
    rank = 0
    size = 1

    def share(self, n_rows: int) -> slice:
        """Return this worker's part of a run of rows."""
        return even_part(n_rows, self.rank, self.size)

    def sum(self, tensor: Tensor) -> Tensor:
        """Return the sum over workers. Gradients flow through it."""
        return tensor

    def gather(self, tensor: Tensor) -> Tensor:
        """Return all workers' tensors end to end, in order of rank. Their lengths may differ."""
        return tensor

    def exchange(self, tensor: Tensor, n_sent: list[int], n_received: list[int]) -> Tensor:
        """Send each worker its run of rows, and return those that each has sent to this one."""
        return tensor

    def wait_for_all(self) -> None:
        self.sum(torch.zeros(1))

    def broadcast_from_first(self, value: Any) -> Any:
        """Return the first worker's value, for matters such as the time on which workers may differ."""
        return value


class DistributedTeam(Team):
    """A team of the members of torch's default process group, on gloo or NCCL."""

    def __init__(self) -> None:
        self.rank = dist.get_rank()
        self.size = dist.get_world_size()
        self._device = torch.device("cuda" if dist.get_backend() == "nccl" else "cpu")

    def sum(self, tensor: Tensor) -> Tensor:
        return _Sum.apply(tensor.to(self._device)).to(tensor.device)

    def gather(self, tensor: Tensor) -> Tensor:
        # NCCL has no sparse or ragged exchange, so all pad to the longest.
        lengths = torch.zeros(self.size, dtype=torch.long)
        lengths[self.rank] = len(tensor)
        lengths = self.sum(lengths)
        padded = tensor.new_zeros(int(lengths.max()), *tensor.shape[1:], device=self._device)
        padded[: len(tensor)] = tensor
        parts = [torch.empty_like(padded) for _ in range(self.size)]
        dist.all_gather(parts, padded)
        unpadded = [part[:length] for part, length in zip(parts, lengths.tolist(), strict=True)]
        return torch.cat(unpadded).to(tensor.device)

    def exchange(self, tensor: Tensor, n_sent: list[int], n_received: list[int]) -> Tensor:
        received = tensor.new_empty(sum(n_received), *tensor.shape[1:], device=self._device)
        dist.all_to_all_single(received, tensor.to(self._device).contiguous(), n_received, n_sent)
        return received.to(tensor.device)

    def broadcast_from_first(self, value: Any) -> Any:
        values = [value]
        dist.broadcast_object_list(values, src=0)
        return values[0]


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: Tensor) -> Tensor:
        total = tensor.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return _Sum.apply(gradient)


def even_part(n_rows: int, index: int, n_parts: int) -> slice:
    return slice(n_rows * index // n_parts, n_rows * (index + 1) // n_parts)
