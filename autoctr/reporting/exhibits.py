"""Writes what a finished search found as files to browse: a picture, and a table of each kind."""

import warnings
from pathlib import Path

import pandas as pd

from autoctr.reporting import bars, charts, notebook
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.record.summary import Summary


def write_exhibits(summary: Summary, findings: Findings, folder: Path) -> None:
    """What would be empty is left out."""
    found = {"Interactions": bars.interactions(summary, findings), "Built features": bars.features(summary)}
    if panels := {title: listed for title, listed in found.items() if listed}:
        with warnings.catch_warnings(action="ignore"):  # A name may have letters that the font lacks.
            charts.savings(panels).savefig(folder / "interactions.png", dpi=110)
    interactions = notebook.interactions(summary)
    tables = {
        "interactions": interactions.assign(
            fields=interactions["fields"].map(" x ".join), found_by=interactions["found_by"].map(", ".join)
        ),
        "features": notebook.features(summary),
        "gates": _gates(findings),
        "cross_search": pd.DataFrame(
            findings.crosses.rewards, columns=["evaluations", "mean_reward", "logloss_saved"]
        ),
    }
    if summary.diagnostics:
        tables |= {name: notebook.TABLES[name](summary) for name in ("importances", "calibration")}
    for name, table in tables.items():
        if len(table):
            # A spreadsheet would run a name such as `=A1`.
            as_text = table.replace(r"^([=+\-@\t\r])", r"'\1", regex=True)
            as_text.to_csv(folder / f"{name}.csv", index=False, float_format="%.4g")


def _gates(findings: Findings) -> pd.DataFrame:
    """The strongest tuples' gates, at each validation of AutoFIS."""
    return pd.DataFrame(
        {"fields": " x ".join(findings.field_names[field] for field in curve.fields)}
        | {f"gate {step}": gate for step, gate in enumerate(curve.gates, start=1)}
        for curve in findings.autofis.curves
    )
