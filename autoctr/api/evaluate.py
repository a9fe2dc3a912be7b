"""Measures a model on labelled rows: as a whole, by segment, and for drift."""

import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import Field

from autoctr.api.candidates import CandidateOptions, Candidates
from autoctr.api.levels import checked_negative_rate, require_unsampled, unsampled
from autoctr.api.load import ModelName, plan_of, with_lineage
from autoctr.api.model import RawRows
from autoctr.api.reading import opened_for, parse_options_of
from autoctr.api.scoring import MIN_NEW_ROWS, Scored, has_both_classes, n_impressions, with_classes_of
from autoctr.config import Config, describe_time
from autoctr.dataset.facts import ColumnDrift
from autoctr.dataset.feedback import require_live
from autoctr.dataset.roles.guessing import guess_column
from autoctr.errors import DriftWarning, InputError, StaleWarning
from autoctr.reporting.notebook import drift_frame
from autoctr.reporting.tables import METRICS
from autoctr.rows import MISSING_KEY, Rows
from autoctr.schema import Schema, find_column, name_key
from autoctr.tasks.task import Array
from autoctr.training.metrics import FinalScores, final_scores, first_label, loss
from autoctr.tuning.record.comparison import TopChoice
from autoctr.values.cells import to_text
from autoctr.values.parsing import column_names, parse_table, with_fields
from autoctr.values.table import Table

MAX_SEGMENTS = 30
_MISSING = "(missing)"
_OTHERS = "(all others)"
_GUESSING_ROWS = 10_000
_N_QUANTILES = 10
_MAX_DAYS = 92

_SegmentCodes = tuple[Array, list[str]]
"""Each row's segment, and the segments' names."""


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
    rows_left_out: int = 0
    """The rows that are not scored, since the model has learned from them or may have."""
    unknown_classes: dict[str, float] = {}  # noqa: RUF012
    """For each label that has any: the share of the rows whose class the model lacks, and so gets wrong."""
    latest_outcome: str | None = None
    """The time of the latest outcome that a live model knows."""
    age: float | None = None
    """The seconds from then to the newest row."""
    replayed: FinalScores | None = Field(None, repr=False)
    """A live model's scores if it were given each row's outcome after the feedback delay."""
    top_choice: TopChoice | None = Field(None, repr=False)
    """Set for clicks in requests."""
    drift: tuple[ColumnDrift, ...] = Field(repr=False)
    segments: tuple[Segment, ...] = Field((), repr=False)

    def frame(self, table: str = "segments") -> pd.DataFrame:
        """The `segments` or the `drift`, as a pandas frame."""
        if table == "drift":
            return drift_frame(self.drift)
        if table != "segments":
            raise InputError(f"unknown table {table!r}; choose from segments, drift")
        return pd.DataFrame(
            segment.model_dump(exclude={"scores"})
            | (segment.scores.model_dump(include=set(METRICS), exclude_none=True) if segment.scores else {})
            for segment in self.segments
        )


def evaluate(
    model: ModelName,
    data: RawRows,
    *,
    by: str | None = None,
    replay: bool = False,
    request: str | None = None,
    propensity: str | None = None,
    was_shown: str | None = None,
    negative_rate: float | None = None,
    encoding: str | None = None,
    date_order: str | None = None,
    decimal: str | None = None,
) -> Evaluation:
    """Score a model, or a name that `load` finds, on labelled rows that it has not learned from.

    The result's `frame("segments")` has the scores for each value of `by`, and `frame("drift")` the drift.
    For rows in requests, its `top_choice` has the click rate of the row that the model puts first.
    """
    parse_options = parse_options_of(encoding, date_order, decimal)
    loaded = with_lineage(plan_of(model).require_scorer(), model)
    encoder = loaded.encoder
    if replay:
        require_live(encoder)
    kept = checked_negative_rate(1 if negative_rate is None else negative_rate, encoder.schema)
    all_rows = opened_for(encoder, data, parse_options, labelled=True)
    candidates = Candidates(all_rows, loaded, CandidateOptions(request, propensity, was_shown), kept)
    candidates.require_blind(loaded, "the model")
    table = candidates.shown_of(all_rows)
    with warnings.catch_warnings(action="ignore", category=StaleWarning):  # The result has the age.
        whole = candidates.in_requests(Scored.of(loaded, [table], replays=replay, negative_rate=kept))
    is_new = whole.known.is_new
    scored = whole[is_new]
    n_scored, n_rows = n_impressions(scored.rows), n_impressions(whole.rows)
    if n_scored < min(n_rows, MIN_NEW_ROWS) or not has_both_classes(scored.rows):
        raise InputError(whole.describe_known("the model"))
    if negative_rate is None:
        require_unsampled(scored.rows, [loaded])
    rows = unsampled(scored.rows, kept)
    evaluation = Evaluation(
        **dict(final_scores(rows, scored.logits)),
        rows=n_scored,
        rows_left_out=n_rows - n_scored,
        unknown_classes=_unknown_classes(scored, table),
        drift=scored.drift,
        segments=() if by is None else _segments(scored, table, str(by), kept),
    )
    if candidates.has_requests:
        logits = candidates.logits(whole, all_rows, replays=replay)
        [top_choice] = candidates.top_choices(whole, logits, [("the model", logits)], is_new).each
        evaluation = evaluation.replace(top_choice=top_choice)
    if not encoder.is_live:
        return evaluation
    fed = whole
    if not replay:
        with warnings.catch_warnings(action="ignore"):  # They have been given.
            fed = Scored.of(loaded, [table], replays=True, negative_rate=kept)
    return evaluation.replace(
        latest_outcome=describe_time(encoder.latest_outcome),
        age=float(np.nanmax(scored.times - encoder.latest_outcome, initial=0)),
        replayed=final_scores(rows, fed.table_logits[scored.places]),
    )


