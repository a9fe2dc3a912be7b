"""Transformer-XL (Dai et al., 2019): relative positions, and a memory of the segments before."""

import torch
from torch import Tensor, nn

from autoctr.models.layers import Dropout

MASKED = -1e4
_BRANCH_GAIN = 0.1
"""The branches work on normalised numbers, which are far larger than embeddings."""


class TransformerXl(nn.Module):
    """Attention looks only backwards, so the padding at the end of a history needs no mask."""

    def __init__(
        self,
        size: int,
        n_heads: int,
        depth: int,
        segment: int,
        memory: int,
        gain: float = _BRANCH_GAIN,
        dropout: float = 0,
    ) -> None:
        super().__init__()
        self._segment = segment
        self._memory = memory
        self.layers = nn.ModuleList(_Layer(size, n_heads, gain, dropout) for _ in range(depth))

    def forward(self, events: Tensor) -> Tensor:
        """Map events, as [rows, places, size] with the oldest first, to states of the same shape."""
        for layer in self.layers:
            outputs = []
            for start in range(0, events.shape[1], self._segment):
                memory = events[:, max(0, start - self._memory) : start].detach()
                outputs.append(layer(events[:, start : start + self._segment], memory))
            events = torch.cat(outputs, dim=1)
        return events


class _Layer(nn.Module):
    def __init__(self, size: int, n_heads: int, gain: float, dropout: float) -> None:
        super().__init__()
        self._gain = gain
        self.dropout = Dropout(dropout)
        self._heads = (n_heads, size // n_heads)
        self.norm_before = nn.LayerNorm(size, eps=1e-2)
        self.norm_between = nn.LayerNorm(size, eps=1e-2)
        self.queries = nn.Linear(size, size, bias=False)
        self.keys = nn.Linear(size, size, bias=False)
        self.values = nn.Linear(size, size, bias=False)
        self.distances = nn.Linear(size, size, bias=False)
        self.output = nn.Linear(size, size, bias=False)
        self.content_bias = nn.Parameter(torch.zeros(self._heads))
        self.distance_bias = nn.Parameter(torch.zeros(self._heads))
        self.feed_forward = nn.Sequential(nn.Linear(size, size), nn.ReLU(), nn.Linear(size, size, bias=False))

    def forward(self, segment: Tensor, memory: Tensor) -> Tensor:
        n_past = int(memory.shape[1])
        n_new = int(segment.shape[1])
        context = self.norm_before(torch.cat([memory, segment], dim=1))
        queries = self._by_head(self.queries(context[:, n_past:]))
        keys = self._by_head(self.keys(context))
        values = self._by_head(self.values(context))
        places = torch.arange(n_past + n_new, device=segment.device)
        distances = places[n_past:, None] - places
        codes = self._by_head(self.distances(_sinusoids(distances, self.distances.in_features)))
        scores = torch.einsum("rihd,rjhd->rhij", queries + self.content_bias, keys)
        scores = scores + torch.einsum("rihd,ijhd->rhij", queries + self.distance_bias, codes)
        attention = (scores / self._heads[1] ** 0.5).masked_fill(distances < 0, MASKED).softmax(dim=3)
        attended = torch.einsum("rhij,rjhd->rihd", attention, values).flatten(2)
        segment = segment + self._gain * self.dropout(self.output(attended))
        return segment + self._gain * self.dropout(self.feed_forward(self.norm_between(segment)))

    def _by_head(self, vectors: Tensor) -> Tensor:
        return vectors.reshape(-1, int(vectors.shape[1]), *self._heads)


def _sinusoids(distances: Tensor, size: int) -> Tensor:
    angles = distances.unsqueeze(2) / 10_000 ** (torch.arange(0, size, 2, device=distances.device) / size)
    return torch.cat([angles.sin(), angles.cos()], dim=2)[:, :, :size]
