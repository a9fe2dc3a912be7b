"""Times DeepFM training steps beside FuxiCTR's, in turns, on one thread."""

import json
import statistics
import tempfile
import time
from collections.abc import Callable

import numpy as np
import torch
from fuxictr.features import FeatureMap
from fuxictr.pytorch.layers import FactorizationMachine, FeatureEmbedding, MLP_Block
from fuxictr.pytorch.models import BaseModel

from autoctr.data.arrays import SIGNALS, FieldRows, Rows
from autoctr.models.architecture import towers_of
from autoctr.models.feed import Feed
from autoctr.models.layers import LayerSettings
from autoctr.models.network import Network
from autoctr.models.spec import FieldSize, NetworkSpec
from autoctr.training.recipe import Recipe, Runtime
from autoctr.training.schedule import Schedule
from autoctr.training.stepper import Stepper
from autoctr.training.team import Team

# 3.7 million ids, in the proportions of Avazu's fields.
FIELD_SIZES = [2_650_000, 1_020_000, 7500, 6000, 6000, 4500, 2600, 500, 430, 170, 70, 60]
FIELD_SIZES += [35, 26, 24, 9, 8, 7, 7, 7, 5, 4, 4, 2]
EMBEDDING_SIZE, BATCH_ROWS, N_BATCHES = 16, 4096, 64
MLPS = {"large": LayerSettings(width=400, depth=3, taper=False), "small": LayerSettings(width=128, depth=2)}
N_TURNS, OUR_STEPS, PEER_STEPS = 7, 16, 2

Step = Callable[[], object]


def long_tailed_rows() -> Rows:
    """Zipf's law: an id's share falls as one over its rank."""
    random, n_rows = np.random.default_rng(0), BATCH_ROWS * N_BATCHES
    signals = np.zeros((n_rows, len(SIGNALS)), np.float16)
    fields = [FieldRows((size ** random.random(n_rows)).astype(np.int32), signals) for size in FIELD_SIZES]
    return Rows(tuple(fields), (random.random(n_rows) < 0.17).astype(np.uint8))


def our_step(rows: Rows, mlp: LayerSettings) -> Step:
    """The product's own step, with its shuffling and batching."""
    spec = NetworkSpec(
        fields=[FieldSize(ids=size) for size in FIELD_SIZES],
        towers=towers_of("deepfm", {"mlp": dict(mlp)}),
        embedding_size=EMBEDDING_SIZE,
    )
    recipe = Recipe(batch_size=BATCH_ROWS, epochs=100)
    stepper = Stepper(Network(spec), recipe, Runtime(), Team(), grda=None)
    batches = enumerate(Schedule(recipe, len(rows), seed=0).batches(Feed(rows, spec), 0), start=1)

    def step() -> None:
        number, batch = next(batches)
        stepper.step(batch, 1e-3, number)

    return step


class PeerDeepFm(BaseModel):
    """DeepFM from FuxiCTR's layers, trained by its own `train_step`, with no regulariser to slow it."""

    def __init__(self, layers: list[int]) -> None:
        fields = FeatureMap("benchmark", tempfile.gettempdir())
        for index, size in enumerate(FIELD_SIZES):
            fields.features[f"f{index}"] = {"type": "categorical", "source": "", "vocab_size": size}
        fields.labels, fields.num_fields = ["click"], len(FIELD_SIZES)
        super().__init__(fields, verbose=0, model_root=tempfile.gettempdir(), metrics=["AUC"])
        self.embedding = FeatureEmbedding(fields, EMBEDDING_SIZE)
        self.fm = FactorizationMachine(fields)
        self.mlp = MLP_Block(len(FIELD_SIZES) * EMBEDDING_SIZE, layers, output_dim=1)
        self._max_gradient_norm = 10.0
        self.compile("adam", "binary_crossentropy", 1e-3)
        self.reset_parameters()

    def forward(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        inputs = self.get_inputs(batch)
        vectors = self.embedding(inputs)
        return {"y_pred": self.output_activation(self.fm(inputs, vectors) + self.mlp(vectors.flatten(1)))}


def peer_step(rows: Rows, mlp: LayerSettings) -> Step:
    """Fed ready-made tensors, so that its data loader costs it nothing."""
    model = PeerDeepFm(mlp.widths)
    columns = {f"f{index}": torch.tensor(field.ids).long() for index, field in enumerate(rows.fields)}
    columns["click"] = torch.tensor(rows.labels)
    batches = zip(*(column.split(BATCH_ROWS) for column in columns.values()), strict=True)
    return lambda: model.train_step(dict(zip(columns, next(batches), strict=True)))


def seconds_per_step(step: Step, n_steps: int) -> float:
    started = time.perf_counter()
    for _ in range(n_steps):
        step()
    return (time.perf_counter() - started) / n_steps


def main() -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    rows, results = long_tailed_rows(), {}
    print(f"DeepFM, {len(FIELD_SIZES)} fields, {sum(FIELD_SIZES):,} ids, batch {BATCH_ROWS}, one thread")
    for name, mlp in MLPS.items():
        steps = [(our_step(rows, mlp), OUR_STEPS), (peer_step(rows, mlp), PEER_STEPS)]
        turns = [[seconds_per_step(*step) for step in steps] for _ in range(1 + N_TURNS)]
        ours, peer = (statistics.median(times) for times in zip(*turns[1:], strict=True))
        print(
            f"MLP {'-'.join(map(str, mlp.widths)):<12} autoctr {BATCH_ROWS / ours:>8,.0f} rows/s   "
            f"FuxiCTR {BATCH_ROWS / peer:>6,.0f} rows/s   {peer / ours:.1f} times"
        )
        results[f"{name}_rows_per_second"] = round(BATCH_ROWS / ours)
        results[f"{name}_vs_fuxictr"] = round(peer / ours, 2)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
