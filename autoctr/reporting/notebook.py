"""A search as a notebook shows it: a few lines of text, a block of HTML, and pandas frames."""

import math
from collections.abc import Callable, Iterable, Sequence
from html import escape
from typing import TYPE_CHECKING, Any

from autoctr.dataset.facts import ColumnDrift
from autoctr.errors import InputError
from autoctr.reporting import tables
from autoctr.reporting.calibration import bins_of
from autoctr.reporting.outcomes import best_first, describe_progress, training_rows
from autoctr.reporting.tables import METRICS, TextTable
from autoctr.training.metrics import Scores
from autoctr.tuning.record.summary import Diagnostics, Summary, model_name, ranked

if TYPE_CHECKING:
    import pandas as pd

_N_TRIALS = 5
_N_FEATURES = 3


def as_text(summary: Summary) -> str:
    lines = [f"{describe_progress(summary)}."]
    scores = summary.test or summary.valid or (summary.best and summary.best.scores)
    if scores:
        rows = "test" if summary.test else "validation"
        lines.append(f"On {rows} rows: {scores.text}.")
    lines += _verdict(summary)
    if summary.comparison:
        lines.append(tables.describe_gain(summary))
    if summary.features:
        lines.append(
            f'Built features: {len(summary.features)}, in `.frame("features")`. These save most log loss:'
        )
        lines += [
            f"  {saved}  {name}" for name, saved in tables.feature_table(summary.features).rows[:_N_FEATURES]
        ]
    if n_warnings := len(_warnings(summary)):
        lines.append(f"Warnings: {n_warnings}, in `.rows.warnings`.")
    return "\n".join(lines)


def as_html(summary: Summary) -> str:
    parts = [f"<p><b>{escape(describe_progress(summary))}.</b> {escape(' '.join(_verdict(summary)))}</p>"]
    notes = tables.result_notes(summary) if summary.comparison else []
    if summary.comparison:
        shown = (tables.shipped_table, tables.gain_table, tables.member_table)
        parts += [_table(table_of(summary)) for table_of in shown]
    if (winner := summary.test or summary.valid) and winner.labels:
        parts.append(_table(tables.label_table(winner, summary.comparison)))
    if summary.refit and summary.refit.comparison:
        parts.append(_table(tables.head_to_head_table(summary.refit.comparison)))
        notes += summary.refit.comparison.notes
    parts += [f"<p>{escape(note)}</p>" for note in notes]
    parts += [f"<p><b>Warning:</b> {escape(warning)}</p>" for warning in _warnings(summary)]
    if summary.features:
        built = _table(tables.feature_table(summary.features))
        parts.append(f"<details><summary>Built features: {len(summary.features)}</summary>{built}</details>")
    if summary.best:
        parts.append(
            _table(tables.trial_table(ranked(summary.trials, summary.metric)[:_N_TRIALS], summary.metric))
        )
    parts.append(
        "<p><code>.predict(rows)</code> scores rows, and <code>.frame()</code> gives the leaderboard.</p>"
    )
    return "\n".join(parts)


def _verdict(summary: Summary) -> list[str]:
    comparison = summary.refit.comparison if summary.refit else summary.comparison
    return [comparison.sentence] if comparison else list(summary.damage)


def _warnings(summary: Summary) -> tuple[str, ...]:
    return summary.rows.warnings if summary.rows else ()


def _table(content: TextTable) -> str:
    sides = ["right" if heading.startswith(">") else "left" for heading in content.headings]

    def line(tag: str, cells: list[str]) -> str:
        inner = (
            f'<{tag} style="text-align: {side}">{escape(cell)}</{tag}>'
            for side, cell in zip(sides, cells, strict=True)
        )
        return f"<tr>{''.join(inner)}</tr>"

    head = line("th", [heading.removeprefix(">") for heading in content.headings])
    body = "".join(line("td", row) for row in content.rows)
    table = f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"
    return f'<div style="overflow-x: auto">{table}</div>'


