"""The report's charts."""

import io
import warnings
from collections.abc import Sequence

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

from autoctr.training.metrics import Scores
from autoctr.tuning.record.summary import Summary

_INK, _GREY, _BLUE, _ORANGE = "#334155", "#94a3b8", "#2563eb", "#ea580c"


def as_svg(figure: Figure) -> Markup:
    """Matplotlib escapes the text that it writes."""
    text = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings(action="ignore"):
        figure.savefig(text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return Markup(text.getvalue()[text.getvalue().index("<svg") :])


def progress(summary: Summary) -> Figure:
    figure, axes = _chart("minutes of training", _metric_name(summary), width=9.5)
    ended = sorted(
        (t for t in summary.trials if t.finished_at and t.metrics), key=lambda t: t.finished_at or 0
    )
    # Time in which no trial ran, as between a stop and a resume, is left out.
    gaps = np.diff([trial.finished_at or 0 for trial in ended], prepend=0)
    minutes = np.cumsum(np.minimum(gaps, [trial.curve[-1].busy_seconds for trial in ended])) / 60
    values = np.array([_value(trial.scores, summary) for trial in ended])
    is_complete = np.array([trial.state == "complete" for trial in ended])
    best = (np.minimum if summary.metric == "logloss" else np.maximum).accumulate(values[is_complete])
    axes.scatter(
        minutes[is_complete], values[is_complete], s=22, color=_BLUE, alpha=0.55, lw=0, label="trial"
    )
    if not is_complete.all():
        axes.scatter(
            minutes[~is_complete], values[~is_complete], s=18, color=_GREY, marker="x", lw=1, label="pruned"
        )
    axes.step(
        np.append(minutes[is_complete], minutes[-1]),
        np.append(best, best[-1]),
        where="post",
        color=_BLUE,
        label="best so far",
    )
    references = [
        (summary.baseline and summary.baseline.valid, _GREY, "tuned LR"),
        (summary.valid, _ORANGE, "winner"),
    ]
    for scores, colour, label in references:
        if scores:
            axes.axhline(_value(scores, summary), color=colour, linestyle="--", lw=1.2, label=label)
    axes.set_xlim(left=0)
    _zoom(axes, values[is_complete], [_value(scores, summary) for scores, *_ in references if scores])
    figure.legend(loc="outside right upper", frameon=False, labelcolor=_INK)
    return figure


def frontier(summary: Summary) -> Figure:
    figure, axes = _chart("ms for 100 raw rows, on one core", _metric_name(summary))
    complete = [trial for trial in summary.trials if trial.state == "complete"]
    values = np.array([_value(trial.scores, summary) for trial in complete])
    axes.scatter(
        [trial.metrics["latency_ms"] for trial in complete],
        values,
        s=22,
        color=_BLUE,
        alpha=0.45,
        lw=0,
        label="trial",
    )
    for (name, choice), marker in zip(summary.choices.items(), "*Ds", strict=False):
        size = 150 if marker == "*" else 36
        axes.scatter(
            choice.latency_ms,
            _value(choice.valid, summary),
            s=size,
            marker=marker,
            color=_ORANGE,
            lw=0,
            label=name,
        )
    shortest, longest = axes.dataLim.intervalx
    if longest > 3 * shortest:
        axes.set_xscale("log")
        axes.xaxis.set(
            major_locator=LogLocator(subs=(1, 1.5, 2, 3, 5, 7)),
            major_formatter=FormatStrFormatter("%g"),
            minor_formatter=NullFormatter(),
        )
    _zoom(axes, values, [_value(choice.valid, summary) for choice in summary.choices.values()])
    figure.legend(
        loc="outside upper center",
        ncols=4,
        frameon=False,
        labelcolor=_INK,
        handletextpad=0.1,
        columnspacing=1,
    )
    return figure


def calibration(bins: Sequence[tuple[float, float, float]]) -> Figure:
    figure, axes = _chart("predicted click rate", "observed click rate")
    predicted, observed, errors = np.array(bins).T
    axes.axline((predicted[0], predicted[0]), slope=1, color=_GREY, linestyle="--", lw=1.2)
    axes.errorbar(predicted, observed, 1.96 * errors, fmt="o", color=_BLUE, markersize=4.5, lw=1.2)
    return figure


def _chart(x_label: str, y_label: str, width: float = 4.8) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(width, 3.3), layout="constrained")
    axes = figure.subplots()
    axes.set_xlabel(x_label, color=_INK)
    axes.set_ylabel(y_label, color=_INK)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[:].set_color(_GREY)
    axes.tick_params(which="both", color=_GREY, labelcolor=_INK, labelsize=9)
    axes.grid(color="#eef2f7")
    axes.set_axisbelow(True)
    return figure, axes


def _zoom(axes: Axes, values: np.ndarray, references: list[float]) -> None:
    """A few failures would otherwise squeeze all that matters into a line."""
    low, high = np.percentile(values, [25, 75])
    shown = [*values[(values >= low - 3 * (high - low)) & (values <= high + 3 * (high - low))], *references]
    margin = 0.08 * np.ptp(shown) + 1e-4
    axes.set_ylim(min(shown) - margin, max(shown) + margin)


def _metric_name(summary: Summary) -> str:
    return "validation log loss" if summary.metric == "logloss" else "validation AUC"


def _value(scores: Scores, summary: Summary) -> float:
    return getattr(scores, summary.metric)
