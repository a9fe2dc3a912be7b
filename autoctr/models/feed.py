"""Turns encoded rows into a network's batches, many batches at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from autoctr.models.batch import PADDING, Batch
from autoctr.models.spec import NetworkSpec
from autoctr.models.table_network import TableNetwork
from autoctr.rows import Ragged, Rows
from autoctr.tasks.task import Array

SCORING_ROWS = 2048
CPU = torch.device("cpu")
_OPTIONAL = ("weights", "teacher_logits", "offsets")
"""The arrays of `Rows` that a `Batch` carries where they are set."""


class Feed:
    """The fields and signals that one network reads. They live on its GPU if they fit there."""

    def __init__(self, rows: Rows, spec: NetworkSpec, device: torch.device = CPU) -> None:
        fields = rows.fields[: len(spec.fields)]
        n_bytes = len(fields) * (fields[0].ids.nbytes + fields[0].signals.nbytes)
        n_bytes += sum(signals.nbytes for signals in spec.past.signals_of(rows)) if spec.past else 0
        fits = device.type == "cuda" and n_bytes < torch.cuda.mem_get_info(device)[0] / 4
        self.device = device
        self._used_signals = list(spec.signals)

        def kept(array: Array) -> Array | Tensor:
            return shared_tensor(array).to(device) if fits else array

        self._ids = [kept(field.ids) for field in fields]
        self._signals = [kept(field.signals) for field in fields] if spec.signals else []
        self._past = [kept(signals) for signals in spec.past.signals_of(rows)] if spec.past else []
        self._labels = kept(rows.labels if rows.all_labels is None else rows.all_labels)
        self._optional = {name: kept(array) for name, array in rows.arrays.items() if name in _OPTIONAL}
        self._lists = {
            n: (lists, length)
            for n, length in lists_read(spec).items()
            if (lists := fields[n].tokens) is not None
        }
        self._side_vectors = {
            n: shared_tensor(vectors) for n in spec.with_vectors if (vectors := fields[n].vectors) is not None
        }

    def __len__(self) -> int:
        return len(self._labels)

    def take(self, rows: Array | slice) -> Batch:
        is_on_card = isinstance(self._labels, Tensor)
        index = torch.from_numpy(rows).to(self.device) if is_on_card and not isinstance(rows, slice) else rows

        def stacked(arrays: list[Any]) -> Tensor:
            if is_on_card:
                return torch.stack([array[index] for array in arrays])
            picked = [
                array[rows] if isinstance(rows, slice) else array.take(rows, axis=0) for array in arrays
            ]
            return torch.from_numpy(np.array(picked)).to(self.device)

        ids = stacked(self._ids).T.contiguous()
        signals = torch.empty(*ids.shape, len(self._used_signals), device=self.device)
        if self._signals:
            by_field = stacked(self._signals)
            for place, signal in enumerate(self._used_signals):
                signals[:, :, place] = by_field[:, :, signal].T
        tokens = {
            field: torch.from_numpy(padded(lists.latest(rows, length), length)).to(self.device)
            for field, (lists, length) in self._lists.items()
        }
        labels = stacked([self._labels])[0].float()
        optional = {name: stacked([array])[0] for name, array in self._optional.items()}
        if self._past:
            optional["past"] = stacked(self._past).transpose(0, 1).flatten(1).float()
        return Batch(ids, signals, tokens, labels, side_vectors=self._side_vectors, **optional)

    def in_order(self) -> Iterator[Batch]:
        for start in range(0, len(self), SCORING_ROWS):
            yield self.take(slice(start, start + SCORING_ROWS))


def lists_read(spec: NetworkSpec) -> dict[int, int | None]:
    """Each list that the network reads whole, and each history with the number of its events read."""
    lengths = dict.fromkeys(spec.histories, spec.history.length) if spec.history else {}
    return {**{index: None for index, field in enumerate(spec.fields) if field.tokens}, **lengths}


def shared_tensor(array: Array) -> Tensor:
    """A view of the array, which may be read-only: nothing here writes to it."""
    return torch.from_dlpack(array)


@torch.no_grad()
def score(network: TableNetwork, feed: Feed) -> Tensor:
    """The logit of each row."""
    return torch.cat(list(map(network, feed.in_order())) or [torch.zeros(0, device=feed.device)])


def logits_of(network: TableNetwork, rows: Rows) -> Array:
    return score(network, Feed(rows, network.spec)).double().numpy()


def padded(lists: Ragged, n_places: int | None = None) -> Array:
    lengths = lists.lengths
    places = np.full((len(lengths), n_places or lengths.max(initial=1)), PADDING, np.int32)
    places[np.arange(places.shape[1]) < lengths[:, None]] = lists.values
    return places
