"""The report's charts and MLflow's heat map. Each is drawn as wide as it is shown, so text keeps its size."""

import io
import textwrap
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, MaxNLocator, NullFormatter

from autoctr.tasks.task import Array
from autoctr.training.metrics import LOWER_IS_BETTER, METRIC_TITLES, FinalScores, Metric, Scores
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.record.summary import Summary, TrialSummary

NARROW = 350
WIDE = 860
"""Widths in pixels: that of a phone's page, and that of a desktop's."""
_HEIGHT = 300
_TEXT_PIXELS = 12.5
_PIXELS_PER_INCH = 72
"""Matplotlib writes an SVG in points, each of which the page shows as about one pixel."""
_INK = "#334155"
_GREY = "#94a3b8"
_BLUE = "#2563eb"
_ORANGE = "#ea580c"
_CHOICE_MARKERS = {"winner": ("*", 150), "single": ("D", 36), "light": ("s", 36)}
_MAX_FIELDS = 20
_MAX_NAME_CHARACTERS = 28
_LINE_CHARACTERS = 64


def as_svg(figure: Figure) -> Markup:
    """Return the figure as markup that is safe in a page: Matplotlib escapes the text that it writes."""
    buffer = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings(action="ignore"):
        figure.savefig(buffer, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    document = buffer.getvalue()
    return Markup(document[document.index("<svg") :])


def progress(summary: Summary, width: int = WIDE) -> Figure:
    """Draw each complete or pruned trial's score by when it ended. Some trial must be complete."""
    metric = summary.metric
    figure, axes = _chart("minutes of training", f"validation {METRIC_TITLES[metric]}", width)
    ended = [trial for trial in summary.trials if trial.state in ("complete", "pruned")]
    ended.sort(key=lambda trial: trial.finished_at or 0)
    minutes = _minutes_of_training(ended)
    values = np.array([_value(trial.scores, metric) for trial in ended])
    is_complete = np.array([trial.state == "complete" for trial in ended])

    axes.scatter(minutes[is_complete], values[is_complete], 22, _BLUE, alpha=0.55, lw=0, label="trial")
    if not is_complete.all():
        axes.scatter(minutes[~is_complete], values[~is_complete], 18, _GREY, marker="x", lw=1, label="pruned")
    losses = [t.blend.loss if t.blend else t.scores.loss(metric) for t in ended if t.state == "complete"]
    best = np.abs(np.minimum.accumulate(losses))  # The loss of any other metric is its negative.
    steps = np.append(minutes[is_complete], minutes[-1])
    axes.step(steps, np.append(best, best[-1]), where="post", color=_BLUE, label="best so far")

    references = [best[-1]]
    baseline, title = (summary.baseline.valid, summary.baseline.model) if summary.baseline else (None, "")
    for scores, colour, label in ((baseline, _GREY, title), (summary.valid, _ORANGE, "winner")):
        if scores:
            references.append(_value(scores, metric))
            axes.axhline(references[-1], color=colour, linestyle="--", lw=1.2, label=label)
    axes.set_xlim(left=0)
    _zoom(axes, minutes, values, references, metric)
    _add_legend(figure, n_columns=6 if width == WIDE else 3)
    return figure


def frontier(summary: Summary) -> Figure:
    """Draw each complete trial's score against its latency, with the models that the search hands over."""
    metric = summary.metric
    figure, axes = _chart("ms for 100 raw rows, on one core", f"validation {METRIC_TITLES[metric]}")
    complete = [trial for trial in summary.trials if trial.state == "complete"]
    latencies = np.array([trial.metrics["latency_ms"] for trial in complete])
    values = np.array([_value(trial.scores, metric) for trial in complete])
    axes.scatter(latencies, values, 22, _BLUE, alpha=0.45, lw=0, label="trial")

    references = []
    for name, choice in summary.choices.items():
        marker, size = _CHOICE_MARKERS.get(name, ("v" if name == "popularity" else "^", 36))
        references.append(_value(choice.valid, metric))
        axes.scatter(choice.latency_ms, references[-1], size, _ORANGE, marker=marker, lw=0, label=name)
    shortest, longest = axes.dataLim.intervalx
    if longest > 5 * shortest:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
        axes.xaxis.set_minor_formatter(NullFormatter())
    _zoom(axes, latencies, values, references, metric)
    _add_legend(figure, n_columns=3)
    return figure


def calibration(bins: Sequence[tuple[float, float, float]], kind: str = "binary") -> Figure:
    what = {"binary": "click rate", "amount": "mean", "class": "accuracy"}[kind]
    figure, axes = _chart(f"predicted {what}", f"observed {what}")
    predicted, observed, errors = np.array(bins).T
    axes.axline((predicted[0], predicted[0]), slope=1, color=_GREY, linestyle="--", lw=1.2)
    axes.errorbar(predicted, observed, 1.96 * errors, fmt="o", color=_BLUE, markersize=4.5, lw=1.2)
    return figure


def _chart(x_label: str, y_label: str, width: int = NARROW) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(width / _PIXELS_PER_INCH, _HEIGHT / _PIXELS_PER_INCH), layout="constrained")
    axes = figure.subplots()
    axes.set_xlabel(x_label, color=_INK, fontsize=_TEXT_PIXELS)
    axes.set_ylabel(y_label, color=_INK, fontsize=_TEXT_PIXELS)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[:].set_color(_GREY)
    axes.tick_params(which="both", color=_GREY, labelcolor=_INK, labelsize=_TEXT_PIXELS)
    axes.ticklabel_format(useOffset=False, style="plain")
    axes.xaxis.set_major_locator(MaxNLocator(width // 80, steps=[1, 2, 5, 10]))
    axes.grid(color="#eef2f7")
    axes.set_axisbelow(True)
    return figure, axes


def _add_legend(figure: Figure, n_columns: int) -> None:
    figure.legend(
        loc="outside upper center",
        ncols=n_columns,
        frameon=False,
        labelcolor=_INK,
        fontsize=_TEXT_PIXELS,
        handlelength=1.1,
        handletextpad=0.3,
        columnspacing=0.8,
    )


def _minutes_of_training(ended: Sequence[TrialSummary]) -> Array:
    """Return when each trial ended, without the time in which none ran, as between a stop and a resume."""
    gaps = np.diff([trial.finished_at or 0 for trial in ended], prepend=0)
    durations = [trial.curve[-1].busy_seconds for trial in ended]
    return np.cumsum(np.minimum(gaps, durations)) / 60


def _zoom(axes: Axes, places: Array, values: Array, references: list[float], metric: Metric) -> None:
    """Fit the scale to all but the far worse trials, and draw those as arrowheads on its edge.

    They would otherwise squeeze all that matters into a line.
    """
    low, high = np.percentile(values, [25, 75])
    reach = 3 * (high - low)
    if metric in LOWER_IS_BETTER:
        is_far = values > max([high + reach, *references])
    else:
        is_far = values < min([low - reach, *references])
    shown = [*values[~is_far], *references]
    margin = 0.08 * np.ptp(shown) + 1e-4
    bottom = min(shown) - margin
    top = max(shown) + margin
    axes.set_ylim(bottom, top)
    if is_far.any():
        edge, marker = (top, "^") if metric in LOWER_IS_BETTER else (bottom, "v")
        heights = np.full(is_far.sum(), edge)
        label = f"{is_far.sum()} off the scale"
        axes.scatter(places[is_far], heights, 36, _INK, marker=marker, lw=0, clip_on=False, label=label)


def _value(scores: Scores, metric: Metric) -> float:
    """Return the score as a trial's is taken, which is with the position if the log has one."""
    if isinstance(scores, FinalScores) and scores.with_position:
        scores = scores.with_position
    return getattr(scores, metric)


@dataclass(frozen=True)
class PairSavings:
    """The log loss that pairs of fields surely save. A larger interaction says nothing about its pairs."""

    names: list[str]
    savings: Array
    """A symmetric matrix over `names`, with 0 where no saving is sure."""
    n_left_out: int
    """How many more fields are in some pair that helps."""

    @classmethod
    def of(cls, findings: Findings, max_fields: int) -> "PairSavings":
        """Keep the fields of the strongest pairs."""
        pairs = [found for found in findings.interactions if len(found.fields) == 2]
        fields = list(dict.fromkeys(name for pair in pairs for name in pair.fields))
        savings = np.zeros((len(fields), len(fields)))
        for pair in pairs:
            first, second = map(fields.index, pair.fields)
            savings[first, second] = pair.loss_saved
        savings = savings + savings.T
        return cls(fields[:max_fields], savings[:max_fields, :max_fields], len(fields[max_fields:]))

    @property
    def has_long_names(self) -> bool:
        """Such names are numbered and written out once. Built features' begin alike, and so cannot be cut."""
        return any(len(name) > _MAX_NAME_CHARACTERS for name in self.names)


def draw_interactions(findings: Findings, folder: Path) -> None:
    if findings.autofis.n_pairs_searched or findings.crosses.n_evaluations:
        with warnings.catch_warnings(action="ignore"):  # A name may have letters that the font lacks.
            _heat_map(PairSavings.of(findings, _MAX_FIELDS)).savefig(folder / "interactions.png", dpi=120)


def _heat_map(pairs: PairSavings) -> Figure:
    side = 3.5 + 0.2 * len(pairs.names)
    are_long = pairs.has_long_names
    figure = Figure(figsize=(side + (5.5 if are_long else 1.5), side), layout="constrained")
    if not pairs.names:
        figure.text(0.5, 0.5, "No pair of fields surely helps", horizontalalignment="center")
        return figure
    axes = figure.subplots()
    cells = axes.pcolormesh(np.ma.masked_equal(pairs.savings, 0), cmap="Blues", vmin=0, edgecolors="#e2e8f0")
    across = down = pairs.names
    if are_long:
        across = [str(number) for number in range(1, len(pairs.names) + 1)]
        lines = (textwrap.fill(name, _LINE_CHARACTERS, max_lines=2) for name in pairs.names)
        down = [f"{text}  {number}" for text, number in zip(lines, across, strict=True)]
    centres = np.arange(len(pairs.names)) + 0.5
    axes.set_xticks(centres, across, rotation=0 if are_long else 90, parse_math=False)
    axes.set_yticks(centres, down, fontsize=9 if are_long else None, parse_math=False)
    axes.tick_params(length=0)
    axes.invert_yaxis()
    axes.set_aspect("equal")
    axes.spines[:].set_visible(False)
    figure.colorbar(cells, label="log loss saved by the pair", shrink=0.7)
    return figure
