"""A batch, and the feed that cuts encoded rows into a network's batches."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from torch import Tensor

from autoctr.models.spec import NetworkSpec
from autoctr.rows import Ragged, Rows
from autoctr.tasks.task import Array

if TYPE_CHECKING:
    from autoctr.packed import Stored

PADDING = -1
HIDDEN = 1 << 30
"""Added to an id that training hides. It then has unseen values' embedding, but keeps its side vector."""
SCORING_ROWS = 2048
_STACKED_ROWS = 1 << 14
_MAX_HELD_BYTES = 256 << 20
CPU = torch.device("cpu")
_OPTIONAL = ("weights", "teacher_logits", "offsets")
"""The arrays of `Rows` that a `Batch` carries where they are set."""


@dataclass(frozen=True)
class Batch:
    ids: Tensor
    """[rows, fields]"""
    signals: Tensor
    """[rows, fields, signals], with only the signals that the network reads."""
    tokens: dict[int, Tensor]
    """For each field that is a list or a history: [rows, places], filled up at the end with `PADDING`."""
    labels: Tensor
    """[rows], or [rows, labels] with NaN for a missing one."""
    weights: Tensor | None = None
    teacher_logits: Tensor | None = None
    side_vectors: dict[int, Tensor] = field(default_factory=dict)
    """For each field that has them: the vectors of all its ids, not only of this batch's."""
    offsets: Tensor | None = None
    """What each row's position adds to the network's logit in the loss."""
    past: Tensor | None = None
    """[rows, fields with counters * their signals]"""
    groups: Tensor | None = None
    """For a listwise loss: each row's group. The rows of a group are next to each other."""

    def __len__(self) -> int:
        return self.labels.shape[0]

    def __getitem__(self, rows: slice | Tensor) -> "Batch":
        if isinstance(rows, slice) and rows == slice(0, len(self)):
            return self
        tensors = {name: tensor[rows] for name, tensor in vars(self).items() if isinstance(tensor, Tensor)}
        tokens = {index: ids[rows] for index, ids in self.tokens.items()}
        return Batch(tokens=tokens, side_vectors=self.side_vectors, **tensors)

    def filled_up(self, n_rows: int) -> "Batch":
        """The batch with copies of its last row, which weigh nothing, until it has this many."""
        places = torch.arange(n_rows, device=self.labels.device)
        filled = self[places.clamp(max=len(self) - 1)]
        is_real = (places < len(self)).float()
        return replace(filled, weights=is_real if filled.weights is None else is_real * filled.weights)


class Feed:
    """The fields and signals that one network reads."""

    def __init__(self, rows: Rows, spec: NetworkSpec, device: torch.device = CPU) -> None:
        fields = rows.fields[: len(spec.fields)]
        self.device = device
        self._ids = [field.stored("ids") for field in fields]
        self._signals = [field.stored("signals")[:, signal] for field in fields for signal in spec.signals]
        self._past = spec.past.signals_of(rows) if spec.past else []
        self._arrays = {name: array for name, array in rows.arrays.items() if name in _OPTIONAL}
        self._arrays["labels"] = rows.labels if rows.all_labels is None else rows.all_labels
        self._held: dict[str, Tensor] = {}
        self._lists = {
            n: (lists, length)
            for n, length in lists_read(spec).items()
            if (lists := fields[n].tokens) is not None
        }
        self._side_vectors = {
            n: shared_tensor(vectors) for n in spec.with_vectors if (vectors := fields[n].vectors) is not None
        }

    def __len__(self) -> int:
        return len(self._ids[0])

    def held(self) -> Self:
        """For many passes: lay each row's numbers side by side once, on the device, if there is room."""
        room = torch.cuda.mem_get_info(self.device)[0] / 4 if self.device.type == "cuda" else _MAX_HELD_BYTES
        if sum(array.nbytes for array in (*self._ids, *self._signals, *self._past)) < room:
            starts = range(0, max(1, len(self)), _STACKED_ROWS)
            parts = [self._stacked(slice(start, start + _STACKED_ROWS)) for start in starts]
            self._held = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
        return self

    def take(self, rows: Array | slice) -> Batch:
        if not self._held:
            tensors = self._stacked(rows)
        elif isinstance(rows, slice):
            tensors = {name: tensor[rows] for name, tensor in self._held.items()}
        else:
            index = torch.from_numpy(rows).to(self.device)
            tensors = {name: tensor.index_select(0, index) for name, tensor in self._held.items()}
        tensors |= {name: tensors[name].float() for name in ("signals", "past", "labels") if name in tensors}
        tokens = {
            field: torch.from_numpy(padded(lists.latest(rows, length), length)).to(self.device)
            for field, (lists, length) in self._lists.items()
        }
        return Batch(tokens=tokens, side_vectors=self._side_vectors, **tensors)

    def _stacked(self, rows: Array | slice) -> dict[str, Tensor]:
        """The host only copies. The device turns fields into columns, which takes a host far longer."""

        def cut(array: "Stored") -> Array:
            if isinstance(array, np.ndarray) and array.ndim > 1 and not isinstance(rows, slice):
                return array.take(rows, 0)  # Quicker for whole lines, but it would copy all of a column.
            return np.asarray(array[rows])

        def by_field(arrays: "list[Stored]") -> Tensor:
            return torch.from_numpy(np.array(list(map(cut, arrays)))).to(self.device)

        tensors = {name: by_field([array])[0] for name, array in self._arrays.items()}
        tensors["ids"] = ids = by_field(self._ids).T.contiguous()
        signals = by_field(self._signals).T if self._signals else ids.new_empty(0, dtype=torch.float16)
        tensors["signals"] = signals.contiguous().view(*ids.shape, len(self._signals) // len(self._ids))
        if self._past:
            tensors["past"] = by_field(self._past).transpose(0, 1).flatten(1)
        return tensors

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


def padded(lists: Ragged, n_places: int | None = None) -> Array:
    lengths = lists.lengths
    places = np.full((len(lengths), n_places or lengths.max(initial=1)), PADDING, np.int32)
    places[np.arange(places.shape[1]) < lengths[:, None]] = lists.values
    return places
