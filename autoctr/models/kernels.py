"""The table lookup and FM on the CPU. Each makes one pass over memory, where torch makes several."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from autoctr.jit import kernel
from autoctr.rows import UNKNOWN_ID
from autoctr.tasks.task import Array

NO_SLOT = -1


def runs_on_numba(tensor: Tensor) -> bool:
    """Whether the kernels can be used. An ONNX export must see torch's own operations."""
    return tensor.is_cpu and tensor.dtype == torch.float32 and not torch.jit.is_tracing()


@kernel(nogil=True)
def _distinct_rows(ids: Array, sizes: Array, offsets: Array) -> tuple[Array, Array]:
    """Return the table rows that the ids name, and each id's place among them.

    Each call has its own hash table, sized by the batch, so that threads can share a network.
    """
    rows = np.empty(ids.size, np.int64)
    places = np.empty(ids.shape, np.uint32)
    n_slots = 16
    while n_slots < 4 * len(ids):
        n_slots *= 2
    slots = np.empty(n_slots, np.int32)
    mask = np.uint64(n_slots - 1)
    n_distinct = 0
    for field in range(ids.shape[1]):
        size = sizes[field]
        offset = offsets[field]
        needs_hash = size > n_slots
        slots[: min(size, n_slots)] = NO_SLOT
        for index in range(len(ids)):
            value = ids[index, field] if ids[index, field] < size else UNKNOWN_ID
            slot = np.uint64(value)
            if needs_hash:
                slot = (slot * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)) & mask
                while slots[slot] != NO_SLOT and rows[slots[slot]] != offset + value:
                    slot = (slot + np.uint64(1)) & mask
            if slots[slot] == NO_SLOT:
                slots[slot] = n_distinct
                rows[n_distinct] = offset + value
                n_distinct += 1
            places[index, field] = slots[slot]
    return rows[:n_distinct], places


@kernel(fastmath=True, nogil=True)
def _spread(found: Array, places: Array, start: int, out: Array) -> None:
    for index in range(len(places)):
        for field in range(places.shape[1]):
            source = found[places[index, field], start:]
            target = out[index, field]
            for column in range(len(target)):
                target[column] = source[column]


@kernel(fastmath=True, nogil=True)
def _collect(gradients: Array, places: Array, start: int, sums: Array) -> None:
    for index in range(len(places)):
        for field in range(places.shape[1]):
            source = gradients[index, field]
            target = sums[places[index, field], start:]
            for column in range(len(source)):
                target[column] += source[column]


@kernel(fastmath=True, nogil=True)
def _sum_last(found: Array, places: Array) -> Array:
    sums = np.zeros(len(places), np.float32)
    last = found[:, -1].copy()
    for index in range(len(places)):
        for field in range(places.shape[1]):
            sums[index] += last[places[index, field]]
    return sums


@kernel(fastmath=True, nogil=True)
def _collect_last(gradients: Array, places: Array, sums: Array) -> None:
    last = np.zeros(len(sums), np.float32)
    for index in range(len(places)):
        for field in range(places.shape[1]):
            last[places[index, field]] += gradients[index]
    sums[:, -1] = last


class CpuLookup(torch.autograd.Function):
    """Reads each distinct row once. The table's gradient names each once too, so it needs no merging."""

    @staticmethod
    def forward(
        context: Any, table: Tensor, ids: Tensor, sections: tuple[Array, Array], size: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        rows, places = _distinct_rows(ids.contiguous().numpy(), *sections)
        context.rows = torch.from_numpy(rows)
        context.places = places
        context.shape = table.shape
        context.size = size
        context.set_materialize_grads(False)
        found = table.index_select(0, context.rows).numpy()
        vectors = table.new_empty(*ids.shape, size)
        extras = table.new_empty(*ids.shape, table.shape[1] - size - 1)
        for start, out in ((0, vectors), (size, extras)):
            if out.numel():
                _spread(found, places, start, out.numpy())
        return vectors, extras, torch.from_numpy(_sum_last(found, places))

    @staticmethod
    def backward(
        context: Any, vectors: Tensor | None, extras: Tensor | None, linear: Tensor | None
    ) -> tuple[Tensor, None, None, None]:
        sums = torch.zeros(len(context.rows), context.shape[1])
        for start, gradients in ((0, vectors), (context.size, extras)):
            if gradients is not None and gradients.numel():
                _collect(gradients.contiguous().numpy(), context.places, start, sums.numpy())
        if linear is not None:
            _collect_last(linear.contiguous().numpy(), context.places, sums.numpy())
        gradient = torch.sparse_coo_tensor(context.rows[None], sums, context.shape, check_invariants=False)
        return gradient, None, None, None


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
