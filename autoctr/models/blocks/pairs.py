"""Blocks that compute something for every pair of fields, in the order of `itertools.combinations`."""

from typing import Any, ClassVar, Literal

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from autoctr.config import Config
from autoctr.models.batch import Features, Shape
from autoctr.models.block import Block


class PairBlock(Block):
    """Has one output for each pair, unless a subclass says otherwise."""

    left: Tensor
    right: Tensor

    def __init__(self, settings: Config, shape: Shape) -> None:
        super().__init__(settings, shape)
        # A lone field is paired with itself, so that every block runs on any data.
        left, right = torch.triu_indices(shape.n_fields, shape.n_fields, offset=min(1, shape.n_fields - 1))
        self.register_buffer("left", left, persistent=False)
        self.register_buffer("right", right, persistent=False)
        self.n_fields = shape.n_fields
        self.n_pairs = len(left)
        self.width = self.n_pairs

    def sides(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """Return both sides as [pairs, rows, size]: a pair's rows lie together, for its own matrix."""
        by_field = vectors.transpose(0, 1).contiguous()
        return by_field.index_select(0, self.left), by_field.index_select(0, self.right)


class Inner(PairBlock, kind="inner"):
    """Each pair's inner product, as in IPNN."""

    adds_up = True

    def forward(self, features: Features) -> Tensor:
        table = torch.bmm(features.vectors, features.vectors.transpose(1, 2)).flatten(1)
        return table.gather(1, (self.left * self.n_fields + self.right).expand(table.shape[0], -1))


class FieldWeighted(Inner, kind="weighted"):
    """FwFM: each pair's inner product, times a weight of its own."""

    def __init__(self, settings: Config, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.weights = nn.Parameter(torch.ones(self.n_pairs))

    def forward(self, features: Features) -> Tensor:
        return super().forward(features) * self.weights


class Kernel(PairBlock, kind="kernel"):
    """KFM and KPNN: `e_i' K e_j`, with a kernel for each pair that starts as the identity."""

    class Settings(Config):
        form: Literal["full", "diagonal"] = "full"

    SPACE: ClassVar = {"form": ["full", "diagonal"]}
    adds_up = True

    def __init__(self, settings: Settings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.is_full = settings.form == "full"
        size = shape.embedding_size
        identity = torch.eye(size) if self.is_full else torch.ones(1, size)
        self.kernels = nn.Parameter(identity.repeat(self.n_pairs, 1, 1))

    def forward(self, features: Features) -> Tensor:
        left, right = self.sides(features.vectors)
        mapped = left @ self.kernels if self.is_full else left * self.kernels
        return (mapped * right).sum(dim=2).transpose(0, 1)


class FieldAware(PairBlock, kind="aware"):
    """FFM: a value has a short vector for each field that it meets."""

    class Settings(Config):
        size: PositiveInt = 4

    SPACE: ClassVar = {"size": [2, 4]}
    reads = frozenset({"own"})
    adds_up = True

    def __init__(self, settings: Settings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.size = settings.size
        self.n_others = max(1, shape.n_fields - 1)
        self.table_width = self.n_others * self.size

    def forward(self, features: Features) -> Tensor:
        vectors = features.own.reshape(-1, self.n_fields * self.n_others, self.size)
        left = vectors.index_select(1, self.left * self.n_others + (self.right - 1).clamp(min=0))
        return (left * vectors.index_select(1, self.right * self.n_others + self.left)).sum(dim=2)


class PairNets(PairBlock):
    """A small net for each pair, all run by two batched products."""

    def __init__(self, settings: Any, shape: Shape, n_inputs: int, n_outputs: int) -> None:
        super().__init__(settings, shape)
        self.first = self._matrices(n_inputs * shape.embedding_size, settings.hidden)
        self.bias = nn.Parameter(torch.zeros(self.n_pairs, 1, settings.hidden))
        self.second = self._matrices(settings.hidden, n_outputs)
        self.width = self.n_pairs * n_outputs

    def through_nets(self, *inputs: Tensor) -> Tensor:
        hidden = torch.baddbmm(self.bias, torch.cat(inputs, dim=2), self.first).relu()
        return (hidden @ self.second).transpose(0, 1).flatten(1)

    def _matrices(self, n_in: int, n_out: int) -> nn.Parameter:
        """Draw weights that are scaled by one net's sizes, not by those of the whole stack."""
        return nn.Parameter(torch.randn(self.n_pairs, n_in, n_out) * (2 / (n_in + n_out)) ** 0.5)


class PairMlp(PairNets, kind="pair_mlp"):
    """NIFM: each pair's net maps `[e_i, e_j]` to one number."""

    class Settings(Config):
        hidden: PositiveInt = 8

    SPACE: ClassVar = {"hidden": [4, 8]}
    adds_up = True

    def __init__(self, settings: Settings, shape: Shape) -> None:
        super().__init__(settings, shape, n_inputs=2, n_outputs=1)

    def forward(self, features: Features) -> Tensor:
        return self.through_nets(*self.sides(features.vectors))


class ProductNets(PairNets, kind="product_nets"):
    """PIN: each pair's net reads `[e_i, e_j, e_i * e_j]`, and a row's outputs are normalised together."""

    class Settings(Config):
        hidden: PositiveInt = 16
        outputs: PositiveInt = 2

    SPACE: ClassVar = {"hidden": [8, 16], "outputs": [1, 2, 4]}

    def __init__(self, settings: Settings, shape: Shape) -> None:
        super().__init__(settings, shape, n_inputs=3, n_outputs=settings.outputs)

    def forward(self, features: Features) -> Tensor:
        left, right = self.sides(features.vectors)
        outputs = self.through_nets(left, right, left * right)
        return functional.layer_norm(outputs, [self.width]) if self.width > 1 else outputs


class PairAttention(PairBlock, kind="pair_attention"):
    """AFM: the mean of the pairs' element-wise products, weighted by attention."""

    class Settings(Config):
        hidden: PositiveInt = 8
        temperature: PositiveFloat = 1.0

    SPACE: ClassVar = {"hidden": [4, 8]}

    def __init__(self, settings: Settings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.hidden = nn.Linear(shape.embedding_size, settings.hidden)
        self.score = nn.Linear(settings.hidden, 1, bias=False)
        self.width = shape.embedding_size
        self.temperature = settings.temperature

    def forward(self, features: Features) -> Tensor:
        products = torch.mul(*self.sides(features.vectors))
        attention = (self.score(self.hidden(products).relu()) / self.temperature).softmax(dim=0)
        return (attention * products).sum(dim=0)


class Bilinear(PairBlock, kind="bilinear"):
    """FiBiNET: `(e_i W) * e_j` of the embeddings, and of the embeddings as a squeeze net weighs them."""

    class Settings(Config):
        matrix_per: Literal["all", "field", "pair"] = "field"

    SPACE: ClassVar = {"matrix_per": ["all", "field", "pair"]}
    matrix_of_pair: Tensor

    def __init__(self, settings: Settings, shape: Shape) -> None:
        super().__init__(settings, shape)
        n_fields = shape.n_fields
        size = shape.embedding_size
        choices = {"all": torch.zeros_like(self.left), "field": self.left, "pair": torch.arange(self.n_pairs)}
        owners = choices[settings.matrix_per]
        self.register_buffer("matrix_of_pair", owners, persistent=False)
        self.matrices = nn.Parameter(torch.eye(size).repeat(2, int(owners.max()) + 1, 1, 1))
        hidden = max(1, n_fields // 3)
        self.squeeze = nn.Linear(n_fields, hidden)
        self.excite = nn.Linear(hidden, n_fields)
        # With inputs near zero, a unit whose bias starts below zero would never learn.
        nn.init.constant_(self.squeeze.bias, 0.1)
        nn.init.ones_(self.excite.bias)
        self.width = 2 * self.n_pairs * size

    def forward(self, features: Features) -> Tensor:
        vectors = features.vectors
        outputs = []
        weights = self.excite(self.squeeze(vectors.mean(dim=2)).relu()).relu()
        for index, inputs in enumerate([vectors, vectors * weights.unsqueeze(2)]):
            left, right = self.sides(inputs)
            outputs.append((left @ self.matrices[index].index_select(0, self.matrix_of_pair)) * right)
        return torch.cat(outputs).transpose(0, 1).flatten(1)
