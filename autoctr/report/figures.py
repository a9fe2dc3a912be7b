"""Figures of the interaction stage."""

import warnings
from itertools import combinations
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from autoctr.data.arrays import Array
from autoctr.tuning.record.findings import Findings

_MAX_FIELDS = 20


def draw_interactions(findings: Findings, folder: Path) -> None:
    if findings.autofis.n_pairs_searched or findings.crosses.n_evaluations:
        with warnings.catch_warnings(action="ignore"):  # A name may have letters that the font lacks.
            heat_map(findings).savefig(folder / "interactions.png", dpi=120)


def pair_savings(findings: Findings) -> Array:
    """[fields, fields]: the largest saving among the sure interactions that hold both fields."""
    places = {name: place for place, name in enumerate(findings.field_names)}
    savings = np.zeros((len(places), len(places)))
    for interaction in findings.interactions:
        for first, second in combinations(map(places.__getitem__, interaction.fields), 2):
            savings[first, second] = savings[second, first] = max(
                savings[first, second], interaction.loss_saved
            )
    return savings


def heat_map(findings: Findings) -> Figure:
    savings = pair_savings(findings)
    shown = np.sort(np.argsort(-savings.max(axis=0), kind="stable")[:_MAX_FIELDS])
    names = [findings.field_names[place][:28] for place in shown]
    side = 3.5 + 0.2 * len(shown)
    figure = Figure(figsize=(side + 1.5, side), layout="constrained")
    axes = figure.subplots()
    cells = axes.pcolormesh(
        savings[np.ix_(shown, shown)], cmap="Blues", vmin=0, vmax=savings.max() or 1e-3, edgecolors="white"
    )
    centres = np.arange(len(shown)) + 0.5
    axes.set_xticks(centres, names, rotation=90, parse_math=False)
    axes.set_yticks(centres, names, parse_math=False)
    axes.tick_params(length=0)
    axes.invert_yaxis()
    axes.set_aspect("equal")
    axes.spines[:].set_visible(False)
    if not savings.any():
        axes.set_title("No interaction surely helps")
    figure.colorbar(cells, label="log loss saved", shrink=0.7)
    return figure
