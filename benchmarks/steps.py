"""The training steps that the speed benchmarks time, on generated ids with a long tail."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import combinations, pairwise

import numpy as np
import torch
from torch.nn import functional

from autoctr.host import keep_freed_memory
from autoctr.models.batch import CPU
from autoctr.models.layers import LayerSettings, dense
from autoctr.models.network import Network
from autoctr.models.spec import FieldSize, NetworkSpec, towers_of
from autoctr.rows import SIGNALS, FieldRows, Rows
from autoctr.training.batches import ShuffledRows
from autoctr.training.loop import stepper_for
from autoctr.training.objective import LabelObjective
from autoctr.training.recipe import Recipe, Runtime
from autoctr.training.run import RunOptions
from autoctr.training.stepper import StepContext

# In the proportions of Avazu's 24 fields.
_SMALLER_FIELDS = (7500, 6000, 6000, 4500, 2600, 500, 430, 170, 70, 60, 35, 26, 24, 9, 8, 7, 7, 7, 5, 4, 4, 2)
MANY_IDS = (2_650_000, 1_020_000, *_SMALLER_FIELDS)
FEW_IDS = (16_000, 6032, *_SMALLER_FIELDS)
LARGE_MLP = LayerSettings(width=400, depth=3, taper=False)
SMALL_MLP = LayerSettings(width=128, depth=2)
EMBEDDING_SIZE = 16
LEARNING_RATE = 3e-3

Step = Callable[[], object]


@dataclass(frozen=True)
class Contestant:
    step: Step
    logits: Callable[[Rows], torch.Tensor]


@dataclass(frozen=True)
class Case:
    mlp: LayerSettings | None
    """These are a DeepFM's layers. Without them, the case is an AutoFM with a gate for every pair."""
    field_sizes: tuple[int, ...] = MANY_IDS
    l2: float = 0
    batch_rows: int = 4096

    def __str__(self) -> str:
        model = f"DeepFM {'-'.join(map(str, self.mlp.widths))}" if self.mlp else "AutoFM, all pairs"
        return f"{model}, whole-table L2" if self.l2 else model

    @property
    def layer_shapes(self) -> list[tuple[int, int]]:
        return list(pairwise([len(self.field_sizes) * EMBEDDING_SIZE, *self.mlp.widths])) if self.mlp else []

    @property
    def flops_per_row(self) -> int:
        """Each layer has one product forwards, and two backwards."""
        return 3 * 2 * sum(n_in * n_out for n_in, n_out in self.layer_shapes)

    def rows(self, n_batches: int = 64, seed: int = 0) -> Rows:
        """Zipf's law: an id's share falls as one over its rank. Each id has an effect on the label."""
        random = np.random.default_rng(seed)
        n_rows = self.batch_rows * n_batches
        signals = np.zeros((n_rows, len(SIGNALS)), np.float16)
        ids = [(size ** random.random(n_rows)).astype(np.int32) for size in self.field_sizes]
        logits = sum(0.3 * np.sin(field + 7.0 * column) for field, column in enumerate(ids)) - 2
        labels = (random.logistic(size=n_rows) < logits).astype(np.uint8)
        return Rows(tuple(FieldRows(column, signals) for column in ids), labels)

    def network(self) -> Network:
        return Network(
            NetworkSpec(
                fields=[FieldSize(ids=size) for size in self.field_sizes],
                towers=towers_of("deepfm", {"mlp": dict(self.mlp)}) if self.mlp else towers_of("autofm"),
                embedding_size=EMBEDDING_SIZE,
                pairs=() if self.mlp else tuple(combinations(range(len(self.field_sizes)), 2)),
            )
        )


def our_step(case: Case, network: Network, runtime: Runtime, device: torch.device = CPU) -> Step:
    """The product's own step, with its shuffling and batching."""
    rows = case.rows()
    recipe = Recipe(batch_size=case.batch_rows, epochs=100, l2=case.l2)
    objective = LabelObjective(rows, recipe)
    keep_freed_memory()  # As a trial's process does.
    source = ShuffledRows(rows, network.spec, recipe, 0, device)
    options = RunOptions(runtime=runtime)
    context = StepContext(objective, recipe, runtime, options.team)
    stepper = stepper_for(network.to(device), source, context, options)
    batches = enumerate(source.batches(0, 100 * source.steps_per_epoch), start=1)

    def step() -> None:
        number, batch = next(batches)
        stepper.step(batch, LEARNING_RATE, number)

    return step


def best_flops() -> float:
    """The processor's limit: the quickest that it multiplies large matrices, in fp32 or bf16."""
    inputs, weights = torch.randn(4096, 400), torch.randn(400, 400)
    seconds = [
        seconds_per_step(partial(product, inputs.to(kind), weights.to(kind)), 2)
        for kind in (torch.float32, torch.bfloat16)
        for product in (functional.linear, torch.no_grad()(dense))
        for _ in range(3)
    ]
    return 2 * inputs.numel() * len(weights) / min(seconds)


def seconds_per_step(step: Step, n_steps: int) -> float:
    started = time.perf_counter()
    for _ in range(n_steps):
        step()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return (time.perf_counter() - started) / n_steps
