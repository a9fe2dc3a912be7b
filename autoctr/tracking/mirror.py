"""The MLflow runs of a search or a refit: their names, tags and metrics, and keeping them up to date."""

import hashlib
import math
import re
import shutil
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag

from autoctr.reporting import markdown
from autoctr.reporting.outcomes import roles_of, training_rows
from autoctr.tracking.client import mlflow_settings
from autoctr.tracking.experiments import SEARCH_TAG, open_experiment, runs_of, save_view
from autoctr.training.metrics import FinalScores, Scores
from autoctr.tuning.record.comparison import Comparison, Interval
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.record.manifest import Manifest
from autoctr.tuning.record.summary import Refit, Summary, TrialSummary, model_name

_TRIAL_TAG = "autoctr.trial"
_SCORES = "logged"
_FILES = "uploaded"
_DESCRIPTION = "mlflow.note.content"
_MAX_TAG_CHARACTERS = 1000


class TrackedRun:
    """It remembers what it holds, so that nothing is sent twice."""

    def __init__(self, client: MlflowClient, run: Run) -> None:
        self.id: str = run.info.run_id
        self.started_at: float = run.info.start_time / 1000
        self._client = client
        self._status: str = run.info.status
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
        texts = {
            name: value if name == _DESCRIPTION else str(value)[:_MAX_TAG_CHARACTERS]
            for name, value in tags.items()
            if value is not None
        }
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
        if status != "RUNNING":
            self._client.set_terminated(self.id, status, int(ended_at * 1000) if ended_at else None)
        elif self._status != status:
            self._client.update_run(self.id, status)
        self._status = status


