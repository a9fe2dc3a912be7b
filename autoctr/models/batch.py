"""What a network is given, and what its blocks are given."""

from dataclasses import dataclass

from torch import Tensor

PADDING = -1


@dataclass(frozen=True)
class Batch:
    ids: Tensor
    """[rows, fields]"""
    signals: Tensor
    """[rows, fields, signals]; empty where the network reads none."""
    tokens: tuple[Tensor, ...]
    """[rows, longest list] for each list field, filled up with `PADDING`."""
    labels: Tensor
    weights: Tensor | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice) -> "Batch":
        tokens, weights = (
            tuple(ids[rows] for ids in self.tokens),
            None if self.weights is None else self.weights[rows],
        )
        return Batch(self.ids[rows], self.signals[rows], tokens, self.labels[rows], weights)


@dataclass(frozen=True)
class Features:
    vectors: Tensor
    """[rows, fields, embedding size]"""
    flat: Tensor
    """[rows, width]: the vectors end to end, then the signals."""
    linear: Tensor
    """[rows]: the sum of one weight for each value and signal."""
    products: Tensor
    """[rows, tuples]: the normalised products of the chosen pairs and triples."""


@dataclass(frozen=True)
class Shape:
    """The sizes of `Features`, from which a block sizes its weights."""

    n_fields: int
    embedding_size: int
    width: int
    n_products: int
