"""Triple products on the CPU, for a block of rows at a time so that their vectors stay in cache."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from autoctr.data.arrays import Array
from autoctr.jit import kernel

_LANES = 64
"""The rows of one block. They are the innermost axis, along which the compiler vectorises."""


@kernel(fastmath=True, nogil=True)
def _load_block(vectors: Array, start: int, n_rows: int, block: Array) -> None:
    for row in range(n_rows):
        for field in range(vectors.shape[1]):
            for place in range(vectors.shape[2]):
                block[field, place, row] = vectors[start + row, field, place]


@kernel(fastmath=True, nogil=True)
def _forward(vectors: Array, triples: Array, products: Array) -> None:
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
def _backward(vectors: Array, triples: Array, product_gradients: Array, gradients: Array) -> None:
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


class CpuTripleProducts(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, vectors: Tensor, triples: Tensor) -> Tensor:
        vectors = vectors.detach().contiguous()
        context.save_for_backward(vectors, triples)
        products = vectors.new_empty(len(vectors), len(triples))
        _forward(vectors.numpy(), triples.numpy(), products.numpy())
        return products

    @staticmethod
    def backward(context: Any, product_gradients: Tensor) -> tuple[Tensor, None]:
        vectors, triples = context.saved_tensors
        gradients = torch.empty_like(vectors)
        _backward(vectors.numpy(), triples.numpy(), product_gradients.contiguous().numpy(), gradients.numpy())
        return gradients, None