class Mirror:
    """A search's runs. They are found again by their tags, so a resumed search keeps the same ones.

    Logging the same state twice changes nothing.
    Scores and files go to different stores, of which either can fail alone, so each has its own methods.
    """

    def __init__(self, client: MlflowClient, home: Path, manifest: Manifest) -> None:
        self._client = client
        self._manifest = manifest
        self._experiment_id = open_experiment(client, home, manifest.name, manifest.id)
        self._trial_runs: dict[int, TrackedRun] = {}
        parent = None
        for run in runs_of(client, self._experiment_id, manifest.id):
            if _TRIAL_TAG in run.data.tags:
                self._trial_runs[int(run.data.tags[_TRIAL_TAG])] = TrackedRun(client, run)
            else:
                parent = TrackedRun(client, run)
        self._parent = parent or self._create_run(manifest.name, manifest.created_at, {})
        save_view(client, self._experiment_id, manifest)

    def log_scores(self, summary: Summary, findings: Findings) -> None:
        """Log the parameters, tags, metrics and status of every run."""
        n_rows = training_rows(summary)
        for trial in summary.trials:
            self._log_trial(trial, summary, n_rows.get(trial.number))
        self._log_search(summary, findings)

    def upload_trials(self, summary: Summary) -> None:
        """Upload the files of each trial that has ended. Call `log_scores` first."""
        for trial in summary.trials:
            run = self._trial_runs[trial.number]
            if trial.finished_at and not run.holds(_FILES, trial.state):
                self._client.log_dict(run.id, trial.model_dump(mode="json"), "trial.json")
                if trial.traceback:
                    self._client.log_text(run.id, trial.traceback, "traceback.txt")
                run.mark(_FILES, trial.state)

    def upload_result(self, summary: Summary, findings: Findings, search_folder: Path) -> None:
        """Upload a finished search's documents and its winner. Call `log_scores` first."""
        result = (
            summary.budget,
            len(summary.trials),
            summary.choices,
            summary.baseline,
            summary.interactions,
        )
        if summary.model is None or self._parent.holds(_FILES, result):
            return
        # These import Matplotlib, which a search's first runs do not wait for.
        from autoctr.reporting.exhibits import write_exhibits
        from autoctr.reporting.page import REPORT_FILE

        problem = self._manifest.problem
        with tempfile.TemporaryDirectory() as scratch, mlflow_settings.for_upload():
            folder = Path(scratch)
            texts = {
                "summary.json": summary.model_dump_json(indent=1),
                "space.yaml": yaml.safe_dump(problem.space, sort_keys=False),
                "schema.yaml": problem.columns.to_yaml(),
            }
            for name, text in texts.items():
                (folder / name).write_text(text, encoding="utf-8")
            write_exhibits(summary, findings, folder)
            shutil.copy(search_folder / REPORT_FILE, folder)
            self._client.log_artifacts(self._parent.id, scratch)
            self._upload_winner(Path(summary.model), summary)
        self._parent.mark(_FILES, result)

    def _log_trial(self, trial: TrialSummary, summary: Summary, n_rows: int | None) -> None:
        name = _trial_name(trial, summary, n_rows)
        identity = {"mlflow.parentRunId": self._parent.id, _TRIAL_TAG: str(trial.number)}
        earlier = self._trial_runs.get(trial.number)
        if earlier and trial.earlier_curve and earlier.started_at < trial.started_at - 1:
            # Its scores are from before a migration. MLflow can restore a deleted run.
            self._client.delete_run(self._trial_runs.pop(trial.number).id)
        if trial.number not in self._trial_runs:
            self._trial_runs[trial.number] = self._create_run(name, trial.started_at, identity)
        run = self._trial_runs[trial.number]
        status = _trial_status(trial, summary)
        tags = identity | {"mlflow.runName": name} | _trial_tags(trial, summary)
        content = (status, sorted(tags.items()), len(trial.curve))
        if not run.holds(_SCORES, content):
            run.log(trial.params, tags, _trial_metrics(trial))
            run.set_status(status, trial.finished_at)
            run.mark(_SCORES, content)

    def _log_search(self, summary: Summary, findings: Findings) -> None:
        tags = _search_tags(summary)
        # The run's page lists them in this order.
        scores = _winner_scores(summary) | _gains(summary.comparison) | _baseline_scores(summary)
        curves = _range_test_metrics(findings, self._manifest.created_at)
        content = (tags, scores, len(curves))
        if self._parent.holds(_SCORES, content):
            return
        # A resumed search can change its result with no new trial. The later time then makes the last point.
        known = self._client.get_run(self._parent.id).data.metrics
        changed = [
            _metric_point(name, value, time.time(), self._last_step(name) if name in known else 0)
            for name, value in scores.items()
            if known.get(name) != value
        ]
        problem = self._manifest.problem
        params = {"metric": problem.metric, "seed": problem.seed}
        self._parent.log(params | {"data": Path(summary.data).name}, tags, changed + curves)
        ended_at = max((trial.finished_at or 0 for trial in summary.trials), default=None)
        self._parent.set_status(_search_status(summary), ended_at)
        self._parent.mark(_SCORES, content)

    def _last_step(self, name: str) -> int:
        """MLflow draws a score as a bar only at step 0, but shows the point with the highest step."""
        return max(point.step for point in self._client.get_metric_history(self._parent.id, name))

    def _upload_winner(self, model_folder: Path, summary: Summary) -> None:
        # These import torch, which `autoctr ui` does not need.
        from autoctr.tracking.packaging import as_mlflow_model
        from autoctr.tracking.registry import log_model
        from autoctr.tuning.model_writer import stored_alone

        with stored_alone(model_folder) as winner, as_mlflow_model(winner) as saved:
            # Programs that download the run's artifact `model` do not look among the logged models.
            self._client.log_artifacts(self._parent.id, str(saved), "model")
            model = log_model(self._client, self._parent.id, saved)
        # These are the run's own last points, so it gains none when they are linked to the model.
        points = [
            max(self._client.get_metric_history(self._parent.id, name), key=lambda point: point.timestamp)
            for name in _winner_scores(summary)
        ]
        linked = [_of_model(point, model.model_id) for point in points]
        self._parent.log({}, {}, linked)

    def _create_run(self, name: str, started_at: float, tags: dict[str, str]) -> TrackedRun:
        tags = tags | {SEARCH_TAG: self._manifest.id}
        run = self._client.create_run(self._experiment_id, int(started_at * 1000), tags, name)
        return TrackedRun(self._client, run)


