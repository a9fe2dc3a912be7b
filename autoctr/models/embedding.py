"""One table for all fields, and what comes with an id. The table's gradient has only the batch's rows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from autoctr.jit import kernel
from autoctr.models.batch import HIDDEN, PADDING, Batch
from autoctr.models.products import runs_on_numba
from autoctr.models.spec import CounterSpec, FieldSize, NetworkSpec
from autoctr.rows import RANK_SPAN, UNKNOWN_ID
from autoctr.tasks.task import Array

_INITIAL_SPREAD = 0.01
_has_rows = ContextVar("has_rows", default=True)
_N_PIECES = 8
NO_SLOT = -1


@contextmanager
def without_rows() -> Iterator[None]:
    """Build networks with empty tables, for workers that will each hold a part."""
    token = _has_rows.set(False)
    try:
        yield
    finally:
        _has_rows.reset(token)


@dataclass(frozen=True)
class Places:
    """Says where the values of padded lists are, so that work on them spends nothing on padding."""

    mask: Tensor
    """[rows, places]"""
    flat: Tensor
    """[values]: each one's position in the flattened mask."""
    rows: Tensor
    """[values]"""

    @classmethod
    def of(cls, tokens: Tensor) -> Self:
        mask = tokens != PADDING
        flat = mask.flatten().nonzero()[:, 0]
        return cls(mask, flat, torch.div(flat, mask.shape[1], rounding_mode="trunc"))

    def packed(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self.flat)

    def padded(self, values: Tensor) -> Tensor:
        n_rows, n_places = self.mask.shape
        zeros = values.new_zeros(n_rows * n_places, values.shape[1])
        return _add_rows(zeros, self.flat, values).reshape(-1, n_places, values.shape[1])

    def sum(self, values: Tensor) -> Tensor:
        return _add_rows(values.new_zeros(self.mask.shape[0], values.shape[1]), self.rows, values)

    def mean(self, values: Tensor) -> Tensor:
        return self.sum(values) / self.mask.sum(dim=1, keepdim=True).clamp(min=1)


def _add_rows(target: Tensor, rows: Tensor, values: Tensor) -> Tensor:
    """Do `index_add` in the form that ONNX gets right when a row occurs twice."""
    return target.scatter_add(0, rows.unsqueeze(1).expand_as(values), values)


class Embedding(nn.Module):
    """A table row holds a value's vector, the extra numbers that blocks keep, and its linear weight."""

    sizes: Tensor
    offsets: Tensor
    list_fields: Tensor

    def __init__(self, fields: tuple[FieldSize, ...], size: int, n_extras: int) -> None:
        super().__init__()
        self._vector_size = size
        self._n_extras = n_extras
        self._lists = [index for index, field in enumerate(fields) if field.tokens]
        # One section for each field, then one for each list's own values.
        sizes = torch.tensor([field.ids for field in fields] + [fields[i].tokens for i in self._lists])
        self.register_buffer("sizes", sizes, persistent=False)
        self.register_buffer("offsets", sizes.cumsum(0) - sizes, persistent=False)
        self.register_buffer("list_fields", torch.tensor(self._lists, dtype=torch.long), persistent=False)
        self.n_rows = int(sizes.sum())
        self.spreads = torch.full((size + n_extras + 1,), _INITIAL_SPREAD)
        """Each column's standard deviation at the start."""
        n_held = self.n_rows if _has_rows.get() else 0
        self.table = nn.Parameter(torch.empty(n_held, len(self.spreads)).normal_(std=_INITIAL_SPREAD))
        self.lookup: Callable[[Tensor], Tensor] | None = None
        """If set, it gives the table's rows by their numbers, and sees to their gradients."""
        self._sections = (sizes.numpy(), self.offsets.numpy())

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Return each field's vector and extras, and each row's sum of weights. A list adds its mean."""
        n_fields = len(self.sizes) - len(self._lists)
        if self._uses_kernels(batch):
            vectors, extras, linear = CpuLookup.apply(
                self.table, batch.ids, self._sections, self._vector_size
            )
        else:
            vectors, extras, linear = self._split(self.rows(batch.ids, slice(n_fields)))
        if not self._lists:
            return vectors, extras, linear
        means = []
        for section, field in enumerate(self._lists, start=n_fields):
            places = Places.of(batch.tokens[field])
            means.append(places.mean(self.rows(places.packed(batch.tokens[field]), section)))
        list_vectors, list_extras, list_linear = self._split(torch.stack(means, dim=1))
        vectors = add_to_fields(vectors, self.list_fields, list_vectors) if self._vector_size else vectors
        extras = add_to_fields(extras, self.list_fields, list_extras) if self._n_extras else extras
        return vectors, extras, linear + list_linear

    def names_rows_once(self, batch: Batch) -> bool:
        """Whether the table's gradient for this batch will need no merging."""
        return self._uses_kernels(batch) and not batch.tokens

    def spread_out(self, columns: slice, spread: float) -> None:
        self.spreads[columns] = spread
        self.table.data[:, columns].normal_(std=spread)

    def _uses_kernels(self, batch: Batch) -> bool:
        return self.lookup is None and runs_on_numba(self.table) and batch.ids.is_cpu

    def rows(self, ids: Tensor, section: slice | int) -> Tensor:
        rows = torch.where(ids < self.sizes[section], ids, UNKNOWN_ID) + self.offsets[section]
        if self.lookup:
            return self.lookup(rows)
        # The table may stay in host memory while the rest of the network is on a GPU.
        is_sparse = torch.is_grad_enabled()
        return functional.embedding(rows.to(self.table.device), self.table, sparse=is_sparse).to(ids.device)

    def _split(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        size = self._vector_size
        return rows[:, :, :size].contiguous(), rows[:, :, size:-1], rows[:, :, -1].sum(dim=1)


def add_to_fields(vectors: Tensor, fields: Tensor, additions: Tensor) -> Tensor:
    """Add `additions`, which is [rows, len(fields), size], to the vectors of these fields."""
    additions = additions.to(vectors.dtype)
    if torch.jit.is_tracing():
        return vectors.scatter_add(1, fields[None, :, None].expand_as(additions), additions)
    return vectors.index_add(1, fields, additions)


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


class CounterInputs(nn.Module):
    """Hides what counters replace, and holds their weights in the linear term."""

    is_short_lived: Tensor
    is_kept: Tensor

    def __init__(self, spec: NetworkSpec, past: CounterSpec) -> None:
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
