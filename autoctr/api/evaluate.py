"""Measures a model on labelled rows: as a whole, by segment, and for drift."""

import numpy as np
import pandas as pd
from pydantic import Field

from autoctr.api.load import ModelName, as_model
from autoctr.api.reading import opened_for, parse_options_of
from autoctr.api.scoring import Scored, has_both_classes, n_impressions
from autoctr.api.segments import segments_of
from autoctr.config import Config
from autoctr.data.arrays import Array, Rows
from autoctr.data.prepared.facts import ColumnDrift
from autoctr.errors import InputError
from autoctr.reporting.frames import drift_frame
from autoctr.reporting.tables import METRICS
from autoctr.serving.model import RawRows
from autoctr.training.metrics import FinalScores, final_scores, first_label, loss


class Segment(Config):
    name: str
    rows: int
    click_rate: float
    """For an amount this is the mean, and for a class the accuracy."""
    predicted: float
    """The mean prediction. In a calibrated segment it is the click rate."""
    logloss: float
    """For an amount this is the deviance."""
    scores: FinalScores | None
    """A segment with only one class has no AUC, and none of these."""


class Evaluation(FinalScores):
    rows: int
    """Where rows are counted, the number of impressions."""
    drift: tuple[ColumnDrift, ...] = Field(repr=False)
    segments: tuple[Segment, ...] = Field((), repr=False)

    def frame(self, table: str = "segments") -> pd.DataFrame:
        """The `segments` or the `drift`, as a pandas frame."""
        if table == "drift":
            return drift_frame(self.drift)
        if table != "segments":
            raise InputError(f"unknown table {table!r}; choose from segments, drift")
        return pd.DataFrame(
            own.model_dump(exclude={"scores"})
            | (own.scores.model_dump(include=set(METRICS), exclude_none=True) if own.scores else {})
            for own in self.segments
        )


def evaluate(
    model: ModelName,
    data: RawRows,
    *,
    by: str | None = None,
    encoding: str | None = None,
    date_order: str | None = None,
    decimal: str | None = None,
) -> Evaluation:
    """Score a model, or the one that `load` finds by this name, on a labelled frame or file.

    `by` adds the scores for each value of a column, for each tenth of a number, or for each day of a time.
    A model with a feedback delay goes through the rows in order of time, and stays as it was.
    """
    parse_options = parse_options_of(encoding, date_order, decimal)
    loaded = as_model(model)
    table = opened_for(loaded.encoder, data, parse_options, labelled=True)
    scored = Scored.of(loaded, [table])
    logits = scored.logits
    segments = []
    if by is not None:
        codes, names = segments_of(table, loaded.encoder.schema, str(by))
        for code, name in enumerate(names):
            own = np.flatnonzero(codes[scored.places] == code)
            rows = scored.rows[own]
            weights = rows.by_label[0].weights
            if len(rows) and (weights is None or weights.any()):
                segments.append(_segment(name, rows, logits[own]))
    scores = final_scores(scored.rows, logits)
    return Evaluation(**dict(scores), rows=n_impressions(scored.rows), drift=scored.drift, segments=segments)


def _segment(name: str, rows: Rows, logits: Array) -> Segment:
    first, own = first_label(rows, logits)
    predicted, observed = first.task.reliability(first.labels, own)
    return Segment(
        name=name,
        rows=n_impressions(rows),
        click_rate=np.average(observed, weights=first.weights),
        predicted=np.average(predicted, weights=first.weights),
        logloss=loss(first, own, "logloss"),
        scores=final_scores(rows, logits) if has_both_classes(rows) else None,
    )
