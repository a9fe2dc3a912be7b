"""Inner products of chosen pairs and triples of fields."""

import math

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from autoctr.models.kernels import runs_on_numba
from autoctr.models.normalisation import BatchNorm
from autoctr.models.product_kernels import CpuProducts
from autoctr.rows import FieldTuple

TRIPLE_SIZE = 4
"""Triples have vectors of their own, which are short because triples are many."""
_MAX_VECTORS = 16
_TRIPLES_PER_VECTOR = 24
"""A vector that serves hundreds of triples learns more noise than signal, so a field then has several."""
_MAX_MULTIPLIED_FIELDS = 100
_FEW_PAIRS_SHARE = 0.5
"""Up to this share of all pairs, a CPU is quicker at the chosen ones alone than at a matrix product."""
_CHUNK_ELEMENTS = 1 << 24
_EPSILON = 1e-3
"""Far above the first products' variance, so that a new network starts with logits near zero."""


class Products(nn.Module):
    """Computes the products, each with unit variance, so that the size of its gate means the same for all."""

    fields: Tensor
    pairs: Tensor
    pair_places: Tensor
    triples: Tensor

    def __init__(self, n_fields: int, pairs: tuple[FieldTuple, ...], triples: tuple[FieldTuple, ...]) -> None:
        super().__init__()
        # Multiplying every two fields is quickest, until they are so many that most are in no pair.
        paired = sorted({field for pair in pairs for field in pair})
        self._is_narrowed = n_fields > _MAX_MULTIPLIED_FIELDS
        fields = paired if self._is_narrowed else list(range(n_fields))
        self.register_buffer("fields", torch.tensor(fields, dtype=torch.long), persistent=False)
        place_of = {field: place for place, field in enumerate(fields)}
        places = torch.tensor(
            [place_of[first] * len(fields) + place_of[second] for first, second in pairs], dtype=torch.long
        )
        self.register_buffer("pair_places", places, persistent=False)
        self.register_buffer("pairs", torch.tensor(pairs, dtype=torch.long), persistent=False)
        self._has_few_pairs = len(pairs) <= _FEW_PAIRS_SHARE * math.comb(n_fields, 2)
        n_vectors = min(math.ceil(3 * len(triples) / n_fields / _TRIPLES_PER_VECTOR), _MAX_VECTORS)
        self.triple_width = n_vectors * TRIPLE_SIZE
        vectors = [[field * n_vectors + sum(triple) % n_vectors for field in triple] for triple in triples]
        self.register_buffer("triples", torch.tensor(vectors, dtype=torch.long), persistent=False)
        self.norm = BatchNorm(len(pairs) + len(triples), affine=False, epsilon=_EPSILON)

    def forward(self, vectors: Tensor, triple_vectors: Tensor) -> Tensor:
        products = []
        if len(self.pairs):
            products.append(self._pair_products(vectors))
        if len(self.triples):
            products.append(
                triple_products(triple_vectors.reshape(vectors.shape[0], -1, TRIPLE_SIZE), self.triples)
            )
        if not products:
            return vectors.new_zeros(vectors.shape[0], 0)
        return self.norm(torch.cat(products, dim=1) if len(products) > 1 else products[0])

    def _pair_products(self, vectors: Tensor) -> Tensor:
        if self._has_few_pairs and runs_on_numba(vectors):
            return CpuProducts.apply(vectors, self.pairs)
        paired = vectors.index_select(1, self.fields) if self._is_narrowed else vectors
        all_pairs = torch.bmm(paired, paired.transpose(1, 2)).flatten(1)
        return all_pairs.gather(1, self.pair_places.expand(vectors.shape[0], -1))


def triple_products(vectors: Tensor, triples: Tensor) -> Tensor:
    """Return [rows, triples], without ever holding rows x triples x size numbers."""
    if torch.jit.is_tracing():
        return _products(vectors, triples)
    if vectors.is_cpu:
        return CpuProducts.apply(vectors.float(), triples)
    return chunked_triple_products(vectors, triples)


def chunked_triple_products(vectors: Tensor, triples: Tensor) -> Tensor:
    """The backward pass computes each chunk again, so only one chunk's factors are held at a time."""
    chunks = triples.split(max(1, _CHUNK_ELEMENTS // (len(vectors) * vectors.shape[2])))
    return torch.cat([checkpoint(_products, vectors, chunk, use_reentrant=False) for chunk in chunks], dim=1)


def _products(vectors: Tensor, triples: Tensor) -> Tensor:
    first, second, third = (vectors.index_select(1, triples[:, place]) for place in range(3))
    return (first * second * third).sum(dim=2)
