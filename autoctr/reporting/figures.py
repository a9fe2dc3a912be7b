"""The picture of the interaction stage that MLflow gets."""

import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from autoctr.reporting.interactions import PairSavings
from autoctr.tuning.record.findings import Findings

_MAX_FIELDS = 20
_MAX_NAME_CHARACTERS = 28


def draw_interactions(findings: Findings, folder: Path) -> None:
    if findings.autofis.n_pairs_searched or findings.crosses.n_evaluations:
        with warnings.catch_warnings(action="ignore"):  # A name may have letters that the font lacks.
            _heat_map(PairSavings.of(findings, _MAX_FIELDS)).savefig(folder / "interactions.png", dpi=120)


def _heat_map(pairs: PairSavings) -> Figure:
    side = 3.5 + 0.2 * len(pairs.names)
    figure = Figure(figsize=(side + 1.5, side), layout="constrained")
    if not pairs.names:
        figure.text(0.5, 0.5, "No pair of fields surely helps", horizontalalignment="center")
        return figure
    axes = figure.subplots()
    cells = axes.pcolormesh(np.ma.masked_equal(pairs.savings, 0), cmap="Blues", vmin=0, edgecolors="#e2e8f0")
    names = [name[:_MAX_NAME_CHARACTERS] for name in pairs.names]
    centres = np.arange(len(names)) + 0.5
    axes.set_xticks(centres, names, rotation=90, parse_math=False)
    axes.set_yticks(centres, names, parse_math=False)
    axes.tick_params(length=0)
    axes.invert_yaxis()
    axes.set_aspect("equal")
    axes.spines[:].set_visible(False)
    figure.colorbar(cells, label="log loss saved by the pair", shrink=0.7)
    return figure
