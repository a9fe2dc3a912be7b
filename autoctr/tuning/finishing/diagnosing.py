"""What the report says about a finished model: which columns it needs, and whether its odds are right."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from autoctr.dataset.facts import ColumnDrift
from autoctr.dataset.prepared import Prepared, can_extend
from autoctr.models.block import BlockSpec
from autoctr.models.predictor import NetworkPredictor
from autoctr.models.trees import TreesPredictor
from autoctr.monitoring.stability import Stability
from autoctr.rows import Rows, sample_of
from autoctr.runtime.model import Model
from autoctr.tasks.task import Array
from autoctr.training.metrics import first_label, loss
from autoctr.tuning.record.summary import Diagram

_IMPORTANCE_CELLS = 200_000
_N_BINS = 10


def importances(model: Model, rows: Rows) -> dict[str, float]:
    """The rise in log loss when a column is shuffled, and the crosses that hold it are made anew."""
    encoder = model.encoder
    columns = list(dict.fromkeys(field.field.column for field in encoder.fields if field.field.column))
    rows = sample_of(rows, _IMPORTANCE_CELLS // len(columns))
    order = np.random.default_rng(0).permutation(len(rows))
    intact = loss(rows, model.logits(rows), "logloss")
    rises = {}
    for column in columns:
        fields = list(rows.fields)
        for index, own in enumerate(encoder.fields):
            if own.field.column == column:
                fields[index] = fields[index][order]
            elif own.field.column is None and any(fields[n] is not rows.fields[n] for n in own.field.parts):
                crossed = own.encode(encoder.cross_keys(own.field, fields))
                fields[index] = replace(crossed, past=fields[index][order].past)
        rises[column] = loss(rows, model.logits(replace(rows, fields=tuple(fields))), "logloss") - intact
    return dict(sorted(rises.items(), key=lambda entry: -entry[1]))


def drift(prepared: Prepared, importances: Mapping[str, float]) -> list[ColumnDrift]:
    """The test rows beside the training rows, or the validation rows if there are none."""
    if not can_extend(prepared):
        return []
    facts = prepared.facts
    rows = slice(len(prepared.rows) - (facts.n_test or facts.n_valid), None)
    stability = Stability(prepared.encoder)
    stability.add(prepared.rows[rows], lambda field: prepared.keys(field)[rows])
    return stability.columns(importances)


def calibration_bins(rows: Rows, logits: Array) -> list[tuple[float, float, float]]:
    rows, logits = first_label(rows, logits)
    predicted, outcomes = rows.task.reliability(rows.labels, logits)
    bins = []
    for part in np.array_split(np.argsort(predicted), _N_BINS):
        weights = np.ones(len(part)) if rows.weights is None else rows.weights[part]
        if weights.sum():
            shares = weights / weights.sum()
            observed = np.average(outcomes[part], weights=weights.astype(float))
            error = np.sqrt((shares @ (outcomes[part] - observed) ** 2) * (shares @ shares))
            bins.append((shares @ predicted[part], observed, error))
    return bins


def diagram(model: Model) -> Diagram:
    predictor = model.parts[0].predictor
    if not isinstance(predictor, NetworkPredictor):
        size = f"{sum(predictor.n_trees)} of them" if isinstance(predictor, TreesPredictor) else ""
        return Diagram(inputs=[f"{predictor.n_fields} fields"], towers=[[[(predictor.kind, size)]]])
    spec = predictor.network.spec
    n_crosses = sum(own.field.kind == "cross" for own in model.encoder.fields)
    inputs = {
        f"{len(spec.fields) - n_crosses} fields": True,
        f"{n_crosses} crosses": n_crosses,
        f"embeddings of {spec.embedding_size}": spec.embedding_size,
        "click rates": spec.rates,
        "counts": spec.counts,
        f"the past of {spec.past and len(spec.past.followed)} fields": spec.past,
        "piecewise-linear numbers": spec.numbers == "piecewise",
        f"history by {spec.history and spec.history.encoder}": spec.history,
        f"co-occurrence of {len(spec.cooccurring)} fields": spec.cooccurring,
        "side vectors": spec.with_vectors,
        f"labels share by {spec.heads and spec.heads.sharing}": spec.heads and len(spec.heads.widths) > 1,
        f"{len(spec.pairs)} pairs": spec.pairs,
        f"{len(spec.triples)} triples": spec.triples,
    }

    def described(block: BlockSpec) -> tuple[str, str]:
        shown = {
            name: round(v, 2) if isinstance(v, float) else v
            for name, v in block.settings.items()
            if name in block.block.SPACE
        }
        return block.kind, ", ".join(f"{name} {value}" for name, value in shown.items())

    towers = [[list(map(described, stage)) for stage in tower.stages] for tower in spec.towers]
    return Diagram(inputs=[text for text, is_used in inputs.items() if is_used], towers=towers)
