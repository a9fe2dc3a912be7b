"""One table for all fields, and one gather for each batch."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from autoctr.data.arrays import UNKNOWN_ID
from autoctr.models.batch import PADDING, Batch
from autoctr.models.spec import FieldSize

_INITIAL_SPREAD = 0.01


class Embedding(nn.Module):
    """The table's gradient is sparse: the rows of the batch, with one gradient for each lookup."""

    sizes: Tensor
    offsets: Tensor
    list_fields: Tensor

    def __init__(self, fields: tuple[FieldSize, ...], width: int) -> None:
        super().__init__()
        list_fields = [index for index, field in enumerate(fields) if field.tokens]
        # One section for each field, then one for each list's own values.
        sizes = torch.tensor([field.ids for field in fields] + [fields[i].tokens for i in list_fields])
        self.register_buffer("sizes", sizes, persistent=False)
        self.register_buffer("offsets", sizes.cumsum(0) - sizes, persistent=False)
        self.register_buffer("list_fields", torch.tensor(list_fields, dtype=torch.long), persistent=False)
        self.table = nn.Parameter(torch.empty(int(sizes.sum()), width).normal_(std=_INITIAL_SPREAD))

    def forward(self, batch: Batch) -> Tensor:
        """[rows, fields, width]. A list field adds the mean of its values' rows to its own."""
        n_fields = batch.ids.shape[1]
        lookups = [self._table_rows(batch.ids, slice(n_fields))]
        lookups += [self._table_rows(ids, n_fields + index) for index, ids in enumerate(batch.tokens)]
        rows = torch.cat(lookups, dim=1) if batch.tokens else lookups[0]
        # The table may stay in host memory while the rest of the network is on a GPU.
        found = functional.embedding(rows.to(self.table.device), self.table, sparse=True).to(rows.device)
        if not batch.tokens:
            return found
        fields, *lists = found.split([lookup.shape[1] for lookup in lookups], dim=1)
        means = [_mean(vectors, ids != PADDING) for vectors, ids in zip(lists, batch.tokens, strict=True)]
        return fields.index_add(1, self.list_fields, torch.stack(means, dim=1))

    def _table_rows(self, ids: Tensor, section: slice | int) -> Tensor:
        is_kept = (ids < self.sizes[section]) & (ids != PADDING)
        return torch.where(is_kept, ids, UNKNOWN_ID) + self.offsets[section]


def _mean(vectors: Tensor, is_present: Tensor) -> Tensor:
    shares = is_present / is_present.sum(dim=1, keepdim=True).clamp(min=1)
    return (vectors * shares.unsqueeze(2)).sum(dim=1)
