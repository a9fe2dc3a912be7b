"""Products of chosen pairs and triples on the CPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from autoctr.jit import kernel
from autoctr.tasks.task import Array

_LANES = 64
"""Triples take this many rows at a time, which stay in cache. The compiler vectorises along the rows."""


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
