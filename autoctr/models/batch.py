"""What a network is given, and what its blocks are given."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

PADDING = -1
HIDDEN = 1 << 30
"""Added to an id that training hides. It then has unseen values' embedding, but keeps its side vector."""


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
    """[rows, followed fields * signals from the past]"""
    groups: Tensor | None = None
    """For a listwise loss: each row's group. The rows of a group are next to each other."""

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | Tensor) -> "Batch":
        tensors = {name: tensor[rows] for name, tensor in vars(self).items() if isinstance(tensor, Tensor)}
        tokens = {index: ids[rows] for index, ids in self.tokens.items()}
        return Batch(tokens=tokens, side_vectors=self.side_vectors, **tensors)

    def filled_up(self, n_rows: int) -> "Batch":
        """The batch with copies of its last row, which weigh nothing, until it has this many."""
        places = torch.arange(n_rows, device=self.labels.device)
        filled = self[places.clamp(max=len(self) - 1)]
        is_real = (places < len(self)).float()
        return replace(filled, weights=is_real if filled.weights is None else is_real * filled.weights)


@dataclass(frozen=True)
class Features:
    """What a block may read from a batch: `vectors`, `flat`, `linear`, `products` and `own`."""

    vectors: Tensor
    """[rows, fields, embedding size]"""
    flat: Tensor
    """[rows, width]: the vectors end to end, then the signals. In a stack, what the stage below gives."""
    linear: Tensor
    """[rows]: the sum of one weight for each value and signal."""
    products: Tensor
    """[rows, tuples]: the normalised products of the chosen pairs and triples."""
    own: Tensor
    """[rows, fields, the block's `table_width`]"""


@dataclass(frozen=True)
class Shape:
    """The sizes of `Features`, from which a block sizes its weights."""

    n_fields: int
    embedding_size: int
    width: int
    n_products: int
    n_outputs: int = 1
    """With several outputs, the sum of a block's terms is shared among them, each at a scale of its own."""
