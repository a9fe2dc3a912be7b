"""The report: one HTML page that needs no other file."""

import time
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import optuna
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

import autoctr
from autoctr.reporting import bars, charts, outcomes, tables
from autoctr.reporting.calibration import bins_of
from autoctr.tasks.task import Array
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
_MAX_NAME_CHARACTERS = 28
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
        charts=_charts(summary),
        findings=findings,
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
        bars=bars,
        names=names,
        outcomes=outcomes,
        tables=tables,
        METRIC_TITLES=METRIC_TITLES,
        LOWER_IS_BETTER=LOWER_IS_BETTER,
        MEANINGS=MEANINGS,
    )
    return templates


def _charts(summary: Summary) -> dict[str, Markup]:
    figures = {}
    if summary.best:
        figures["wide_progress"] = charts.progress(summary, charts.WIDE)
        figures["narrow_progress"] = charts.progress(summary, charts.NARROW)
        figures["frontier"] = charts.frontier(summary)
    if summary.diagnostics and summary.rows:
        figures["calibration"] = charts.calibration(
            bins_of(summary.diagnostics, summary.rows), summary.rows.task
        )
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
class PairSavings:
    """The log loss that pairs of fields surely save. A larger interaction says nothing about its pairs."""

    names: list[str]
    savings: Array
    """A symmetric matrix over `names`, with 0 where no saving is sure."""
    n_left_out: int
    """How many more fields are in some pair that helps."""

    @classmethod
    def of(cls, findings: Findings, max_fields: int) -> Self:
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
