"""The built-in blocks: simple ones, readers of the flat vector, blocks of pairs, and mixers of fields."""

from typing import Any, ClassVar, Literal

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from autoctr.config import Config
from autoctr.models.block import Block, Features, Shape
from autoctr.models.layers import Dense, LayerSettings, dense_type, runs_on_numba, weighted_sums
from autoctr.models.products import CpuCrossLayers, CpuFm

_DROPOUT = {"low": 0, "high": 0.5}


class Linear(Block, kind="linear"):
    """One weight for each value and signal: logistic regression."""

    reads = frozenset({"linear"})
    adds_up = True

    def forward(self, features: Features) -> Tensor:
        return features.linear.unsqueeze(1)


class Flat(Block, kind="flat"):
    """Passes its input on, to be joined with another block's output."""

    reads = frozenset({"flat"})

    def __init__(self, settings: Config, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.width = shape.width

    def forward(self, features: Features) -> Tensor:
        return features.flat


class Fm(Block, kind="fm"):
    """The sum of all pairs' inner products, in time linear in the fields."""

    adds_up = True

    def forward(self, features: Features) -> Tensor:
        vectors = features.vectors
        if runs_on_numba(vectors):
            return CpuFm.apply(vectors)
        return 0.5 * (vectors.sum(dim=1).square() - vectors.square().sum(dim=1)).sum(dim=1, keepdim=True)


class Gates(Block, kind="gates"):
    """AutoFIS: each chosen tuple's normalised product, times a gate of its own."""

    reads = frozenset({"products"})
    adds_up = True

    def __init__(self, settings: Config, shape: Shape) -> None:
        super().__init__(settings, shape)
        # The gates' norm is the same for any number of tuples; if it grew, many tuples would overfit at once.
        self.gates = nn.Parameter(torch.full((shape.n_products,), 0.6 / max(1, shape.n_products) ** 0.5))

    def forward(self, features: Features) -> Tensor:
        if not len(self.gates):
            # Zeros that stay in the graph, so that a network of this block alone can be trained.
            return 0 * features.linear.unsqueeze(1)
        return weighted_sums(features.products, self.gates).unsqueeze(1)


class DenseBlock(Block):
    reads = frozenset({"flat"})


class Mlp(DenseBlock, kind="mlp"):
    Settings = LayerSettings  # type: ignore[assignment]
    SPACE: ClassVar = {
        "width": [64, 128, 256],
        "depth": {"low": 1, "high": 3},
        "dropout": _DROPOUT,
        "norm": ["none", "batch", "layer"],
    }

    def __init__(self, settings: LayerSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.layers = settings.build(shape.width)
        self.width = settings.widths[-1]

    def forward(self, features: Features) -> Tensor:
        return self.layers(features.flat)


class CrossNetwork(DenseBlock, kind="cross"):
    """DCNv2's cross layers: `x <- x0 * (W x + b) + x`."""

    class Settings(Config):
        depth: PositiveInt = 2
        rank: NonNegativeInt = 32
        """The rank of `W`; 0 is full rank."""

    SPACE: ClassVar = {"depth": {"low": 1, "high": 3}}

    def __init__(self, settings: Settings, shape: Shape) -> None:
        super().__init__(settings, shape)
        width = shape.width
        rank = settings.rank
        self.layers = nn.ModuleList(
            nn.Sequential(Dense(width, rank, bias=False), Dense(rank, width))
            if 0 < rank < width // 2
            else Dense(width, width)
            for _ in range(settings.depth)
        )
        self._weights = list(self.layers.parameters())
        self.width = width

    def forward(self, features: Features) -> Tensor:
        crossed = features.flat
        if runs_on_numba(crossed):
            return CpuCrossLayers.apply(crossed.to(dense_type(crossed)), len(self.layers), *self._weights)
        for layer in self.layers:
            crossed = torch.addcmul(crossed, features.flat, layer(crossed))
        return crossed


class MaskBlocks(DenseBlock, kind="mask"):
    """MaskNet, chained: each layer's input is multiplied by a mask made from the block's own input."""

    class Settings(Config):
        width: PositiveInt = 64
        depth: PositiveInt = 2
        hidden: PositiveInt = 32
        dropout: float = Field(0.0, ge=0, lt=1)

    SPACE: ClassVar = {"width": [64, 128], "depth": [1, 2], "dropout": _DROPOUT}

    def __init__(self, settings: Settings, shape: Shape) -> None:
        super().__init__(settings, shape)
        widths = [shape.width] + [settings.width] * (settings.depth - 1)
        layer = LayerSettings(width=settings.width, depth=1, norm="layer", dropout=settings.dropout)
        self.layers = nn.ModuleList(layer.build(width) for width in widths)
        self.masks = nn.ModuleList(_mask(shape.width, settings.hidden, width) for width in widths)
        self.width = settings.width

    def forward(self, features: Features) -> Tensor:
        hidden = features.flat
        for mask, layer in zip(self.masks, self.layers, strict=True):
            hidden = layer(mask(features.flat) * hidden)
        return hidden


class TwoStreams(DenseBlock, kind="streams"):
    """FinalMLP: two MLPs on differently gated inputs, fused by a bilinear form in each of several heads."""

    class Settings(LayerSettings):
        heads: PositiveInt = 4

    SPACE: ClassVar = {"width": [64, 128], "dropout": _DROPOUT, "norm": ["none", "batch"]}
    adds_up = True

    def __init__(self, settings: Settings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.gate_logits = nn.Parameter(torch.zeros(2, shape.width))
        self.streams = nn.ModuleList(settings.build(shape.width) for _ in range(2))
        width = settings.widths[-1]
        self.n_heads = max(n for n in range(1, settings.heads + 1) if width % n == 0)
        self.adds_up = shape.n_outputs == 1  # One sum would be too narrow a way to several outputs.
        self.width = 1 if self.adds_up else 3 * width
        self.linear = nn.Linear(2 * width, 1, bias=False) if self.adds_up else None
        self.forms = nn.Parameter(torch.zeros(self.n_heads, width // self.n_heads, width // self.n_heads))

    def forward(self, features: Features) -> Tensor:
        gates = (2 * self.gate_logits.sigmoid()).to(features.flat.dtype)
        first, second = (stream(features.flat * gates[n]) for n, stream in enumerate(self.streams))
        by_head = first.reshape(-1, self.n_heads, self.forms.shape[1]).transpose(0, 1)
        mapped = (by_head @ self.forms).transpose(0, 1).flatten(1)
        if self.linear is None:
            return torch.cat([first, second, mapped * second], dim=1)
        return self.linear(torch.cat([first, second], dim=1)) + (mapped * second).sum(dim=1, keepdim=True)


def _mask(n_in: int, hidden: int, n_out: int) -> nn.Sequential:
    last = Dense(hidden, n_out)
    nn.init.ones_(last.bias)
    return nn.Sequential(Dense(n_in, hidden), nn.ReLU(), last)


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


class Convolutions(Block, kind="convolution"):
    """CCPM: convolutions along the fields, whose channels are the embedding's numbers."""

    class Settings(Config):
        channels: PositiveInt = 8
        depth: PositiveInt = 1
        span: PositiveInt = 7

    SPACE: ClassVar = {"channels": [4, 8, 16]}

    def __init__(self, settings: Settings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.layers = nn.Sequential()
        for n_in in [shape.embedding_size] + [settings.channels] * (settings.depth - 1):
            convolution = nn.Conv1d(
                n_in, settings.channels, settings.span, padding=settings.span // 2, bias=False
            )
            self.layers.extend([convolution, nn.ReLU()])
        # The padding of an even span adds one place in each layer.
        n_added = settings.depth if settings.span % 2 == 0 else 0
        self.width = settings.channels * (shape.n_fields + n_added)

    def forward(self, features: Features) -> Tensor:
        return self.layers(features.vectors.transpose(1, 2)).flatten(1)


class CompressedInteractions(Block, kind="cin"):
    """xDeepFM's CIN: each map is a weighted sum of the last layer's maps times the embeddings."""

    class Settings(Config):
        maps: PositiveInt = 8
        depth: PositiveInt = 2

    SPACE: ClassVar = {"maps": [4, 8], "depth": [1, 2]}

    def __init__(self, settings: Settings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.n_maps = settings.maps
        sizes = [shape.n_fields] + [settings.maps] * (settings.depth - 1)
        self.layers = nn.ModuleList(nn.Linear(shape.n_fields, settings.maps * n, bias=False) for n in sizes)
        self.width = settings.maps * settings.depth

    def forward(self, features: Features) -> Tensor:
        fields = features.vectors.transpose(1, 2).contiguous()
        maps = fields
        sums = []
        for layer in self.layers:
            # Summing over the fields first spares the outer product of maps and fields.
            mixed = layer(fields).reshape(-1, fields.shape[1], self.n_maps, maps.shape[2])
            maps = (mixed * maps.unsqueeze(2)).sum(dim=3)
            sums.append(maps.sum(dim=1))
        return torch.cat(sums, dim=1)


class SelfAttention(Block, kind="attention"):
    """AutoInt: the fields attend to each other."""

    class Settings(Config):
        heads: PositiveInt = 2
        head_size: PositiveInt = 8
        depth: PositiveInt = 1

    SPACE: ClassVar = {"heads": [1, 2], "depth": [1, 2]}

    def __init__(self, settings: Settings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.head_shape = (4, settings.heads, settings.head_size)
        size = settings.heads * settings.head_size
        sizes = [shape.embedding_size] + [size] * (settings.depth - 1)
        self.layers = nn.ModuleList(nn.Linear(n_in, 4 * size, bias=False) for n_in in sizes)
        self.n_fields = shape.n_fields
        self.width = shape.n_fields * size

    def forward(self, features: Features) -> Tensor:
        vectors = features.vectors
        for layer in self.layers:
            parts = layer(vectors).reshape(-1, self.n_fields, *self.head_shape).permute(2, 0, 3, 1, 4)
            queries, keys, values, residual = parts.unbind()
            # Fields are few. With the rows last, the softmax is vectorised over the rows instead.
            shares = (queries @ keys.transpose(2, 3)).flatten(0, 2).T.softmax(dim=0).T
            attended = shares.reshape(-1, self.head_shape[1], self.n_fields, self.n_fields) @ values
            vectors = (attended + residual).relu().transpose(1, 2).flatten(2)
        return vectors.flatten(1)
