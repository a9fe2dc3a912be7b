"""Describes a value by the values that it shares rows with, such as a user by the items that they met.

This is the implicit feedback of SVD++ (Koren, 2008). It reads no label.
"""

import warnings
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from autoctr.models.embedding import Embedding, add_to_fields
from autoctr.models.spec import NetworkSpec
from autoctr.rows import UNKNOWN_ID, Dataset, Rows, sampled_rows
from autoctr.tasks.task import Array

_MAX_ROWS = 500_000
_MAX_FIELDS = 6
_MIN_COUNT = 5
"""A rarer value's vector would say little more than what its own few rows hold."""
_MIN_VALUES = 50
_MAX_VALUES = 10_000
_RANK = 32
_WIDTH = 64
_PRIOR_COUNT = 10


def cooccurring_fields(data: Dataset) -> tuple[int, ...]:
    """The plain fields with the most frequent values, if there are two that have many."""
    # A history looks its events up apart from their field, so they would get the addition only in serving.
    owners = {counts.history_of for counts in data.counts}
    n_values = {
        field: _n_described(counts.ids)
        for field, counts in enumerate(data.counts[: data.n_plain_fields])
        if counts.history_of is None and field not in owners
    }
    largest = sorted(n_values, key=lambda field: -n_values[field])[:_MAX_FIELDS]
    fields = tuple(field for field in largest if n_values[field] >= _MIN_VALUES)
    return fields if len(fields) > 1 else ()


def _n_described(counts: Array) -> int:
    return min(_MAX_VALUES, int(np.count_nonzero(counts >= _MIN_COUNT)))


class Cooccurrence(nn.Module):
    """Adds to a value's embedding a small net's output for its co-occurrence vector.

    The net is shared by all of a field's values, so it teaches those that have too few rows of their own.
    """

    fields: Tensor
    sizes: Tensor
    offsets: Tensor
    vectors: Tensor

    def __init__(self, vectors: dict[int, Tensor], embedding_size: int) -> None:
        super().__init__()
        sizes = torch.tensor(list(map(len, vectors.values())))
        self.register_buffer("fields", torch.tensor(list(vectors)), persistent=False)
        self.register_buffer("sizes", sizes, persistent=False)
        self.register_buffer("offsets", sizes.cumsum(0) - sizes, persistent=False)
        self.register_buffer("vectors", torch.cat(list(vectors.values())))
        self.first = nn.Parameter(torch.randn(len(sizes), _RANK, _WIDTH) / (3 * _RANK) ** 0.5)
        self.second = nn.Parameter(0.01 * torch.randn(len(sizes), _WIDTH, embedding_size))

    @classmethod
    def of(cls, rows: Rows, spec: NetworkSpec) -> Self | None:
        """None if these rows are too few, as a sample or a refit's may be."""
        vectors = _vectors_by_field(rows, spec)
        return cls(vectors, spec.embedding_size) if vectors else None

    def forward(self, embeddings: Tensor, ids: Tensor) -> Tensor:
        ids = ids.index_select(1, self.fields)
        places = torch.where(ids < self.sizes, ids, UNKNOWN_ID) + self.offsets
        additions = _through(functional.embedding(places.T, self.vectors), self.first, self.second)
        return add_to_fields(embeddings, self.fields, additions.transpose(0, 1))

    @torch.no_grad()
    def fold_into(self, embedding: Embedding) -> None:
        """Add each value's output to its row of the table, which then needs this module no longer."""
        by_field = self.vectors.split(self.sizes.tolist())
        for field, vectors, first, second in zip(self.fields, by_field, self.first, self.second, strict=True):
            rows = embedding.table[embedding.offsets[field] :][: len(vectors), : second.shape[1]]
            rows += _through(vectors, first, second)


def _vectors_by_field(rows: Rows, spec: NetworkSpec) -> dict[int, Tensor]:
    places = sampled_rows(rows, _MAX_ROWS)
    ids = {field: np.asarray(rows.fields[field].stored("ids")[places]) for field in spec.cooccurring}
    sizes = {
        field: min(spec.fields[field].ids, 1 + _n_described(np.bincount(column)[1:]))
        for field, column in ids.items()
    }
    sizes = {field: size for field, size in sizes.items() if size > _MIN_VALUES}

    def find() -> dict[int, Tensor]:
        columns = [torch.from_numpy(ids[field]).long() for field in sizes]
        with torch.random.fork_rng(devices=[]):  # Whichever run comes first, they are the same.
            torch.default_generator.manual_seed(0)
            return dict(zip(sizes, cooccurrence_vectors(columns, list(sizes.values())), strict=True))

    return rows.memo.recall(("co-occurrence", *sizes.items()), find) if len(sizes) > 1 else {}


def _through(vectors: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """With no bias, a value that has no vector gets no addition."""
    return functional.leaky_relu(vectors @ first, 0.25) @ second


def cooccurrence_vectors(ids: Sequence[Tensor], sizes: Sequence[int]) -> list[Tensor]:
    """For each field, the leading singular vectors of how often its values meet those of the others.

    Ids from a field's size on count as unknown, and the unknown id's vector is zero.
    """
    is_known = [(column != UNKNOWN_ID) & (column < size) for column, size in zip(ids, sizes, strict=True)]
    starts = np.cumsum([0, *sizes])
    vectors = []
    for field, size in enumerate(sizes):
        pairs = [
            torch.stack([ids[field] - 1, starts[other] + ids[other]])[:, is_known[field] & is_known[other]]
            for other in range(len(ids))
            if other != field
        ]
        known = _singular_vectors(torch.cat(pairs, dim=1), (size - 1, starts[-1]))
        vectors.append(functional.pad(known, (0, 0, 1, 0)))
    return vectors


def _singular_vectors(pairs: Tensor, shape: tuple[int, int]) -> Tensor:
    """Counts are damped and normalised, or the commonest values would take all the dimensions."""
    counts = torch.sparse_coo_tensor(pairs, torch.ones(pairs.shape[1]), shape, check_invariants=False)
    counts = counts.coalesce()
    values = counts.values().log1p_()
    totals = [torch.bincount(side, values)[side] for side in counts.indices()]
    values /= ((totals[0] + _PRIOR_COUNT) * (totals[1] + _PRIOR_COUNT)).sqrt()
    with warnings.catch_warnings(action="ignore"):  # Torch calls this layout a beta.
        counts = counts.to_sparse_csr()
    left, strengths, _ = torch.svd_lowrank(counts, q=_RANK + 10, niter=6)
    vectors = (left * strengths)[:, :_RANK]
    vectors -= vectors.mean(dim=0)
    return vectors / vectors.std().clamp(min=1e-9)
