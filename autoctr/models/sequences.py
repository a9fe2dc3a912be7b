"""Histories and side vectors. An encoder turns a history's events and a candidate into one vector."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from autoctr.models.batch import HIDDEN, Batch
from autoctr.models.embedding import Embedding, Places, add_to_fields
from autoctr.models.layers import BatchNorm, Dropout
from autoctr.models.spec import HistorySpec, NetworkSpec

MASKED = -1e4
_BRANCH_GAIN = 0.1
"""The branches work on normalised numbers, which are far larger than embeddings."""
Encoded = tuple[Tensor, Tensor | float]
"""An encoder returns the interest, [rows, size], and an auxiliary loss. An empty history gives zeros."""
_TOWER_WIDTH = 64
_CONTRAST_ROWS = 1024


class TransformerXl(nn.Module):
    """Transformer-XL (Dai et al., 2019): relative positions, and a memory of the segments before.

    Attention looks only backwards, so the padding at the end of a history needs no mask.
    """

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


class SideTower(nn.Module):
    """DICM: maps a frozen vector to an embedding, once for each distinct id."""

    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        last = nn.Linear(_TOWER_WIDTH, size, bias=False)
        nn.init.normal_(last.weight, std=0.01)
        self.layers = nn.Sequential(nn.Linear(width, _TOWER_WIDTH), nn.PReLU(), last)

    def forward(self, ids: Tensor, store: Tensor) -> Tensor:
        distinct, places = torch.unique(ids.long() % HIDDEN, return_inverse=True)
        vectors = store.index_select(0, distinct.to(store.device)).to(ids.device)
        return self.layers(vectors).index_select(0, places)


class ItemEmbeddings(nn.Module):
    """Embeds the fields that have side vectors or histories. A history shares its field's embeddings."""

    fields: Tensor

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__()
        size = spec.embedding_size
        self._size = size
        self._contrast = spec.history.contrast if spec.history else 0
        self._histories = spec.histories
        self.towers = nn.ModuleDict(
            {str(n): SideTower(spec.fields[n].vector_width, size) for n in spec.with_vectors}
        )
        self.encoders = nn.ModuleDict(
            {
                str(n): ENCODERS[spec.history.encoder](spec.history, size)
                for n in self._histories
                if spec.history
            }
        )
        self._owners = sorted({*self._histories.values(), *spec.with_vectors})
        self.register_buffer("fields", torch.tensor([*spec.with_vectors, *self._histories]), persistent=False)

    def forward(
        self, vectors: Tensor, batch: Batch, embedding: Embedding
    ) -> tuple[Tensor, list[Tensor], Tensor]:
        """Return the new vectors, each history's product with its candidate, and the auxiliary loss."""
        additions = {}
        matches = []
        loss = vectors.new_zeros(())
        for owner in self._owners:
            places = {n: Places.of(batch.tokens[n]) for n, of in self._histories.items() if of == owner}
            ids = [batch.ids[:, owner], *(where.packed(batch.tokens[n]) for n, where in places.items())]
            found = [
                vectors[:, owner],
                *(embedding.rows(events, owner)[:, : self._size] for events in ids[1:]),
            ]
            if str(owner) in self.towers:
                side = self.towers[str(owner)](torch.cat(ids), batch.side_vectors[owner])
                parts = side.split([part.shape[0] for part in ids])
                additions[owner] = parts[0]
                found = [embedded + part for embedded, part in zip(found, parts, strict=True)]
            for (field, where), events in zip(places.items(), found[1:], strict=True):
                additions[field], auxiliary = self.encoders[str(field)](events, where, found[0])
                matches.append(additions[field] * found[0])
                loss = loss + auxiliary
                if self.training and self._contrast:
                    loss = loss + self._contrast * _contrast_loss(additions[field], found[0], batch.labels)
        stacked = torch.stack(
            [additions[field].float() for field in (*map(int, self.towers), *self._histories)], dim=1
        )
        return add_to_fields(vectors, self.fields, stacked), matches, loss


def _contrast_loss(interests: Tensor, candidates: Tensor, labels: Tensor) -> Tensor:
    """A clicked row's history must pick its candidate out of the batch's: fresh negatives at every step."""
    clicked = labels[:_CONTRAST_ROWS].nonzero()[:, 0]
    scores = interests[clicked] @ candidates[:_CONTRAST_ROWS].T
    n_rows = min(len(labels), _CONTRAST_ROWS)
    return functional.cross_entropy(scores.float(), clicked, reduction="sum") / n_rows
