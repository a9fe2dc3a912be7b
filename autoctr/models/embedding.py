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

from autoctr.jit import N_LANES, kernel, load, store, zeros
from autoctr.models.batch import HIDDEN, PADDING, Batch
from autoctr.models.layers import array_of, dense_type, runs_on_numba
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
        self._sections = np.array([sizes.numpy(), self.offsets.numpy()], np.int32)
        self._slots = np.zeros(0, np.int32)
        self.may_name_all_rows = False
        """Set for an optimiser that steps every row in any case."""

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Return each field's vector and extras, and each row's sum of weights. A list adds its mean."""
        if self._uses_kernels(batch):
            return CpuLookup.apply(self.table, self._table_rows(batch), self._vector_size, self._number_rows)
        n_fields = len(self.sizes) - len(self._lists)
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
        return self._uses_kernels(batch) and len(batch.tokens) == len(self._lists)

    def spread_out(self, columns: slice, spread: float) -> None:
        self.spreads[columns] = spread
        self.table.data[:, columns].normal_(std=spread)

    def slots(self) -> Array:
        """Scratch space for finding distinct rows: `NO_SLOT` for each row of the table."""
        if len(self._slots) != len(self.table):
            self._slots = np.full(len(self.table), NO_SLOT, np.int32)
        return self._slots

    def _number_rows(self, rows: Array) -> tuple[Array, Array]:
        if self.may_name_all_rows and len(self.table) <= len(rows):
            return np.arange(len(self.table)), rows
        return number_rows(rows, self.slots())

    def _table_rows(self, batch: Batch) -> dict[int | None, Array]:
        """The rows that the ids name, under None, and those of each list, under its field."""
        found: dict[int | None, Array] = {None: _rows_of(array_of(batch.ids), *self._sections)}
        for section, field in enumerate(self._lists, start=batch.ids.shape[1]):
            tokens = array_of(batch.tokens[field])
            found[field] = _rows_of(tokens, *self._sections[:, section, None].repeat(tokens.shape[1], axis=1))
        return found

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


class Mask(nn.Module):
    """Hides the fields that a network does without, and what its counters replace."""

    is_hidden: Tensor
    is_kept: Tensor

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__()
        fields, past = range(len(spec.fields)), spec.past or CounterSpec(followed=())
        is_hidden = [field in spec.unread or field in past.short_lived for field in fields]
        is_kept = [
            [field not in spec.unread and past.keeps(field, signal) for signal in spec.signals]
            for field in fields
        ]
        self.register_buffer("is_hidden", torch.tensor(is_hidden), persistent=False)
        self.register_buffer("is_kept", torch.tensor(is_kept).float(), persistent=False)

    def forward(self, batch: Batch) -> Batch:
        ids = torch.where(self.is_hidden, batch.ids % HIDDEN + HIDDEN, batch.ids)
        return replace(batch, ids=ids, signals=batch.signals * self.is_kept)


class CounterInputs(nn.Module):
    """Holds the counters' weights in the linear term."""

    def __init__(self, past: CounterSpec) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.zeros(past.width))


@kernel(nogil=True)
def _rows_of(ids: Array, sizes: Array, offsets: Array) -> Array:
    rows = np.empty(ids.shape, np.int32)
    for index in range(len(ids)):
        for place in range(ids.shape[1]):
            value = ids[index, place]
            row = offsets[place] + (value if value < sizes[place] else UNKNOWN_ID)
            rows[index, place] = PADDING if value == PADDING else row
    return rows


@kernel(nogil=True)
def _gather(table: Array, rows: Array, start: int, out: Array) -> None:
    """Copy each row's numbers, from the table's column `start` on."""
    for column in range(0, out.shape[2], N_LANES):
        for index in range(len(rows)):
            for field in range(rows.shape[1]):
                store(out, (index, field, column), load(table, (rows[index, field], start + column)))


@kernel(nogil=True)
def _scatter(gradients: Array, places: Array, start: int, sums: Array) -> None:
    for column in range(0, gradients.shape[2], N_LANES):
        for index in range(len(places)):
            for field in range(places.shape[1]):
                target = (places[index, field], start + column)
                store(sums, target, load(sums, target) + load(gradients, (index, field, column)))


@kernel(nogil=True)
def _sum_last(table: Array, rows: Array) -> Array:
    totals = np.empty(len(rows), np.float32)
    last = table[:, -1]
    for index in range(len(rows)):
        total = np.float32(0)
        for field in range(rows.shape[1]):
            total += last[np.uint32(rows[index, field])]
        totals[index] = total
    return totals


