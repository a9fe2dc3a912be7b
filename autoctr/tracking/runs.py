"""One MLflow run, and the names, tags and metrics that the runs of a search or a refit have."""

import hashlib
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag

from autoctr.training.metrics import FinalScores, Scores
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.record.summary import Refit, Summary, TrialSummary, model_name

_MAX_TAG_CHARACTERS = 1000


class TrackedRun:
    """It remembers what it holds, so that nothing is sent twice."""

    def __init__(self, client: MlflowClient, run: Run) -> None:
        self.id: str = run.info.run_id
        self.started_at: float = run.info.start_time / 1000
        self._client = client
        self._tags: dict[str, str] = dict(run.data.tags)

    def holds(self, part: str, content: object) -> bool:
        """Return whether this part of the run was last marked with the same content."""
        return self._tags.get(f"autoctr.{part}") == _digest(content)

    def mark(self, part: str, content: object) -> None:
        """Note that a part is complete. This comes last, so that a part left half-sent is sent again."""
        self._client.set_tag(self.id, f"autoctr.{part}", _digest(content), synchronous=True)
        self._tags[f"autoctr.{part}"] = _digest(content)

    def log(self, params: Mapping[str, Any], tags: Mapping[str, Any], metrics: Sequence[Metric]) -> None:
        """Send these in one batch. A tag whose value is None is removed."""
        texts = {name: str(value)[:_MAX_TAG_CHARACTERS] for name, value in tags.items() if value is not None}
        self._client.log_batch(
            self.id,
            metrics,
            [Param(name, str(value)) for name, value in params.items()],
            [RunTag(name, text) for name, text in texts.items()],
            synchronous=True,
        )
        self._tags |= texts
        for name in tags.keys() - texts.keys():
            if name in self._tags:
                self._client.delete_tag(self.id, name)
                del self._tags[name]

    def set_status(self, status: str, ended_at: float | None = None) -> None:
        if status == "RUNNING":
            self._client.update_run(self.id, status)
        else:
            self._client.set_terminated(self.id, status, int(ended_at * 1000) if ended_at else None)


def _digest(content: object) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()[:12]


def metric_point(name: str, value: float, when: float, step: int = 0) -> Metric:
    """Return a point of a metric. MLflow ignores one that it holds already, if the time is the same too."""
    return Metric(name, value, int(when * 1000), step)


def of_model(point: Metric, model_id: str) -> Metric:
    """Return the same point as a score of this logged model."""
    return Metric(point.key, point.value, point.timestamp, point.step, model_id=model_id)


def trial_status(trial: TrialSummary, summary: Summary) -> str:
    """Return the run's status. Pruning is a healthy end, and MLflow would draw `KILLED` in red."""
    if trial.state == "running":
        return "RUNNING" if summary.state == "running" else "KILLED"
    return "FAILED" if trial.state == "failed" else "FINISHED"


def search_status(summary: Summary) -> str:
    return {"running": "RUNNING", "finished": "FINISHED"}.get(summary.state, "KILLED")


def trial_name(trial: TrialSummary) -> str:
    return f"trial {trial.number}: {model_name(trial)}"


def trial_tags(trial: TrialSummary, summary: Summary) -> dict[str, Any]:
    """Return the trial's tags. None stands for a tag that the run must not have."""
    weights = {member.trial: member.weight for member in summary.winner}
    roles = []
    if summary.best and summary.best.number == trial.number:
        roles.append("best trial")
    if trial.number in weights:
        roles.append("in the winner")
    return trial.model_dump(include={"state", "reason", "sample_rows", "promoted_from"}) | {
        "role": ", ".join(roles) or None,
        "weight_in_winner": f"{weights[trial.number]:.3g}" if trial.number in weights else None,
    }


def search_tags(summary: Summary) -> dict[str, Any]:
    """Return what can change when a search is resumed, and so cannot be a parameter."""
    warnings = summary.rows.warnings if summary.rows else ()
    return {
        "budget": summary.budget,
        "state": summary.state,
        "role": "the search's winner",
        "verdict": summary.comparison.sentence if summary.comparison else None,
        "split": summary.rows.split if summary.rows else None,
        "warnings": " ".join(warnings) or None,
    }


