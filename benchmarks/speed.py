"""Times training steps beside FuxiCTR's, in turns, on one thread."""

import json
import statistics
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

from autoctr.training.recipe import Runtime
from benchmarks.cache import print_table
from benchmarks.steps import (
    EMBEDDING_SIZE,
    FEW_IDS,
    LARGE_MLP,
    SMALL_MLP,
    Case,
    Step,
    dense_step,
    our_step,
    seconds_per_step,
)

CASES = {
    "large": Case(LARGE_MLP),
    "small": Case(SMALL_MLP),
    "autofm": Case(None),
    "few_ids_large": Case(LARGE_MLP, FEW_IDS),
    "few_ids_small": Case(SMALL_MLP, FEW_IDS),
    "few_ids_l2": Case(SMALL_MLP, FEW_IDS, l2=1e-3),
}
N_TURNS = 7
OUR_STEPS = 16
PEER_STEPS = 2


class PeerModel(BaseModel):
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
        self.compile("adam", "binary_crossentropy", 1e-3)
        self.reset_parameters()

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        inputs = self.get_inputs(batch)
        vectors = self.embedding(inputs)
        if self.is_deep:
            logits = self.fm(inputs, vectors) + self.mlp(vectors.flatten(1))
        else:
            logits = self.linear(inputs) + self.gated(vectors)
        return {"y_pred": self.output_activation(logits)}


def peer_step(case: Case) -> Step:
    """Fed ready-made tensors, so that its data loader costs it nothing."""
    model = PeerModel(case)
    rows = case.rows()
    columns = {f"f{index}": torch.tensor(field.ids).long() for index, field in enumerate(rows.fields)}
    columns["click"] = torch.tensor(rows.labels)
    batches = cycle(zip(*(column.split(case.batch_rows) for column in columns.values()), strict=True))
    return lambda: model.train_step(dict(zip(columns, next(batches), strict=True)))


def rows_per_second(case: Case) -> list[float]:
    """Ours, FuxiCTR's, and that of the dense net alone if there is one. The first turn is a warm-up."""
    steps = [(our_step(case, case.network(), Runtime()), OUR_STEPS), (peer_step(case), PEER_STEPS)]
    steps += [(dense_step(case), OUR_STEPS)] if case.mlp else []
    turns = [[seconds_per_step(*step) for step in steps] for _ in range(1 + N_TURNS)]
    return [case.batch_rows / statistics.median(times) for times in zip(*turns[1:], strict=True)]


def main() -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    table = []
    results = {}
    for name, case in CASES.items():
        ours, peer, *dense = rows_per_second(case)
        ceiling = "".join(f"{rate:,.0f} ({rate / peer:.1f})" for rate in dense)
        speeds = [f"{ours:,.0f}", f"{peer:,.0f}", f"{ours / peer:.1f}", ceiling]
        table.append([case, f"{sum(case.field_sizes):,}", *speeds])
        results |= {f"{name}_rows_per_second": round(ours), f"{name}_vs_fuxictr": round(ours / peer, 2)}
    headings = ["model", "ids", "autoctr", "FuxiCTR", "ratio", "the dense net alone (its ratio)"]
    print_table("Training rows a second, at batch 4096 on one thread", headings, table)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
