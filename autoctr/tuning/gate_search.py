"""The search half of AutoFIS: train a gate for every tuple under GRDA, and keep those left open."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from autoctr.config import Config
from autoctr.data.arrays import RATE, Rows
from autoctr.models.spec import FieldTuple, NetworkSpec
from autoctr.training.loop import Conditions, Files, Training
from autoctr.training.recipe import Recipe

MAX_FIELDS = {2: 100, 3: 40}
"""The most fields that are combined, by order: 4,950 pairs and 9,880 triples."""
_ROWS_SEEN = 300_000


class GateSearch(Config):
    """One search over all tuples of an order."""

    tuples: tuple[FieldTuple, ...]
    gates: tuple[tuple[float, ...], ...]
    """Each tuple's gate at each validation."""

    @property
    def open_tuples(self) -> list[FieldTuple]:
        """From the largest gate down."""
        final = np.abs(self.gates[-1])
        return [self.tuples[index] for index in np.argsort(-final, kind="stable") if final[index]]


@dataclass(frozen=True)
class Subfolder:
    files: Files
    name: str

    def read(self, name: str) -> bytes | None:
        return self.files.read(f"{self.name}/{name}")

    def write(self, name: str, content: bytes) -> None:
        self.files.write(f"{self.name}/{name}", content)


def search_recipe(n_rows: int) -> Recipe:
    """Gates move only where products have some variance, so the search has a high rate and little decay."""
    epochs = max(1, min(6, _ROWS_SEEN / n_rows))
    return Recipe(learning_rate=0.01, epochs=epochs, l2=1e-4, batch_size=512)


def search_gates(
    spec: NetworkSpec,
    recipe: Recipe,
    train: Rows,
    valid: Rows,
    conditions: Conditions,
    *,
    fields: Sequence[int],
    order: int,
    threshold: float,
) -> tuple[list[GateSearch], Training | None]:
    """Search all pairs of `fields`; then, at order 3, the open pairs beside all triples."""
    searches: list[GateSearch] = []
    training = None
    for size in range(2, min(order, len(fields)) + 1):
        tuples = sorted(searches[-1].open_tuples) if searches else []
        tuples += combinations(sorted(fields[: MAX_FIELDS[size]]), size)
        files = conditions.checkpoints and Subfolder(conditions.checkpoints, f"gates-{size}")
        training = Training(
            spec.with_tuples(tuples), recipe, train, valid, replace(conditions, checkpoints=files), threshold
        )
        training.finish()
        searches.append(GateSearch(tuples=tuples, gates=[gates.tolist() for gates in training.gate_history]))
    return searches, training


def fields_by_strength(rows: Rows, n_fields: int) -> list[int]:
    """From the field whose click rates say most about the label; this decides only where fields are many."""
    centred = rows.labels[:200_000] - rows.labels[:200_000].mean()
    strengths = [field.signals[: len(centred), RATE] @ centred for field in rows.fields[:n_fields]]
    return np.argsort(np.negative(strengths), kind="stable").tolist()
