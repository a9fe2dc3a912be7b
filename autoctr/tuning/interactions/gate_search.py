"""The search half of AutoFIS: train a gate for every tuple under GRDA, and keep those left open."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations

import numpy as np

from autoctr.config import Config
from autoctr.models.spec import NetworkSpec
from autoctr.rows import RATE, Dataset, FieldTuple, Rows
from autoctr.training.loop import Training
from autoctr.training.recipe import Recipe
from autoctr.training.run import RunOptions
from autoctr.tuning.interactions.settings import AutoFisSettings
from autoctr.tuning.sizing import field_sizes, is_large

MAX_FIELDS = {2: 100, 3: 40}
"""The most fields that are combined, by order: 4,950 pairs and 9,880 triples."""
_ROWS_SEEN = 300_000
_MIN_COUNT = 10
"""Rarer values would hold a gate open by memorising their own labels."""


class GateSearch(Config):
    """Records one search over all tuples of an order."""

    tuples: tuple[FieldTuple, ...]
    gates: tuple[tuple[float, ...], ...]
    """Each tuple's gate at each validation."""

    @property
    def open_tuples(self) -> list[FieldTuple]:
        """The open tuples are ordered from the largest gate down."""
        final = np.abs(self.gates[-1])
        return [self.tuples[index] for index in np.argsort(-final, kind="stable") if final[index]]


def search_gates(
    spec: NetworkSpec,
    data: Dataset,
    settings: AutoFisSettings,
    run_options: RunOptions,
    max_fields: Mapping[int, int] = MAX_FIELDS,
) -> tuple[list[GateSearch], Training | None]:
    """Search all pairs; then, at order 3, the open pairs beside all triples. Also returns the last run."""
    spec = spec.replace(fields=field_sizes(data, _MIN_COUNT, len(spec.fields) - data.n_plain_fields))
    fields = _fields_by_strength(data.train, data.n_plain_fields)
    recipe = _search_recipe(data)
    searches: list[GateSearch] = []
    training = None
    for size in range(2, min(settings.order, len(fields)) + 1):
        tuples = sorted(searches[-1].open_tuples) if searches else []
        tuples += combinations(sorted(fields[: max_fields[size]]), size)
        files = run_options.checkpoints and run_options.checkpoints / f"gates-{size}"
        options = replace(run_options, checkpoints=files)
        training = Training(
            spec.with_tuples(tuples), recipe, data.train, data.valid, options, settings.threshold
        )
        training.finish()
        searches.append(GateSearch(tuples=tuples, gates=[gates.tolist() for gates in training.gate_history]))
    return searches, training


def _fields_by_strength(rows: Rows, n_fields: int) -> list[int]:
    """Order the fields by what their click rates say about the label. It matters where fields are many."""
    clicks = rows.clicks[:200_000]
    centred = clicks - clicks.mean()
    strengths = [field.signals[: len(centred), RATE] @ centred for field in rows.fields[:n_fields]]
    return np.argsort(np.negative(strengths), kind="stable").tolist()


def _search_recipe(data: Dataset) -> Recipe:
    """Gates move only where products have some variance, so the search has a high rate and little decay."""
    if is_large(data):
        return Recipe(learning_rate=0.003, epochs=1, batch_size=2048)
    return Recipe(learning_rate=0.01, epochs=max(1, min(6, _ROWS_SEEN / len(data.train))), l2=1e-4)
