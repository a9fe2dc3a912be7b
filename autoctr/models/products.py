"""Inner products of fields: of chosen pairs and triples, and FM's sum over all pairs, with CPU kernels."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from autoctr.jit import kernel
from autoctr.models.block import BatchNorm
from autoctr.rows import FieldTuple
from autoctr.tasks.task import Array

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
_LANES = 64
"""Triples take this many rows at a time, which stay in cache. The compiler vectorises along the rows."""


def runs_on_numba(tensor: Tensor) -> bool:
    """Whether the kernels can be used. An ONNX export must see torch's own operations."""
    return tensor.is_cpu and tensor.dtype == torch.float32 and not torch.jit.is_tracing()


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


def chunked_triple_products(vectors: Tensor, triples: Tensor, n_elements: int = _CHUNK_ELEMENTS) -> Tensor:
    """The backward pass computes each chunk again, so only one chunk's factors are held at a time."""
    chunks = triples.split(max(1, n_elements // (len(vectors) * vectors.shape[2])))
    return torch.cat([checkpoint(_products, vectors, chunk, use_reentrant=False) for chunk in chunks], dim=1)


def _products(vectors: Tensor, triples: Tensor) -> Tensor:
    first, second, third = (vectors.index_select(1, triples[:, place]) for place in range(3))
    return (first * second * third).sum(dim=2)


@kernel(fastmath=True, nogil=True)
def _pairs_forward(vectors: Array, pairs: Array, products: Array) -> None:
    for row in range(len(vectors)):
        for index in range(len(pairs)):
            first = vectors[row, pairs[index, 0]]
            second = vectors[row, pairs[index, 1]]
            total = np.float32(0)
            for place in range(len(first)):
                total += first[place] * second[place]
            products[row, index] = total


@kernel(fastmath=True, nogil=True)
def _pairs_backward(vectors: Array, pairs: Array, product_gradients: Array, gradients: Array) -> None:
    for row in range(len(vectors)):
        for index in range(len(pairs)):
            incoming = product_gradients[row, index]
            for turn in range(2):
                source = vectors[row, pairs[index, turn - 1]]
                target = gradients[row, pairs[index, turn]]
                for place in range(len(source)):
                    target[place] += incoming * source[place]


@kernel(fastmath=True, nogil=True)
def _load_block(vectors: Array, start: int, n_rows: int, block: Array) -> None:
    for row in range(n_rows):
        for field in range(vectors.shape[1]):
            for place in range(vectors.shape[2]):
                block[field, place, row] = vectors[start + row, field, place]


@kernel(fastmath=True, nogil=True)
def _triples_forward(vectors: Array, triples: Array, products: Array) -> None:
    block = np.zeros((vectors.shape[1], vectors.shape[2], _LANES), np.float32)
    sums = np.zeros(_LANES, np.float32)
    for start in range(0, len(vectors), _LANES):
        n_rows = min(_LANES, len(vectors) - start)
        _load_block(vectors, start, n_rows, block)
        for index in range(len(triples)):
            a = triples[index, 0]
            b = triples[index, 1]
            c = triples[index, 2]
            sums[:] = 0
            for place in range(block.shape[1]):
                for row in range(_LANES):
                    sums[row] += block[a, place, row] * block[b, place, row] * block[c, place, row]
            for row in range(n_rows):
                products[start + row, index] = sums[row]


@kernel(fastmath=True, nogil=True)
def _triples_backward(vectors: Array, triples: Array, product_gradients: Array, gradients: Array) -> None:
    block = np.zeros((vectors.shape[1], vectors.shape[2], _LANES), np.float32)
    sums = np.zeros_like(block)
    incoming = np.zeros(_LANES, np.float32)
    for start in range(0, len(vectors), _LANES):
        n_rows = min(_LANES, len(vectors) - start)
        _load_block(vectors, start, n_rows, block)
        sums[:] = 0
        for index in range(len(triples)):
            for row in range(n_rows):
                incoming[row] = product_gradients[start + row, index]
            for turn in range(3):
                a = triples[index, turn]
                b = triples[index, turn - 1]
                c = triples[index, turn - 2]
                for place in range(block.shape[1]):
                    for row in range(_LANES):
                        sums[a, place, row] += incoming[row] * block[b, place, row] * block[c, place, row]
        for row in range(n_rows):
            for field in range(vectors.shape[1]):
                for place in range(vectors.shape[2]):
                    gradients[start + row, field, place] = sums[field, place, row]


class CpuProducts(torch.autograd.Function):
    """Its `tuples` are [pairs, 2] or [triples, 3]."""

    @staticmethod
    def forward(context: Any, vectors: Tensor, tuples: Tensor) -> Tensor:
        vectors = vectors.detach().contiguous()
        context.save_for_backward(vectors, tuples)
        products = vectors.new_empty(len(vectors), len(tuples))
        compute = _pairs_forward if tuples.shape[1] == 2 else _triples_forward
        compute(vectors.numpy(), tuples.numpy(), products.numpy())
        return products

    @staticmethod
    def backward(context: Any, product_gradients: Tensor) -> tuple[Tensor, None]:
        vectors, tuples = context.saved_tensors
        gradients = torch.zeros_like(vectors)
        compute = _pairs_backward if tuples.shape[1] == 2 else _triples_backward
        compute(vectors.numpy(), tuples.numpy(), product_gradients.contiguous().numpy(), gradients.numpy())
        return gradients, None


@kernel(fastmath=True, nogil=True)
def _fm(vectors: Array) -> tuple[Array, Array]:
    sums = np.zeros((len(vectors), vectors.shape[2]), np.float32)
    outputs = np.empty((len(vectors), 1), np.float32)
    for index in range(len(vectors)):
        total = sums[index]
        numbers = vectors[index].ravel()
        for field in range(vectors.shape[1]):
            vector = vectors[index, field]
            for column in range(len(vector)):
                total[column] += vector[column]
        difference = np.float32(0)
        for column in range(len(total)):
            difference += total[column] * total[column]
        for column in range(len(numbers)):
            difference -= numbers[column] * numbers[column]
        outputs[index, 0] = difference / 2
    return outputs, sums


@kernel(fastmath=True, nogil=True)
def _fm_gradients(vectors: Array, sums: Array, incoming: Array, gradients: Array) -> None:
    for index in range(len(vectors)):
        total = sums[index]
        scale = incoming[index, 0]
        for field in range(vectors.shape[1]):
            vector = vectors[index, field]
            target = gradients[index, field]
            for column in range(len(vector)):
                target[column] = scale * (total[column] - vector[column])


class CpuFm(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, vectors: Tensor) -> Tensor:
        context.vectors = vectors.detach().contiguous()
        outputs, context.sums = _fm(context.vectors.numpy())
        return torch.from_numpy(outputs)

    @staticmethod
    def backward(context: Any, incoming: Tensor) -> Tensor:
        gradients = torch.empty_like(context.vectors)
        _fm_gradients(context.vectors.numpy(), context.sums, incoming.contiguous().numpy(), gradients.numpy())
        return gradients