def mirror_refit(client: MlflowClient, home: Path, refit: Refit) -> None:
    """Log a refit as a run with its scores, its verdict and its model."""
    # These import torch, which `autoctr ui` does not need.
    from autoctr.tracking.packaging import as_mlflow_model
    from autoctr.tracking.registry import log_model
    from autoctr.tuning.model_writer import stored_alone

    experiment_id = open_experiment(client, home, refit.name, refit.id)
    run = TrackedRun(
        client,
        client.create_run(experiment_id, int(1000 * refit.created_at), {SEARCH_TAG: refit.id}, refit.name),
    )
    params = {
        "parent": refit.parent,
        "data": Path(refit.data or "its held-out rows").name,
        "warm": refit.warm,
    }
    tags = {
        _DESCRIPTION: markdown.of_refit(refit),
        "role": "a refit",
        "verdict": refit.comparison and refit.comparison.sentence,
        "dropped": "; ".join(refit.dropped) or None,
    }
    run.log(params, tags, _refit_metrics(refit))
    run.set_status("FINISHED")
    client.log_dict(run.id, refit.model_dump(mode="json"), "refit.json")
    with (
        mlflow_settings.for_upload(),
        stored_alone(Path(refit.model)) as folder,
        as_mlflow_model(folder) as saved,
    ):
        log_model(client, run.id, saved)


def _digest(content: object) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()[:12]


def _metric_point(name: str, value: float, when: float, step: int = 0) -> Metric:
    """Return a point of a metric. MLflow ignores one that it holds already, if the time is the same too."""
    return Metric(name, value, int(when * 1000), step)


def _of_model(point: Metric, model_id: str) -> Metric:
    """Return the same point as a score of this logged model."""
    return Metric(point.key, point.value, point.timestamp, point.step, model_id=model_id)


def _trial_status(trial: TrialSummary, summary: Summary) -> str:
    """Return the run's status. Pruning is a healthy end, and MLflow would draw `KILLED` in red."""
    if trial.state == "running":
        return "RUNNING" if summary.state == "running" else "KILLED"
    return "FAILED" if trial.state == "failed" else "FINISHED"


def _search_status(summary: Summary) -> str:
    return {"running": "RUNNING", "finished": "FINISHED"}.get(summary.state, "KILLED")


def _trial_name(trial: TrialSummary, summary: Summary, n_rows: int | None) -> str:
    """The run list may show nothing else, and only the start of this, so what became of a trial leads."""
    roles = roles_of(trial, summary)
    if "best trial" in roles:
        outcome = "best"
    elif roles:
        outcome = "member"
    else:
        outcome = "trial" if trial.state in ("running", "complete") else trial.state
    rows = f", {_rounded(n_rows)} rows" if n_rows else ""
    return f"{outcome} {trial.number}{rows}: {model_name(trial)}"


def _rounded(count: int) -> str:
    """Return a text such as `250k` or `1.25M`."""
    rounded = float(f"{count:.3g}")
    unit, letter = (1e6, "M") if rounded >= 1e6 else (1e3, "k") if rounded >= 1e3 else (1, "")
    return f"{rounded / unit:g}{letter}"


def _trial_tags(trial: TrialSummary, summary: Summary) -> dict[str, Any]:
    """Return the trial's tags. None stands for a tag that the run must not have."""
    weights = {member.trial: member.weight for member in summary.winner}
    return trial.model_dump(include={"state", "reason", "sample_rows", "promoted_from"}) | {
        _DESCRIPTION: markdown.of_trial(trial, summary),
        "role": ", ".join(roles_of(trial, summary)) or None,
        "weight_in_winner": f"{weights[trial.number]:.3g}" if trial.number in weights else None,
    }


def _search_tags(summary: Summary) -> dict[str, Any]:
    """Return what can change when a search is resumed, and so cannot be a parameter."""
    warnings = summary.rows.warnings if summary.rows else ()
    return {
        _DESCRIPTION: markdown.of_search(summary),
        "budget": summary.budget,
        "state": summary.state,
        "role": "the search's winner",
        "verdict": summary.comparison.sentence if summary.comparison else None,
        "split": summary.rows.split if summary.rows else None,
        "warnings": " ".join(warnings) or None,
    }


