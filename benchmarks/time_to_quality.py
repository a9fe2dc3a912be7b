"""The test log loss of the best model so far against wall time, for a search and its peers."""

from pathlib import Path
from typing import Any

Curve = list[dict[str, Any]]
"""Each point has `seconds` and `test` scores. Validation rows decide which model is the best so far."""

_COLOURS = {
    "autoctr": "#1f5fbf",
    "CatBoost": "#d9822b",
    "LightGBM": "#6b7280",
    "AutoGluon": "#2f9e62",
    "DeepFM": "#8e44ad",
}


def seconds_to_reach(curve: Curve, peer: Curve) -> float | None:
    """Return the time from which the curve's model stays at least as good as the peer's last."""
    goal = peer[-1]["test"]["logloss"]
    reached = None
    for point in reversed(curve):
        if point["test"]["logloss"] > goal:
            break
        reached = point["seconds"]
    return reached


def draw(tables: dict[str, dict[str, Curve]], path: Path) -> None:
    from matplotlib.figure import Figure  # A timed search imports this module.

    figure = Figure(figsize=(12, 8), layout="constrained")
    lines = {}
    for axes, (table, curves) in zip(figure.subplots(3, 3).flat, tables.items(), strict=False):
        for name, curve in curves.items():
            seconds, losses = zip(*((p["seconds"], p["test"]["logloss"]) for p in curve), strict=True)
            [lines[name]] = axes.step(
                seconds, losses, where="post", color=_COLOURS[name], marker="o", markevery=[-1]
            )
        finals = [curve[-1]["test"]["logloss"] for curve in curves.values()]
        span = max(max(finals) - min(finals), 0.02 * min(finals))
        axes.set(title=table, xlim=(0, None), ylim=(min(finals) - 0.1 * span, max(finals) + 0.5 * span))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.2)
    for axes in figure.axes[len(tables) :]:
        axes.remove()
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=len(lines))
    figure.supxlabel("seconds")
    figure.supylabel("test log loss of the best model so far")
    figure.savefig(path, dpi=100)
