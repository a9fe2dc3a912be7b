"""Blocks map a batch's features to one logit a row. Each has a spec that holds its settings."""

from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from autoctr.config import Config
from autoctr.models.batch import Features, Shape
from autoctr.models.normalisation import BatchNorm


class Linear(nn.Module):
    """One weight for each value: logistic regression."""

    def forward(self, features: Features) -> Tensor:
        return features.linear


class LinearSpec(Config):
    kind: Literal["linear"] = "linear"

    def build(self, shape: Shape) -> nn.Module:
        return Linear()


class Fm(nn.Module):
    """The sum of all pairs' inner products, in time linear in the fields."""

    def forward(self, features: Features) -> Tensor:
        vectors = features.vectors
        return 0.5 * (vectors.sum(dim=1).square().sum(dim=1) - vectors.flatten(1).square().sum(dim=1))


class FmSpec(Config):
    kind: Literal["fm"] = "fm"

    def build(self, shape: Shape) -> nn.Module:
        return Fm()


class Gates(nn.Module):
    """AutoFIS: each chosen tuple's normalised product, times a gate of its own."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        # The gates' norm is the same for any number of tuples; if it grew, many tuples would overfit at once.
        self.gates = nn.Parameter(torch.full((shape.n_products,), 0.6 / max(1, shape.n_products) ** 0.5))

    def forward(self, features: Features) -> Tensor:
        return features.products @ self.gates


class GatesSpec(Config):
    kind: Literal["gates"] = "gates"

    def build(self, shape: Shape) -> nn.Module:
        return Gates(shape)


class Mlp(nn.Module):
    def __init__(self, spec: "MlpSpec", shape: Shape) -> None:
        super().__init__()
        self.reads_products = spec.reads_products
        width = shape.width + shape.n_products * spec.reads_products
        layers: list[nn.Module] = []
        for next_width in spec.layers:
            layers.append(nn.Linear(width, next_width, bias=not spec.batch_norm))
            if spec.batch_norm:
                layers.append(BatchNorm(next_width, affine=True))
            layers += [nn.ReLU(inplace=True), nn.Dropout(spec.dropout)]
            width = next_width
        self.layers = nn.Sequential(*layers, nn.Linear(width, 1, bias=False))

    def forward(self, features: Features) -> Tensor:
        inputs = (
            torch.cat([features.flat, features.products], dim=1) if self.reads_products else features.flat
        )
        return self.layers(inputs).squeeze(1)


class MlpSpec(Config):
    kind: Literal["mlp"] = "mlp"
    width: PositiveInt = 128
    depth: PositiveInt = 2
    taper: bool = True
    """Whether each layer is half as wide as the one before."""
    dropout: float = Field(0.0, ge=0, lt=1)
    batch_norm: bool = False
    reads_products: bool = False
    """Whether the products of the chosen tuples join the input, as in IPNN."""

    @property
    def layers(self) -> list[int]:
        return [max(1, self.width >> layer * self.taper) for layer in range(self.depth)]

    def build(self, shape: Shape) -> nn.Module:
        return Mlp(self, shape)


class CrossNetwork(nn.Module):
    """DCNv2's cross layers: `x <- x0 * (W x + b) + x`."""

    def __init__(self, spec: "CrossSpec", shape: Shape) -> None:
        super().__init__()
        width, rank = shape.width, spec.rank
        self.layers = nn.ModuleList(
            nn.Sequential(nn.Linear(width, rank, bias=False), nn.Linear(rank, width))
            if 0 < rank < width // 2
            else nn.Linear(width, width)
            for _ in range(spec.depth)
        )
        self.output = nn.Linear(width, 1, bias=False)

    def forward(self, features: Features) -> Tensor:
        crossed = features.flat
        for layer in self.layers:
            crossed = torch.addcmul(crossed, features.flat, layer(crossed))
        return self.output(crossed).squeeze(1)


class CrossSpec(Config):
    kind: Literal["cross"] = "cross"
    depth: PositiveInt = 2
    rank: NonNegativeInt = 32
    """The rank of `W`; 0 is full rank."""

    def build(self, shape: Shape) -> nn.Module:
        return CrossNetwork(self, shape)


BlockSpec = Annotated[LinearSpec | FmSpec | GatesSpec | MlpSpec | CrossSpec, Field(discriminator="kind")]
