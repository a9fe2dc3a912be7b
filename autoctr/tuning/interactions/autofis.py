"""AutoFIS: train a gate for every tuple under GRDA, keep those left open, and measure what each saves."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import torch

from autoctr.config import Config
from autoctr.models.batch import Feed
from autoctr.models.network import Network
from autoctr.models.spec import NetworkSpec, towers_of
from autoctr.rows import RATE, Dataset, FieldTuple, Rows
from autoctr.tasks.task import Array
from autoctr.training.loop import Training
from autoctr.training.recipe import Recipe
from autoctr.training.run import RunOptions
from autoctr.tuning.interactions.sample import Sample
from autoctr.tuning.interactions.settings import AutoFisSettings
from autoctr.tuning.record.findings import AutoFisFindings, FoundTuple, GateCurve, Saving
from autoctr.tuning.sizing import field_sizes, scale_of

MAX_FIELDS = {2: 100, 3: 40}
"""The most fields that are combined, by order: 4,950 pairs and 9,880 triples."""
_ROWS_SEEN = 300_000
_MOST_ROWS_SEEN = 2_000_000
_MIN_COUNT = 10
"""Rarer values would hold a gate open by memorising their own labels."""
HELD_OUT_FOLD = 0
_MAX_KEPT = 400
"""This many tuples of each order are kept, by the size of their gates."""
_N_CURVES = 12
_BRIEF_MAX_FIELDS = MAX_FIELDS | {3: 24}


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
    min_count = round(_MIN_COUNT * scale_of(len(data.train)))
    spec = spec.replace(fields=field_sizes(data, min_count, len(spec.fields) - data.n_plain_fields))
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
    strengths = [field[: len(centred)].signals[:, RATE] @ centred for field in rows.fields[:n_fields]]
    return np.argsort(np.negative(strengths), kind="stable").tolist()


def _search_recipe(data: Dataset) -> Recipe:
    """Gates move only where products have some variance, so the search has a high rate and little decay."""
    epochs = min(max(1, min(6, _ROWS_SEEN / len(data.train))), _MOST_ROWS_SEEN / len(data.train))
    return Recipe(learning_rate=0.01, epochs=epochs, l2=1e-4)


@dataclass(frozen=True)
class AutoFisTask:
    settings: AutoFisSettings
    base_logits: Array
    """These are the base model's logits of the held-out rows."""
    run_options: RunOptions
    is_brief: bool = False
    """Whether a search for crosses follows. That tries triples of any fields, at far less cost."""


def find_tuples(sample: Sample, task: AutoFisTask) -> AutoFisFindings:
    data = sample.split(HELD_OUT_FOLD)
    spec = NetworkSpec(
        fields=field_sizes(data, min_count=1), towers=towers_of("autofm"), embedding_size=8, rates=True
    )
    max_fields = _BRIEF_MAX_FIELDS if task.is_brief else MAX_FIELDS
    searches, training = search_gates(spec, data, task.settings, task.run_options, max_fields)
    if training is None:
        return AutoFisFindings()
    search = searches[-1]
    kept = []
    for order in (2, 3):
        kept += [fields for fields in search.open_tuples if len(fields) == order][:_MAX_KEPT]
    places = {fields: place for place, fields in enumerate(search.tuples)}
    terms = _terms(training.network.cpu(), data.valid, [places[fields] for fields in kept])
    candidates = _ranked(dict(zip(kept, terms, strict=True)), task.base_logits, data.valid)
    return AutoFisFindings(
        tuples=candidates,
        n_pairs_searched=len(searches[0].tuples),
        n_triples_searched=len([fields for fields in search.tuples if len(fields) == 3]),
        was_cut_short=training.was_cut_short,
        curves=[
            GateCurve(
                fields=candidate.fields, gates=[gates[places[candidate.fields]] for gates in search.gates]
            )
            for candidate in candidates[:_N_CURVES]
        ],
    )


@torch.no_grad()
def _terms(network: Network, rows: Rows, places: list[int]) -> Array:
    """Return [tuples, rows]: what each of these tuples adds to each row's logit."""
    assert network.gates is not None
    batches = Feed(rows, network.spec).in_order()
    products = torch.cat([network.features(batch)[0].products[:, places] for batch in batches])
    return (products * network.gates[places]).T.contiguous().numpy()


def _ranked(terms: dict[FieldTuple, Array], logits: Array, rows: Rows) -> list[FoundTuple]:
    """Measure what each term saves beyond the base model and the stronger terms.

    So a tuple gets no credit for standing in for a single field, or for a pair that it holds.
    """

    def measure(fields: FieldTuple) -> tuple[Saving, Array]:
        lifted = logits + _fitted_lift(terms[fields], logits, rows)
        saved = rows.task.row_losses(rows.labels, logits) - rows.task.row_losses(rows.labels, lifted)
        return Saving.of_rows(saved, rows.weights, rows.units), lifted

    candidates = []
    for fields in sorted(terms, key=lambda fields: -measure(fields)[0].loss_saved):
        saving, lifted = measure(fields)
        candidates.append(FoundTuple(fields=fields, saving=saving))
        if saving.exceeds():
            logits = lifted
    return sorted(candidates, key=lambda candidate: -candidate.saving.loss_saved)


def _fitted_lift(term: Array, logits: Array, rows: Rows) -> Array:
    """Rescale a term, which may have shared its work with others. It is never turned around."""
    weights = 1 if rows.weights is None else rows.weights
    slopes, curvatures = rows.task.derivatives(rows.labels, logits.astype(np.float64))
    slopes = weights * slopes
    curvatures = weights * curvatures
    term = term - np.average(term, weights=curvatures)
    return term * max(0.0, slopes @ term / (curvatures @ term**2 + 1e-12))
