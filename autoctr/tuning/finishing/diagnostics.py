"""What the report says about a finished model: which columns it needs, and whether its odds are right."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from autoctr.dataset.facts import ColumnDrift
from autoctr.dataset.prepared import Prepared, can_extend
from autoctr.features.sources import sources_by_field
from autoctr.monitoring.stability import Stability
from autoctr.rows import Dataset, Rows, sample_of
from autoctr.runtime.plan import ScoringPlan
from autoctr.tasks.task import Array, Measurement, clusterings_of
from autoctr.training.metrics import first_label
from autoctr.tuning.finishing.retrain import learner_of
from autoctr.tuning.record.summary import Diagram
from autoctr.tuning.space.settings import TrialSettings

_IMPORTANCE_CELLS = 200_000
_N_BINS = 10


def importances(model: ScoringPlan, rows: Rows) -> dict[str, Measurement]:
    """The rise in log loss when a column is shuffled with the features that are built from it.

    The crosses that hold any of those are made anew.
    """
    encoder = model.encoder
    shuffled_by = [
        sources if fitted.field.is_built else {fitted.field.source}
        for fitted, sources in zip(encoder.fields, sources_by_field(encoder), strict=True)
    ]
    names = [column.name for column in encoder.inputs] + [entry.name for entry in encoder.schema.derived]
    columns = [name for name in names if any(name in sources for sources in shuffled_by)]
    rows = sample_of(rows, _IMPORTANCE_CELLS // len(columns))
    order = np.random.default_rng(0).permutation(len(rows))
    intact = _loss(rows, model.logits(rows))
    rises = {}
    for column in columns:
        fields = list(rows.fields)
        for index, field in enumerate(encoder.fields):
            if column in shuffled_by[index]:
                fields[index] = fields[index][order]
            elif field.field.source is None and any(
                fields[n] is not rows.fields[n] for n in field.field.parts
            ):
                crossed = field.encode(encoder.cross_keys(field.field, fields))
                fields[index] = replace(crossed, past=fields[index][order].past)
        rises[column] = _loss(rows, model.logits(replace(rows, fields=tuple(fields)))) - intact
    return dict(sorted(rises.items(), key=lambda entry: -entry[1].value))


def _loss(rows: Rows, logits: Array) -> Measurement:
    rows, logits = first_label(rows, logits)
    return rows.task.measurements(rows, rows.with_position(logits))[rows.task.loss_name]


def last_part(prepared: Prepared) -> slice:
    """The test rows, or else the validation rows."""
    return slice(len(prepared.rows) - (prepared.facts.n_test or prepared.facts.n_valid), None)


def drift(prepared: Prepared, importances: Mapping[str, float]) -> list[ColumnDrift]:
    """The test rows beside the training rows, or the validation rows if there are none."""
    if not can_extend(prepared):
        return []
    rows = last_part(prepared)
    stability = Stability(prepared.encoder)
    stability.add(prepared.rows[rows], lambda field: prepared.keys(field, rows.start))
    return stability.columns(importances)


def calibration_bins(rows: Rows, logits: Array) -> list[tuple[float, float, float]]:
    rows, logits = first_label(rows, logits)
    predicted, outcomes = rows.task.reliability(rows.labels, logits)
    clusterings = clusterings_of(rows)
    bins = []
    for part in np.array_split(np.argsort(predicted), _N_BINS):
        weights = np.ones(len(part)) if rows.weights is None else rows.weights[part].astype(float)
        if weights.sum():
            observed = Measurement.of_mean(outcomes[part], weights, tuple(keys[part] for keys in clusterings))
            bins.append(
                (np.average(predicted[part], weights=weights), observed.value, observed.standard_error)
            )
    return bins


def diagram(model: ScoringPlan, data: Dataset) -> Diagram:
    part = model.parts[0]
    n_features = TrialSettings.from_parameters(part.parameters).n_features
    counts = {
        "fields": data.n_plain_fields - len(data.built),
        "built features": len(data.built[:n_features]),
        "crosses": len(model.encoder.crosses),
    }
    fields = [f"{count} {sort}" for sort, count in counts.items() if count]
    learner = learner_of(part, data)
    outline = learner.outline(part.predictor, fields)
    tuples = [[model.encoder.fields[place].field.name for place in places] for places in learner.tuples]
    return Diagram(inputs=outline.inputs, towers=outline.towers, tuples=tuples)
