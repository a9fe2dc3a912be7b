"""The report's charts and MLflow's picture. Each is drawn as wide as it is shown, so text keeps its size."""

import io
import textwrap
import warnings
from collections.abc import Mapping, Sequence

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, MaxNLocator, NullFormatter

from autoctr.reporting.bars import Bar
from autoctr.reporting.calibration import CalibrationBin
from autoctr.tasks.task import Array
from autoctr.training.metrics import LOWER_IS_BETTER, METRIC_TITLES, FinalScores, Metric, Scores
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
_SURE = "#60a5fa"
_DOUBTFUL = "#dbeafe"
_ORANGE = "#ea580c"
_CHOICE_MARKERS = {"winner": ("*", 150), "single": ("D", 36), "light": ("s", 36)}
_SKEW = 8
_MAX_BARS = 12
_LINE_CHARACTERS = 60
_MAX_LINES = 5
_LINE_INCHES = 0.17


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
    unit = "users" if summary.is_retrieval else "raw rows"
    figure, axes = _chart(f"ms for 100 {unit}, on one core", f"validation {METRIC_TITLES[metric]}")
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


def calibration(bins: Sequence[CalibrationBin], kind: str) -> Figure:
    what = {"binary": "click rate", "amount": "mean", "class": "accuracy"}[kind]
    figure, axes = _chart(f"predicted {what}", f"observed {what}")
    predicted, observed, _, lows, highs = np.array(bins).T
    ends = (min(predicted.min(), lows.min()), max(predicted.max(), highs.max()))
    axes.plot(ends, ends, color=_GREY, linestyle="--", lw=1.2)
    if predicted.max() > _SKEW * np.median(predicted):  # Rare clicks would crowd into a corner.
        ticks = [float(f"{share**2 * ends[1]:.1g}") for share in (0, 0.2, 0.45, 0.8)]
        roots = (lambda value: np.sign(value) * np.sqrt(np.abs(value)), lambda root: root * np.abs(root))
        axes.set_xscale("function", functions=roots)
        axes.set_yscale("function", functions=roots)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_ticks(ticks, [f"{tick:,g}" for tick in ticks])
    axes.vlines(predicted, lows, highs, color=_BLUE, lw=1.2)
    axes.scatter(predicted, observed, 22, _BLUE, lw=0)
    return figure


def savings(panels: Mapping[str, Sequence[Bar]]) -> Figure:
    """Draw the longest bars of each list under its title, with their intervals."""
    heights = [1.1 + _LINE_INCHES * sum(map(_height, bars[:_MAX_BARS])) for bars in panels.values()]
    figure = Figure(figsize=(10, sum(heights)))
    figure.set_layout_engine("constrained", w_pad=0.15, h_pad=0.15)
    column = figure.subplots(len(panels), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (title, bars) in zip(column, panels.items(), strict=True):
        _draw_bars(axes, bars[:_MAX_BARS])
        more = f", the strongest {_MAX_BARS} of {len(bars)}" if bars[_MAX_BARS:] else ""
        axes.set_title(title + more, loc="left", fontweight="bold")
    return figure


def _draw_bars(axes: Axes, bars: Sequence[Bar]) -> None:
    heights = np.array(list(map(_height, bars)))
    places = np.cumsum(heights) - heights / 2
    values = [bar.value for bar in bars]
    colours = [_SURE if bar.is_sure else _DOUBTFUL for bar in bars]
    axes.barh(places, values, 1.3, xerr=[bar.margin for bar in bars], color=colours, ecolor=_INK)
    axes.set_yticks(places, ["\n".join(_lines(bar)) for bar in bars], parse_math=False)
    for place, bar in zip(places, bars, strict=True):
        axes.text(max(0, bar.reach), place, f"  {bar.remark}", color=_INK, fontsize=8.5, va="center")
    axes.set_xlabel("loss saved on held-out training rows, with its 95% interval", color=_INK)
    axes.set_xlim(left=0)
    axes.set_ylim(heights.sum(), 0)
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes.tick_params("y", length=0)
    axes.spines[["top", "right"]].set_visible(False)


def _lines(bar: Bar) -> list[str]:
    return textwrap.wrap(" \N{MULTIPLICATION SIGN} ".join(bar.names), _LINE_CHARACTERS, max_lines=_MAX_LINES)


def _height(bar: Bar) -> int:
    """In lines of text."""
    return len(_lines(bar)) + 1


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
