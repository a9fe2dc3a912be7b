"""A search's tables as pandas frames."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from autoctr.dataset.facts import ColumnDrift
from autoctr.errors import InputError
from autoctr.reporting.outcomes import best_first
from autoctr.reporting.tables import METRICS
from autoctr.training.metrics import Scores
from autoctr.tuning.record.summary import Diagnostics, Summary, model_name

if TYPE_CHECKING:
    import pandas as pd


def frame_of(rows: Iterable[Any], columns: Sequence[str] | None = None) -> "pd.DataFrame":
    import pandas as pd  # `show` would wait for it.

    return pd.DataFrame(list(rows), columns=columns)


def leaderboard(summary: Summary) -> "pd.DataFrame":
    """The models that ship, and then the trials with the baseline in its place among them."""
    shipped = [
        {"model": name, **_scores(own.valid, own.test), "latency_ms": own.latency_ms, "size_mb": own.size_mb}
        for name, own in summary.choices.items()
    ]
    if summary.refit:
        shipped.append({"model": summary.name, **_scores(summary.valid, summary.test)})
    weights = {member.trial: member.weight for member in summary.winner}
    trials = best_first(summary)
    rows = [
        {
            "model": model_name(trial),
            "trial": trial.number,
            "state": trial.state,
            **_scores(trial.scores if trial.curve else None, None),
            **{name: trial.metrics[name] for name in ("latency_ms", "size_mb") if name in trial.metrics},
            "weight_in_winner": weights.get(trial.number),
            "params": trial.params,
        }
        for trial in trials
    ]
    if baseline := summary.baseline:
        loss = baseline.valid.loss(summary.metric)
        place = sum(own.state == "complete" and own.scores.loss(summary.metric) <= loss for own in trials)
        scores = _scores(baseline.valid, baseline.test)
        rows.insert(place, {"model": "baseline", **scores, "weight_in_winner": weights.get(None)})
    scored = [f"{part}_{name}" for part in ("valid", "test") for name in METRICS]
    scored = [name for name in scored if any(name in row for row in (*shipped, *rows))]
    columns = ["model", "trial", "state", *scored, "latency_ms", "size_mb", "weight_in_winner", "params"]
    return frame_of([*shipped, *rows], columns).astype({"trial": "Int64", "weight_in_winner": float})


def importances(summary: Summary) -> "pd.DataFrame":
    return frame_of(_diagnostics(summary).importances.items(), ["column", "logloss_rise"])


def interactions(summary: Summary) -> "pd.DataFrame":
    rows = ((own.fields, own.loss_saved, own.found_by) for own in summary.interactions)
    return frame_of(rows, ["fields", "logloss_saved", "found_by"])


def calibration(summary: Summary) -> "pd.DataFrame":
    return frame_of(_diagnostics(summary).calibration, ["predicted", "click_rate", "standard_error"])


def drift(summary: Summary) -> "pd.DataFrame":
    return drift_frame(summary.refit.drift if summary.refit else _diagnostics(summary).drift)


def drift_frame(columns: Sequence[ColumnDrift]) -> "pd.DataFrame":
    rows = (dict(own) | {"weighted_psi": own.weighted} for own in columns)
    return frame_of(rows, [*ColumnDrift.model_fields, "weighted_psi"])


TABLES: dict[str, Callable[[Summary], "pd.DataFrame"]] = {
    table.__name__: table for table in (leaderboard, importances, interactions, calibration, drift)
}


def _scores(valid: Scores | None, test: Scores | None) -> dict[str, float]:
    found = {
        f"{part}_{name}": getattr(scores, name, None)
        for part, scores in (("valid", valid), ("test", test))
        for name in METRICS
    }
    return {name: value for name, value in found.items() if value is not None}


def _diagnostics(summary: Summary) -> Diagnostics:
    if summary.is_retrieval:
        raise InputError("a search for retrieval has only the leaderboard")
    if summary.diagnostics is None:
        why = "is a refit" if summary.refit else f"is {summary.state}"
        raise InputError(f"only a finished search has this table, and {summary.name!r} {why}")
    return summary.diagnostics