def _unknown_classes(scored: Scored, table: Table) -> dict[str, float]:
    schema = scored.model.encoder.schema
    shares = {}
    for label, rows in zip(schema.labels, scored.rows.by_label, strict=True):
        if label.task == "class" and (share := float(np.mean(rows.labels == len(label.classes)))):
            shares[label.name] = share
            names = with_classes_of(table, schema, label).classes[len(label.classes) :]
            warnings.warn(
                f"{share:.1%} of the rows have a {label.name!r} that the model cannot predict, and count as "
                f"wrong: {', '.join(map(repr, names))}. A refit without --warm learns new classes.",
                DriftWarning,
                stacklevel=3,
            )
    return shares


def _segments(scored: Scored, table: Table, by: str, negative_rate: float) -> list[Segment]:
    codes, names = _segments_of(table, scored.model.encoder.schema, by)
    segments = []
    for code, name in enumerate(names):
        segment = scored[np.flatnonzero(codes[scored.places] == code)]
        weights = segment.rows.by_label[0].weights
        if len(segment.rows) and (weights is None or weights.any()):
            segments.append(_segment(name, unsampled(segment.rows, negative_rate), segment.logits))
    return segments


def _segment(name: str, rows: Rows, logits: Array) -> Segment:
    first, first_logits = first_label(rows, logits)
    predicted, observed = first.task.reliability(first.labels, first_logits)
    return Segment(
        name=name,
        rows=n_impressions(rows),
        click_rate=np.average(observed, weights=first.weights),
        predicted=np.average(predicted, weights=first.weights),
        logloss=loss(first, first_logits, "logloss"),
        scores=final_scores(rows, logits) if has_both_classes(rows) else None,
    )


def _segments_of(table: Table, schema: Schema, wanted: str) -> _SegmentCodes:
    """Parts the rows by value, by tenth of a number, or by day. The column need not be the model's."""
    table = with_fields(table, schema)
    names = column_names(table, schema)
    position = find_column(wanted, names, "column to group by")
    column = next(
        (read for read in schema.features if name_key(read.name) == name_key(names[position])), None
    )
    if column is None:
        column = guess_column(names[position], table.head(_GUESSING_ROWS).column(position), table, None)
    if column.holds_lists:
        raise InputError(f"{column.name!r} holds lists, so a row is in no one segment; choose another column")
    if column.role not in ("number", "time"):
        column = column.replace(role="category", hash_buckets=None)
    if table.has_header:
        others = (other for other in schema.columns if other.name != column.name)
        schema = schema.replace(columns=(*others, column))
    values = np.concatenate(
        [np.asarray(batch[column.name]) for batch in parse_table(table, schema, [column])]
    )
    if column.role == "category":
        return _by_value(values, (batch.column(position) for batch in table.batches()))
    return _days(values) if column.role == "time" else _ranges(values)


def _by_value(keys: Array, batches: Iterator[pa.Array]) -> _SegmentCodes:
    """The commonest values come first, each named as its first row spells it."""
    distinct, firsts, codes, counts = np.unique(
        keys, return_index=True, return_inverse=True, return_counts=True
    )
    shown = np.lexsort([firsts, -counts])[:MAX_SEGMENTS]
    texts: dict[int, str] = {}
    n_before = 0
    for cells in batches:
        rows = [row for row in firsts[shown] if n_before <= row < n_before + len(cells)]
        texts |= {row: to_text(cells.slice(row - n_before, 1))[0].as_py() for row in rows}
        n_before += len(cells)
        if len(texts) == len(shown):
            break
    names = [_MISSING if distinct[code] == MISSING_KEY else texts[firsts[code]].strip() for code in shown]
    segments = np.full(len(distinct), len(shown))
    segments[shown] = np.arange(len(shown))
    return segments[codes], [*names, _OTHERS] if len(distinct) > len(shown) else names


def _days(seconds: Array) -> _SegmentCodes:
    """Days in UTC, or months where the days are too many to read."""
    moments = pd.to_datetime(seconds, unit="s")
    days = moments.to_period("D")
    periods = pd.Categorical(days if days.nunique() <= _MAX_DAYS else moments.to_period("M"))
    return _with_missing(periods.codes, list(map(str, periods.categories)))


def _ranges(numbers: Array) -> _SegmentCodes:
    series = pd.Series(numbers)
    is_few = series.nunique() <= MAX_SEGMENTS
    tenths = series if is_few else pd.qcut(series, _N_QUANTILES, labels=False, duplicates="drop")
    bounds = series.groupby(tenths).agg(["min", "max"]).to_numpy()
    names = [" to ".join(dict.fromkeys(map(_digits, pair))) for pair in bounds]
    return _with_missing(pd.Categorical(tenths).codes, names)


def _digits(number: float) -> str:
    return f"{number:.0f}" if number.is_integer() else f"{number:.7g}"


def _with_missing(codes: Array, names: list[str]) -> _SegmentCodes:
    return np.where(codes < 0, len(names), codes), [*names, _MISSING]