def _trial_metrics(trial: TrialSummary) -> list[Metric]:
    """Return the learning curves by rows seen and, once the trial has ended, its costs."""
    metrics = []
    for progress in trial.curve:
        values = {"train_logloss": progress.train_logloss} | _prefixed("valid", progress.scores)
        when = trial.started_at + progress.seconds
        metrics += [_metric_point(name, value, when, progress.rows_seen) for name, value in values.items()]
    if trial.finished_at is None or not trial.curve:
        return metrics
    costs = {name: value for name, value in trial.metrics.items() if name not in Scores.model_fields}
    metrics += [_metric_point(name, value, trial.finished_at) for name, value in costs.items()]

    # MLflow shows and sorts by a metric's last point, so each curve ends on the checkpoint that was kept.
    # A failed trial keeps none, and NaN sorts last.
    last = trial.curve[-1]
    if trial.state == "failed" or trial.scores != last.scores:
        for name, value in _prefixed("valid", trial.scores).items():
            kept = math.nan if trial.state == "failed" else value
            metrics.append(_metric_point(name, kept, trial.finished_at, last.rows_seen + 1))
    return metrics


def _winner_scores(summary: Summary) -> dict[str, float]:
    """Return the winner's scores and costs, which are unknown until the search has finished."""
    if summary.state != "finished":
        return {}
    winner = summary.choices["winner"]
    costs = {"latency_ms": winner.latency_ms, "size_mb": winner.size_mb}
    return _prefixed("test", winner.test) | _prefixed("valid", winner.valid) | costs


def _baseline_scores(summary: Summary) -> dict[str, float]:
    if summary.state != "finished" or summary.baseline is None:
        return {}
    parts = {"test": summary.baseline.test, "valid": summary.baseline.valid}
    return {
        f"baseline_{part}_{name}": value
        for part, scores in parts.items()
        if scores
        for name, value in scores.by_metric.items()
    }


def _refit_metrics(refit: Refit) -> list[Metric]:
    scores = _prefixed("test", refit.test) | _prefixed("valid", refit.valid)
    if refit.comparison:
        scores |= {f"parent_{name}": value for name, value in refit.comparison.old_scores.items()}
        scores |= _with_intervals("gain", refit.comparison.gains)
    return [_metric_point(name, value, refit.created_at) for name, value in scores.items()]


def _gains(comparison: Comparison | None) -> dict[str, float]:
    """Return by how much each of the winner's scores is better than the baseline's."""
    if comparison is None:
        return {}
    values = _with_intervals("gain", comparison.gains)
    for label, of_label in comparison.labels.items():
        values |= _with_intervals(_for_label(label, "gain"), of_label.gains)
    return values


def _with_intervals(prefix: str, gains: Mapping[str, Interval]) -> dict[str, float]:
    return {
        f"{prefix}_{name}{end}": value
        for name, gain in gains.items()
        for end, value in (("", gain.gain), ("_low", gain.low), ("_high", gain.high))
    }


def _range_test_metrics(findings: Findings, when: float) -> list[Metric]:
    metrics = []
    for step, (rate, loss) in enumerate(findings.range_test.curve if findings.range_test else (), start=1):
        metrics.append(_metric_point("range_test/learning_rate", rate, when, step))
        metrics.append(_metric_point("range_test/loss", loss, when, step))
    return metrics


def _for_label(label: str, prefix: str) -> str:
    """MLflow takes few characters in a metric's name."""
    allowed = re.sub(r"[^\w -]", "_", label)[:150].strip()
    return f"{allowed or 'label'}/{prefix}"


def _prefixed(prefix: str, scores: Scores | None) -> dict[str, float]:
    if scores is None:
        return {}
    values = {f"{prefix}_{name}": value for name, value in scores if isinstance(value, float)}
    for label, label_scores in scores.labels.items():
        values |= _prefixed(_for_label(label, prefix), label_scores)
    if isinstance(scores, FinalScores):
        values |= _prefixed(f"{prefix}_with_position", scores.with_position)
    return values
