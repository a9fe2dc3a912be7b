"""A speed case's model as others would train it: in FuxiCTR, and in plain torch with `SparseAdam`."""

import tempfile
from itertools import cycle

import torch
from fuxictr.features import FeatureMap
from fuxictr.pytorch.layers import (
    FactorizationMachine,
    FeatureEmbedding,
    InnerProductInteraction,
    LogisticRegression,
    MLP_Block,
)
from fuxictr.pytorch.models import BaseModel
from torch import Tensor, nn
from torch.nn import functional

from autoctr.rows import Rows
from benchmarks.steps import EMBEDDING_SIZE, LEARNING_RATE, Case, Contestant


class FuxiModel(BaseModel):
    """The case's model from FuxiCTR's layers, trained by its own `train_step`."""

    def __init__(self, case: Case) -> None:
        fields = FeatureMap("benchmark", tempfile.gettempdir())
        n_fields = len(case.field_sizes)
        for index, size in enumerate(case.field_sizes):
            fields.features[f"f{index}"] = {"type": "categorical", "source": "", "vocab_size": size}
        fields.labels = ["click"]
        fields.num_fields = n_fields
        super().__init__(
            fields,
            verbose=0,
            model_root=tempfile.gettempdir(),
            metrics=["AUC"],
            embedding_regularizer=case.l2 or None,
        )
        self.embedding = FeatureEmbedding(fields, EMBEDDING_SIZE)
        self.is_deep = bool(case.mlp)
        if case.mlp:
            self.fm = FactorizationMachine(fields)
            self.mlp = MLP_Block(n_fields * EMBEDDING_SIZE, case.mlp.widths, output_dim=1)
        else:
            products = InnerProductInteraction(n_fields, "inner_product")
            n_pairs = products.interaction_units
            self.linear = LogisticRegression(fields)
            self.gated = nn.Sequential(products, nn.BatchNorm1d(n_pairs, affine=False), nn.Linear(n_pairs, 1))
        self._max_gradient_norm = 10.0
        self.compile("adam", "binary_crossentropy", LEARNING_RATE)
        self.reset_parameters()

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        inputs = self.get_inputs(batch)
        vectors = self.embedding(inputs)
        if self.is_deep:
            logits = self.fm(inputs, vectors) + self.mlp(vectors.flatten(1))
        else:
            logits = self.linear(inputs) + self.gated(vectors)
        return {"y_pred": self.output_activation(logits)}


class PlainModel(nn.Module):
    """One sparse table for all fields, whose last column is the linear weight."""

    def __init__(self, case: Case) -> None:
        super().__init__()
        sizes = torch.tensor(case.field_sizes)
        self.offsets = sizes.cumsum(0) - sizes
        self.table = nn.Embedding(int(sizes.sum()), EMBEDDING_SIZE + 1, sparse=True)
        nn.init.normal_(self.table.weight, std=0.01)
        self.pairs = None if case.mlp else torch.triu_indices(len(sizes), len(sizes), 1)
        if case.mlp:
            layers = [part for shape in case.layer_shapes for part in (nn.Linear(*shape), nn.ReLU(True))]
            self.dense = nn.Sequential(*layers, nn.Linear(case.mlp.widths[-1], 1))
        else:
            n_pairs = len(sizes) * (len(sizes) - 1) // 2
            self.dense = nn.Sequential(nn.BatchNorm1d(n_pairs, affine=False), nn.Linear(n_pairs, 1))

    def forward(self, ids: Tensor) -> Tensor:
        vectors, weights = self.table(ids + self.offsets).split([EMBEDDING_SIZE, 1], dim=2)
        logits = weights.sum(dim=(1, 2))
        if self.pairs is not None:
            return logits + self.dense((vectors @ vectors.mT)[:, *self.pairs])[:, 0]
        fm = 0.5 * (vectors.sum(dim=1).square() - vectors.square().sum(dim=1)).sum(dim=1)
        return logits + fm + self.dense(vectors.flatten(1))[:, 0]


def fuxictr(case: Case) -> Contestant:
    """Both peers get ready-made tensors, so that loading costs them nothing."""
    model = FuxiModel(case)

    def columns_of(rows: Rows) -> dict[str, Tensor]:
        ids = {f"f{index}": torch.tensor(field.ids).long() for index, field in enumerate(rows.fields)}
        return ids | {"click": torch.tensor(rows.labels)}

    columns = columns_of(case.rows())
    batches = cycle(zip(*(column.split(case.batch_rows) for column in columns.values()), strict=True))
    return Contestant(
        step=lambda: model.train_step(dict(zip(columns, next(batches), strict=True))),
        logits=lambda rows: model.eval()(columns_of(rows))["y_pred"][:, 0].logit(),
    )


def sparse_adam(case: Case, is_bf16: bool = False) -> Contestant:
    model = PlainModel(case)
    optimisers = [
        torch.optim.SparseAdam(model.table.parameters(), LEARNING_RATE),
        torch.optim.Adam(model.dense.parameters(), LEARNING_RATE, fused=True),
    ]

    def ids_of(rows: Rows) -> Tensor:
        return torch.stack([torch.tensor(field.ids).long() for field in rows.fields], dim=1)

    rows = case.rows()
    labels = torch.tensor(rows.labels).float()
    batches = cycle(zip(ids_of(rows).split(case.batch_rows), labels.split(case.batch_rows), strict=True))

    def step() -> None:
        ids, labels = next(batches)
        with torch.autocast("cpu", torch.bfloat16, enabled=is_bf16):
            logits = model(ids)
        functional.binary_cross_entropy_with_logits(logits, labels).backward()
        for optimiser in optimisers:
            optimiser.step()
            optimiser.zero_grad()

    return Contestant(step, lambda rows: model.eval()(ids_of(rows)))
