"""One table for all fields. Its gradient is sparse: only the rows of the batch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from autoctr.models.batch import PADDING, Batch
from autoctr.models.kernels import CpuLookup, runs_on_numba
from autoctr.models.spec import FieldSize
from autoctr.rows import UNKNOWN_ID

_INITIAL_SPREAD = 0.01
_has_rows = ContextVar("has_rows", default=True)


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