@kernel(nogil=True)
def _scatter_last(gradients: Array, places: Array, sums: Array) -> None:
    last = sums[:, -1]
    for index, gradient in enumerate(gradients):
        for field in range(places.shape[1]):
            last[np.uint32(places[index, field])] += gradient


@kernel(nogil=True, error_model="numpy")
def _add_means(table: Array, rows: Array, field: int, start: int, out: Array) -> None:
    for column in range(0, out.shape[2], N_LANES):
        for index in range(len(rows)):
            lanes = zeros()
            length = 0
            while length < rows.shape[1] and rows[index, length] != PADDING:
                lanes = lanes + load(table, (rows[index, length], start + column))
                length += 1
            target = (index, field, column)
            store(out, target, load(out, target) + lanes * (1 / max(1, length)))


@kernel(nogil=True, error_model="numpy")
def _scatter_means(gradients: Array, places: Array, field: int, start: int, sums: Array) -> None:
    for column in range(0, gradients.shape[2], N_LANES):
        for index in range(len(places)):
            length = 0
            while length < places.shape[1] and places[index, length] != PADDING:
                length += 1
            lanes = load(gradients, (index, field, column)) * (1 / max(1, length))
            for place in range(length):
                target = (places[index, place], start + column)
                store(sums, target, load(sums, target) + lanes)


@kernel(nogil=True)
def number_rows(rows: Array, slots: Array) -> tuple[Array, Array]:
    """Return the distinct rows, and each row's place among them. `slots` is left as it was."""
    distinct = np.empty(len(rows) + 1, np.int64)
    places = np.empty(len(rows), np.int32)
    n_distinct = 0
    for lookup in range(len(rows)):
        places[lookup] = row = rows[lookup]
        if row != PADDING:
            # No branch asks whether the row is new, since that cannot be guessed.
            is_new = slots[np.uint32(row)] == NO_SLOT
            slots[np.uint32(row)] = places[lookup] = slots[np.uint32(row)] + is_new * (n_distinct - NO_SLOT)
            distinct[np.uint32(n_distinct)] = row
            n_distinct += is_new
    for row in distinct[:n_distinct]:
        slots[np.uint32(row)] = NO_SLOT
    return distinct[:n_distinct], places


class CpuLookup(torch.autograd.Function):
    """The table's gradient names each distinct row once, so it needs no merging."""

    @staticmethod
    def forward(
        context: Any,
        table: Tensor,
        lookups: dict[int | None, Array],
        size: int,
        number: Callable[[Array], tuple[Array, Array]],
    ) -> tuple[Tensor, Tensor, Tensor]:
        context.kept = (lookups, table.shape, size, number)
        context.set_materialize_grads(False)
        shape = lookups[None].shape
        vectors = table.new_empty(*shape, size, dtype=dense_type(table))
        extras = table.new_empty(*shape, table.shape[1] - size - 1)
        weights = array_of(table)
        outputs = [(start, array_of(out)) for start, out in ((0, vectors), (size, extras)) if out.shape[2]]
        linear = _sum_last(weights, lookups[None])
        for field, rows in lookups.items():
            for start, out in outputs:
                if field is None:
                    _gather(weights, rows, start, out)
                else:
                    _add_means(weights, rows, field, start, out)
            if field is not None:
                _add_means(weights, rows, 0, table.shape[1] - 1, linear.reshape(-1, 1, 1))
        return vectors, extras, torch.from_numpy(linear)

    @staticmethod
    def backward(
        context: Any, vectors: Tensor | None, extras: Tensor | None, linear: Tensor | None
    ) -> tuple[Tensor, None, None, None]:
        lookups, shape, size, number = context.kept
        distinct, all_places = number(np.concatenate(list(lookups.values()), axis=None))
        sums = np.zeros((len(distinct), shape[1]), np.float32)
        incoming = [
            (start, array_of(gradients))
            for start, gradients in ((0, vectors), (size, extras))
            if gradients is not None and gradients.shape[2]
        ]
        of_linear = None if linear is None else array_of(linear)
        for field, rows in lookups.items():
            places, all_places = all_places[: rows.size].reshape(rows.shape), all_places[rows.size :]
            for start, gradients in incoming:
                if field is None:
                    _scatter(gradients, places, start, sums)
                else:
                    _scatter_means(gradients, places, field, start, sums)
            if of_linear is not None and field is None:
                _scatter_last(of_linear, places, sums)
            elif of_linear is not None:
                _scatter_means(of_linear.reshape(-1, 1, 1), places, 0, shape[1] - 1, sums)
        indices, values = torch.from_numpy(distinct[None]), torch.from_numpy(sums)
        return torch.sparse_coo_tensor(indices, values, shape, check_invariants=False), None, None, None