def frame_of(rows: Iterable[Any], columns: Sequence[str] | None = None) -> "pd.DataFrame":
    import pandas as pd  # `show` would wait for it.

    return pd.DataFrame(list(rows), columns=columns)


def leaderboard(summary: Summary) -> "pd.DataFrame":
    """The models that ship, and then the trials with the baseline in its place among them."""
    shipped = [
        {"model": name, "latency_ms": choice.latency_ms, "size_mb": choice.size_mb}
        | _scores(choice.valid, choice.test)
        for name, choice in summary.choices.items()
    ]
    if summary.refit:
        shipped.append({"model": summary.name, **_scores(summary.valid, summary.test)})
    weights = {member.trial: member.weight for member in summary.winner}
    trials = best_first(summary)
    n_rows = training_rows(summary)
    rows = [
        {
            "model": model_name(trial),
            "trial": trial.number,
            "state": trial.state,
            "rows": n_rows.get(trial.number),
            **_scores(trial.scores if trial.curve else None, None),
            **{name: trial.metrics[name] for name in ("latency_ms", "size_mb") if name in trial.metrics},
            "weight_in_winner": weights.get(trial.number),
            "params": trial.params,
        }
        for trial in trials
    ]
    if baseline := summary.baseline:
        loss = baseline.valid.loss(summary.metric)
        place = sum(
            trial.scores.loss(summary.metric) <= loss for trial in trials if trial.state == "complete"
        )
        scores = _scores(baseline.valid, baseline.test)
        rows.insert(place, {"model": "baseline", **scores, "weight_in_winner": weights.get(None)})
    scored = [f"{part}_{name}" for part in ("valid", "test") for name in METRICS]
    scored = [name for name in scored if any(name in row for row in (*shipped, *rows))]
    costs = ["latency_ms", "size_mb"]
    columns = ["model", "trial", "state", "rows", *scored, *costs, "weight_in_winner", "params"]
    types = {"trial": "Int64", "rows": "Int64", "weight_in_winner": "float64"}
    return frame_of([*shipped, *rows], columns).astype(types).drop(columns=[] if n_rows else ["rows"])


def features(summary: Summary) -> "pd.DataFrame":
    rows = [(found.name, found.loss_saved, found.standard_error) for found in summary.features]
    return frame_of(sorted(rows, key=lambda row: -row[1]), ["feature", "logloss_saved", "standard_error"])


def importances(summary: Summary) -> "pd.DataFrame":
    diagnostics = _diagnostics(summary)
    errors = diagnostics.importance_errors
    rows = ((name, rise, errors.get(name, math.nan)) for name, rise in diagnostics.importances.items())
    return frame_of(rows, ["column", "logloss_rise", "standard_error"])


def interactions(summary: Summary) -> "pd.DataFrame":
    rows = ((one.fields, one.loss_saved, one.found_by, one.standard_error) for one in summary.interactions)
    return frame_of(rows, ["fields", "logloss_saved", "found_by", "standard_error"])


def calibration(summary: Summary) -> "pd.DataFrame":
    diagnostics = _diagnostics(summary)
    assert summary.rows is not None
    columns = ["predicted", "click_rate", "standard_error", "low", "high"]
    return frame_of(bins_of(diagnostics, summary.rows), columns)


def drift(summary: Summary) -> "pd.DataFrame":
    return drift_frame(summary.refit.drift if summary.refit else _diagnostics(summary).drift)


def drift_frame(columns: Sequence[ColumnDrift]) -> "pd.DataFrame":
    rows = (dict(column) | {"weighted_psi": column.weighted} for column in columns)
    return frame_of(rows, [*ColumnDrift.model_fields, "weighted_psi"])


TABLES: dict[str, Callable[[Summary], "pd.DataFrame"]] = {
    table.__name__: table for table in (leaderboard, features, importances, interactions, calibration, drift)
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