def trial_metrics(trial: TrialSummary) -> list[Metric]:
    """Return the learning curves by rows seen and, once the trial has ended, its results."""
    metrics = []
    for progress in trial.curve:
        values = {"train_logloss": progress.train_logloss} | _prefixed("valid", progress.scores)
        when = trial.started_at + progress.seconds
        metrics += [metric_point(name, value, when, progress.rows_seen) for name, value in values.items()]
    if trial.finished_at is None or not trial.curve:
        return metrics
    metrics += [metric_point(name, value, trial.finished_at) for name, value in trial.metrics.items()]

    # MLflow shows and sorts by a metric's last point, so each curve ends on the checkpoint that was kept.
    # A failed trial keeps none, and NaN sorts last.
    last = trial.curve[-1]
    if trial.state == "failed" or trial.scores != last.scores:
        for name, value in _prefixed("valid", trial.scores).items():
            kept = math.nan if trial.state == "failed" else value
            metrics.append(metric_point(name, kept, trial.finished_at, last.rows_seen + 1))
    return metrics


def winner_scores(summary: Summary) -> dict[str, float]:
    """Return the winner's scores and costs, which are unknown until the search has finished."""
    if summary.state != "finished":
        return {}
    winner = summary.choices["winner"]
    costs = {"latency_ms": winner.latency_ms, "size_mb": winner.size_mb}
    return _prefixed("valid", winner.valid) | _prefixed("test", winner.test) | costs


def baseline_scores(summary: Summary) -> dict[str, float]:
    if summary.state != "finished" or summary.baseline is None:
        return {}
    baseline = summary.baseline
    return _prefixed("baseline_valid", baseline.valid) | _prefixed("baseline_test", baseline.test)


def refit_metrics(refit: Refit) -> list[Metric]:
    scores = _prefixed("valid", refit.valid) | _prefixed("test", refit.test)
    if refit.comparison:
        scores |= {f"parent_{name}": value for name, value in refit.comparison.old_scores.items()}
        scores |= {f"gain_{name}": gain.gain for name, gain in refit.comparison.gains.items()}
    return [metric_point(name, value, refit.created_at) for name, value in scores.items()]


def interaction_metrics(findings: Findings, when: float) -> list[Metric]:
    """Return the curves of the AutoFIS gates, of the search for crosses and of the range test."""
    metrics = []
    for rank, curve in enumerate(findings.autofis.curves, start=1):
        names = " x ".join(findings.field_names[field] for field in curve.fields)
        key = f"gates/{rank:02} {_allowed(names)}"
        metrics += [metric_point(key, gate, when, step) for step, gate in enumerate(curve.gates, start=1)]
    for n_evaluations, mean, total in findings.crosses.rewards:
        metrics.append(metric_point("crosses/mean_reward", mean, when, n_evaluations))
        metrics.append(metric_point("crosses/loss_saved", total, when, n_evaluations))
    for step, (rate, loss) in enumerate(findings.range_test.curve if findings.range_test else (), start=1):
        metrics.append(metric_point("range_test/learning_rate", rate, when, step))
        metrics.append(metric_point("range_test/loss", loss, when, step))
    return metrics


def _allowed(name: str) -> str:
    """MLflow takes few characters in a metric's name."""
    return re.sub(r"[^\w -]", "_", name)[:150].strip()


def _prefixed(prefix: str, scores: Scores | None) -> dict[str, float]:
    if scores is None:
        return {}
    values = {f"{prefix}_{name}": value for name, value in scores if isinstance(value, float)}
    for label, label_scores in scores.labels.items():
        values |= _prefixed(f"{_allowed(label) or 'label'}/{prefix}", label_scores)
    if isinstance(scores, FinalScores):
        values |= _prefixed(f"{prefix}_with_position", scores.with_position)
    return values
