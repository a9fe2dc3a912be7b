"""The report: one HTML page that needs no other file."""

import time
import warnings
from collections.abc import Mapping
from dataclasses import dataclass

import optuna
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

import autoctr
from autoctr.reporting import charts, outcomes, tables
from autoctr.reporting.charts import PairSavings
from autoctr.training.metrics import LOWER_IS_BETTER, METRIC_TITLES, N_VALIDATIONS
from autoctr.tuning.record import summary as names
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.record.journal import Journal
from autoctr.tuning.record.manifest import Manifest
from autoctr.tuning.record.record import Record
from autoctr.tuning.record.summary import Refit, Result, Summary
from autoctr.tuning.trials.pruning import MIN_AGREEMENT, agreement

REPORT_FILE = "report.html"
_MIN_TRIALS_TO_COMPARE = 8
_MAX_HEAT_MAP_FIELDS = 10
MEANINGS = {
    "auc": "How often a clicked row scores above an unclicked one. Guessing gives 0.5, and 1 is perfect.",
    "accuracy": "How often the likeliest class is the right one.",
    "rmse": "The root of the mean squared error, in the amount's own unit. Lower is better.",
    "recall": "How often a user's next item is among the ten that are recommended.",
    "ndcg": "Counts a hit for more the higher it is listed. It is 1 if every hit comes first.",
    "logloss": "How far the probabilities are from what happened. Lower is better.",
    "deviance": "How far the predicted amounts are from the real ones, for their size. Lower is better.",
}


def render_report(record: Record, summary: Summary) -> str:
    findings = Findings() if summary.damage else record.findings()
    result = record.read(Result) if summary.state == "finished" else None
    page = _templates().get_template("report.html")
    return page.render(
        search=summary,
        manifest=record.read(Manifest),
        result=result,
        charts=_charts(summary, result),
        interactions=listed_interactions(findings, summary),
        pairs=PairSavings.of(findings, _MAX_HEAT_MAP_FIELDS),
        settings=_setting_importances(record, summary),
        halfway_agreement=agreement(summary.trials, N_VALIDATIONS // 2, summary.metric),
        min_agreement=MIN_AGREEMENT,
        version=autoctr.__version__,
        written_at=time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime()),
    )


def render_refit(refit: Refit) -> str:
    return _templates().get_template("refit.html").render(refit=refit, version=autoctr.__version__)


def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("autoctr.dashboards", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(
        names=names,
        outcomes=outcomes,
        tables=tables,
        METRIC_TITLES=METRIC_TITLES,
        LOWER_IS_BETTER=LOWER_IS_BETTER,
        MEANINGS=MEANINGS,
    )
    return templates


def _charts(summary: Summary, result: Result | None) -> dict[str, Markup]:
    figures = {}
    if summary.best:
        figures["wide_progress"] = charts.progress(summary, charts.WIDE)
        figures["narrow_progress"] = charts.progress(summary, charts.NARROW)
        figures["frontier"] = charts.frontier(summary)
    if result and result.diagnostics:
        kind = summary.rows.task if summary.rows else "binary"
        figures["calibration"] = charts.calibration(result.diagnostics.calibration, kind)
    return {name: charts.as_svg(figure) for name, figure in figures.items()}


def _setting_importances(record: Record, summary: Summary) -> Mapping[str, float]:
    """Return each setting's share in what sets the best trials apart (PED-ANOVA)."""
    n_complete = sum(trial.state == "complete" for trial in summary.trials)
    if summary.damage or n_complete < _MIN_TRIALS_TO_COMPARE:
        return {}
    with warnings.catch_warnings(action="ignore"):
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.3)
        return optuna.importance.get_param_importances(Journal(record.local).study(), evaluator=evaluator)


@dataclass(frozen=True)
class ListedInteraction:
    fields: tuple[str, ...]
    loss_saved: float | None
    """None where it was never measured."""
    is_sure: bool
    is_shipped_cross: bool


def listed_interactions(findings: Findings, summary: Summary) -> list[ListedInteraction]:
    """Return those that surely help, strongest first, and then the winner's other crosses."""
    shipped = _crosses_in_winner(findings, summary)
    listed = [
        ListedInteraction(
            found.fields, found.loss_saved, is_sure=True, is_shipped_cross=found.fields in shipped
        )
        for found in findings.interactions
    ]
    sure = {found.fields for found in findings.interactions}
    for fields, loss_saved in shipped.items():
        if fields not in sure:
            listed.append(ListedInteraction(fields, loss_saved, is_sure=False, is_shipped_cross=True))
    return listed


def _crosses_in_winner(findings: Findings, summary: Summary) -> dict[tuple[str, ...], float | None]:
    """Return the fields and the saving of each cross that some member reads. A trial takes the first few."""
    members = [summary.trials[member.trial] for member in summary.winner if member.trial is not None]
    n_crosses = max((int(trial.params.get("n_crosses", 0)) for trial in members), default=0)
    savings = {cross.fields: cross.saving.loss_saved for cross in findings.crosses.crosses}
    return {
        tuple(findings.field_names[field] for field in cross): savings.get(cross)
        for cross in findings.crosses.offered[:n_crosses]
    }
