"""What comes with a field's id: a number's size, its past, a side vector, or a history's events."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from autoctr.models.batch import HIDDEN, Batch
from autoctr.models.embedding import Embedding, Places, add_to_fields
from autoctr.models.sequences import ENCODERS
from autoctr.models.spec import NetworkSpec, PastSpec
from autoctr.rows import RANK_SPAN

_N_PIECES = 8
_TOWER_WIDTH = 64
_CONTRAST_ROWS = 1024


class Pieces(nn.Module):
    """Embeds the piecewise-linear code of each number's rank (Gorishniy et al., 2022)."""

    fields: Tensor
    starts: Tensor

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__()
        fields = [index for index, field in enumerate(spec.fields) if field.is_number]
        self.register_buffer("fields", torch.tensor(fields), persistent=False)
        self.register_buffer("starts", torch.arange(_N_PIECES).float(), persistent=False)
        self.matrices = nn.Parameter(0.02 * torch.randn(len(fields), _N_PIECES, spec.embedding_size))

    def code(self, ranks: Tensor) -> Tensor:
        """Return the code centred on zero, which leaves a number's mean to its bucket's embedding."""
        return ((ranks.unsqueeze(-1) / RANK_SPAN + 0.5) * _N_PIECES - self.starts).clamp(0, 1) - 0.5

    def forward(self, vectors: Tensor, batch: Batch) -> Tensor:
        ranks = batch.signals[:, :, -1].index_select(1, self.fields).transpose(0, 1)
        return add_to_fields(vectors, self.fields, (self.code(ranks) @ self.matrices).transpose(0, 1))


class FromPast(nn.Module):
    """Hides what the signals from the past replace, and holds their weights in the linear term."""

    is_short_lived: Tensor
    is_kept: Tensor

    def __init__(self, spec: NetworkSpec, past: PastSpec) -> None:
        super().__init__()
        fields = range(len(spec.fields))
        is_kept = [[past.keeps(field, signal) for signal in spec.signals] for field in fields]
        self.register_buffer(
            "is_short_lived", torch.tensor([n in past.short_lived for n in fields]), persistent=False
        )
        self.register_buffer("is_kept", torch.tensor(is_kept).float(), persistent=False)
        self.weights = nn.Parameter(torch.zeros(past.width))

    def forward(self, batch: Batch) -> Batch:
        ids = torch.where(self.is_short_lived, batch.ids % HIDDEN + HIDDEN, batch.ids)
        return replace(batch, ids=ids, signals=batch.signals * self.is_kept)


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


class Items(nn.Module):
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
                found = [own + part for own, part in zip(found, parts, strict=True)]
            for (field, where), events in zip(places.items(), found[1:], strict=True):
                additions[field], own_loss = self.encoders[str(field)](events, where, found[0])
                matches.append(additions[field] * found[0])
                loss = loss + own_loss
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
