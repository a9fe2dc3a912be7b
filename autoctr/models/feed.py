"""Turns encoded rows into a network's batches, many batches at a time."""

import warnings
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from autoctr.data.arrays import Array, Ragged, Rows
from autoctr.models.batch import PADDING, Batch
from autoctr.models.network import Network
from autoctr.models.spec import NetworkSpec

SCORING_ROWS = 2048
CPU = torch.device("cpu")


class Feed:
    """The fields and signals that one network reads. They live on its GPU if they fit there."""

    def __init__(self, rows: Rows, spec: NetworkSpec, device: torch.device = CPU) -> None:
        fields = rows.fields[: len(spec.fields)]
        n_bytes = sum(field.ids.nbytes + field.signals.nbytes for field in fields)
        fits = device.type == "cuda" and n_bytes < torch.cuda.mem_get_info(device)[0] / 4
        self.device = device
        self._home = device if fits else CPU
        self._used_signals = list(spec.signals)
        self._ids = [self._tensor(field.ids) for field in fields]
        self._signals = [self._tensor(field.signals) for field in fields] if spec.signals else []
        self._lists = [field.tokens for field in fields if field.tokens is not None]
        self._labels = self._tensor(rows.labels)
        self._weights = None if rows.weights is None else self._tensor(rows.weights)

    def __len__(self) -> int:
        return len(self._labels)

    def take(self, rows: Array | slice) -> Batch:
        index = rows if isinstance(rows, slice) else torch.from_numpy(rows).to(self._home)

        def pick(array: Tensor) -> Tensor:
            return array[index] if isinstance(index, slice) else array.index_select(0, index)

        ids = torch.stack([pick(ids) for ids in self._ids]).to(self.device).T.contiguous()
        signals = ids.new_zeros(*ids.shape, 0)
        if self._signals:
            signals = torch.stack([pick(signals) for signals in self._signals]).to(self.device)
            signals = signals.transpose(0, 1)[:, :, self._used_signals]
        tokens = tuple(torch.from_numpy(_padded(lists[rows])).to(self.device) for lists in self._lists)
        weights = None if self._weights is None else pick(self._weights).to(self.device)
        return Batch(
            ids, signals.float().contiguous(), tokens, pick(self._labels).to(self.device).float(), weights
        )

    def in_order(self) -> Iterator[Batch]:
        for start in range(0, len(self), SCORING_ROWS):
            yield self.take(slice(start, start + SCORING_ROWS))

    def _tensor(self, array: Array) -> Tensor:
        # Shared arrays are read-only, which torch warns about; nothing here writes to them.
        with warnings.catch_warnings(action="ignore"):
            return torch.from_numpy(array).to(self._home)


@torch.no_grad()
def score(network: Network, feed: Feed) -> Tensor:
    """The logit of each row."""
    return torch.cat([torch.zeros(0, device=feed.device), *map(network, feed.in_order())])


def _padded(lists: Ragged) -> Array:
    lengths = lists.lengths
    padded = np.full((len(lengths), lengths.max(initial=1)), PADDING, np.int32)
    padded[np.arange(padded.shape[1]) < lengths[:, None]] = lists.values
    return padded
