"""Encoders that turn a history's events and a candidate into one vector of interest."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from autoctr.models.embedding import Places
from autoctr.models.normalisation import BatchNorm
from autoctr.models.spec import HistorySpec
from autoctr.models.transformer import MASKED, TransformerXl

Encoded = tuple[Tensor, Tensor | float]
"""An encoder returns the interest, [rows, size], and an auxiliary loss. An empty history gives zeros."""


class Pooling(nn.Module):
    def __init__(self, spec: HistorySpec, size: int) -> None:
        super().__init__()
        self._is_mean = spec.encoder == "mean"

    def forward(self, events: Tensor, places: Places, candidates: Tensor) -> Encoded:
        return (places.mean if self._is_mean else places.sum)(events), 0.0


class RecentPooling(nn.Module):
    """A sum in which an event's weight is learned from its age, damped where the history is long."""

    def __init__(self, spec: HistorySpec, size: int) -> None:
        super().__init__()
        self.weights = nn.Parameter((1 + torch.arange(spec.length)).pow(-0.5).unsqueeze(1).repeat(1, size))

    def forward(self, events: Tensor, places: Places, candidates: Tensor) -> Encoded:
        lengths = places.mask.sum(dim=1, keepdim=True)
        ages = places.packed(lengths - places.mask.long().cumsum(dim=1))
        total = places.sum(events * self.weights.index_select(0, ages))
        return total / lengths.clamp(min=1).float().pow(0.25), 0.0


class Dice(nn.Module):
    """A PReLU whose switch is smooth, and sits at each unit's mean."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = BatchNorm(width, affine=False, epsilon=1e-8)
        self.slopes = nn.Parameter(torch.zeros(width))

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs * (self.slopes + (1 - self.slopes) * self.norm(inputs).sigmoid())


class Din(nn.Module):
    """Each event is weighted by a small net that compares it with the candidate."""

    def __init__(self, spec: HistorySpec, size: int) -> None:
        super().__init__()
        self._softmax = spec.softmax
        last = nn.Linear(16, 1)
        nn.init.zeros_(last.weight)  # It starts as plain pooling.
        nn.init.constant_(last.bias, 0.5)
        self.weigh = nn.Sequential(nn.Linear(4 * size, 32), Dice(32), nn.Linear(32, 16), Dice(16), last)

    def forward(self, events: Tensor, places: Places, candidates: Tensor) -> Encoded:
        queries = candidates.index_select(0, places.rows)
        weights = self.weigh(torch.cat([queries, events, queries - events, queries * events], dim=1))
        if self._softmax:
            weights = places.packed(_softmax(places.padded(weights), places))
        return places.sum(weights * events), 0.0


class Dien(nn.Module):
    """A GRU reads the events. A second one, whose updates attention scales (AUGRU), reads its states."""

    def __init__(self, spec: HistorySpec, size: int) -> None:
        super().__init__()
        self._auxiliary = spec.auxiliary
        self.extractor = nn.GRU(size, size, batch_first=True)
        self.query = nn.Linear(size, size, bias=False)
        self.from_input = nn.Linear(size, 3 * size)
        self.from_state = nn.Linear(size, 3 * size)
        # Embeddings are small. Left to chance, the biases would drown them, and the products shrink them.
        with torch.no_grad():
            for name, bias in self.named_parameters():
                if "bias" in name:
                    bias.zero_()
            for matrix in (self.extractor.get_parameter("weight_ih_l0"), self.from_input.weight):
                matrix[2 * size :] = 2 * torch.eye(size)

    def forward(self, events: Tensor, places: Places, candidates: Tensor) -> Encoded:
        padded = places.padded(events)
        states, _ = self.extractor(padded)
        attention = _softmax(states @ self.query(candidates).unsqueeze(2), places)
        loss = (
            self._auxiliary * next_event_loss(states, padded, places.mask)
            if self.training and self._auxiliary
            else 0.0
        )
        return self.evolve(states, attention), loss

    def evolve(self, states: Tensor, attention: Tensor) -> Tensor:
        interest = torch.zeros_like(states[:, 0])
        size = self.query.in_features
        for inputs, share in zip(self.from_input(states).unbind(1), attention.unbind(1), strict=True):
            input_gates, input_term = inputs.split([2 * size, size], 1)
            state_gates, state_term = self.from_state(interest).split([2 * size, size], 1)
            reset, update = (input_gates + state_gates).sigmoid().split(size, dim=1)
            interest = interest + share * update * ((input_term + reset * state_term).tanh() - interest)
        return interest


def next_event_loss(states: Tensor, events: Tensor, mask: Tensor) -> Tensor:
    """Return DIEN's auxiliary loss: each state must tell its next event from one of another row."""
    has_next = mask[:, 1:]
    states = states[:, :-1][has_next]
    following = events[:, 1:][has_next]
    others = following.roll(len(following) // 2, dims=0)
    margins = torch.stack([(states * following).sum(dim=1), -(states * others).sum(dim=1)])
    return -functional.logsigmoid(margins).sum() / max(1, len(states))


class Transformer(nn.Module):
    """The interest is Transformer-XL's last state, plus all its states as the candidate weighs them."""

    def __init__(self, spec: HistorySpec, size: int) -> None:
        super().__init__()
        self.layers = TransformerXl(size, math.gcd(spec.heads, size), spec.depth, spec.segment, spec.memory)
        self.query = nn.Linear(size, size, bias=False)

    def forward(self, events: Tensor, places: Places, candidates: Tensor) -> Encoded:
        states = self.layers(places.padded(events))
        mask = places.mask
        is_last = mask & (mask.long().cumsum(dim=1) == mask.sum(dim=1, keepdim=True))
        weights = (
            _softmax(states @ self.query(candidates).unsqueeze(2), places) + is_last.unsqueeze(2).float()
        )
        return (weights * states).sum(dim=1), 0.0


def _softmax(scores: Tensor, places: Places) -> Tensor:
    """Take the softmax of [rows, places, 1] over events. Padding gets zero, even in an empty history."""
    mask = places.mask.unsqueeze(2)
    return scores.masked_fill(~mask, MASKED).softmax(dim=1) * mask


ENCODERS = {
    "sum": Pooling,
    "mean": Pooling,
    "recent": RecentPooling,
    "din": Din,
    "dien": Dien,
    "transformer": Transformer,
}
