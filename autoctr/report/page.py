"""The report: one HTML page that needs no other file."""

import time
import warnings
from collections.abc import Mapping
from typing import Any

import optuna
from jinja2 import Environment, PackageLoader, StrictUndefined

import autoctr
from autoctr.config import Value
from autoctr.report import charts
from autoctr.report.figures import heat_map
from autoctr.training.progress import N_VALIDATIONS
from autoctr.tuning.record.folder import Record
from autoctr.tuning.record.journal import Journal
from autoctr.tuning.record.manifest import Manifest
from autoctr.tuning.record.summary import Result, Summary, ranked
from autoctr.tuning.trials.pruning import MIN_AGREEMENT, agreement

REPORT_FILE = "report.html"
_MIN_TRIALS_TO_COMPARE = 8


def render_report(record: Record, summary: Summary) -> str:
    manifest, findings = record.read(Manifest), record.findings()
    assert manifest is not None
    result = record.read(Result) if summary.state == "finished" else None
    complete = ranked(summary.trials, summary.metric)
    figures: dict[str, Any] = {
        "progress": complete and charts.progress(summary),
        "frontier": complete and charts.frontier(summary),
        "heat_map": findings.interactions and heat_map(findings),
        "calibration": result and charts.calibration(result.diagnostics.calibration),
    }
    templates = Environment(
        loader=PackageLoader("autoctr.dashboards", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["setting"] = _setting
    return templates.get_template("report.html").render(
        search=summary,
        manifest=manifest,
        result=result,
        trials=complete + [trial for trial in summary.trials if trial.state != "complete"],
        figures={name: charts.as_svg(figure) for name, figure in figures.items() if figure},
        settings=_setting_importances(record, summary),
        halfway_agreement=agreement(summary.trials, N_VALIDATIONS // 2, summary.metric),
        min_agreement=MIN_AGREEMENT,
        version=autoctr.__version__,
        written_at=time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime()),
    )


def _setting_importances(record: Record, summary: Summary) -> Mapping[str, float]:
    """Each setting's share in what sets the best trials apart (PED-ANOVA)."""
    if sum(trial.state == "complete" for trial in summary.trials) < _MIN_TRIALS_TO_COMPARE:
        return {}
    with warnings.catch_warnings(action="ignore"):
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.3)
        return optuna.importance.get_param_importances(Journal(record.local).study(), evaluator=evaluator)


def _setting(value: Value) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)
