"""Brings MLflow up to date with a search's record. Doing so twice changes nothing."""

import re
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag

from autoctr.tracking.client import experiment_id
from autoctr.tracking.packaging import save_mlflow_model
from autoctr.training.metrics import Scores
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.record.manifest import Manifest
from autoctr.tuning.record.summary import Summary, TrialSummary

Figures = Callable[[Findings, Path], None]

_SEARCH, _TRIAL, _LOGGED = "autoctr.search", "autoctr.trial", "autoctr.logged"
_STATUSES = {"running": "RUNNING", "complete": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}


class Mirror:
    """Runs are found again by their tags, so a search has the same runs however often it is resumed."""

    def __init__(self, client: MlflowClient, home: Path, manifest: Manifest) -> None:
        self._client, self._manifest = client, manifest
        self._experiment = experiment_id(client, home, manifest.name, manifest.id)
        self._trial_runs: dict[int, str] = {}
        self._logged: dict[str, str | None] = {}
        """For each run, how much of its part of the record it holds."""
        parent = None
        for run in self._existing_runs():
            self._logged[run.info.run_id] = run.data.tags.get(_LOGGED)
            if _TRIAL in run.data.tags:
                self._trial_runs[int(run.data.tags[_TRIAL])] = run.info.run_id
            else:
                parent = run.info.run_id
        self._parent = parent or self._create_run(manifest.name, manifest.created_at, {})

    def log_trials(self, trials: Iterable[TrialSummary], is_interrupted: bool = False) -> None:
        for trial in trials:
            if trial.number not in self._trial_runs:
                tags = {"mlflow.parentRunId": self._parent, _TRIAL: str(trial.number)}
                name = f"trial {trial.number}: {trial.architecture}"
                self._trial_runs[trial.number] = self._create_run(name, trial.started_at, tags)
            run = self._trial_runs[trial.number]
            status = "KILLED" if is_interrupted and trial.state == "running" else _STATUSES[trial.state]
            if self._logged.get(run) != (version := f"{trial.state} {status} {len(trial.curve)}"):
                self._log_trial(run, trial, status)
                self._mark(run, version)

    def log_search(self, summary: Summary, findings: Findings, draw: Figures) -> None:
        status = {"running": "RUNNING", "interrupted": "KILLED", "finished": "FINISHED"}[summary.state]
        version = f"{status} {summary.budget} {len(summary.trials)}"
        if self._logged.get(self._parent) == version:
            return
        problem = self._manifest.problem
        self._log(
            self._parent,
            params={"data": Path(summary.data).name, "metric": problem.metric, "seed": problem.seed},
            tags={"budget": summary.budget, "state": summary.state},  # They change, and params cannot.
            metrics=[*self._score_metrics(summary), *self._interaction_metrics(findings)],
        )
        if summary.model:
            self._log_files(summary, findings, draw)
        self._set_status(self._parent, status)
        self._mark(self._parent, version)

    def _log_trial(self, run: str, trial: TrialSummary, status: str) -> None:
        # MLflow drops a point that it already holds only if its time is the same too.
        metrics = [
            _metric(name, value, trial.started_at + point.seconds, point.rows_seen)
            for point in trial.curve
            for name, value in (
                ("train_logloss", point.train_logloss),
                ("valid_logloss", point.scores.logloss),
                ("valid_auc", point.scores.auc),
            )
        ]
        if trial.finished_at:
            metrics += [_metric(name, value, trial.finished_at) for name, value in trial.metrics.items()]
            self._client.log_dict(run, trial.model_dump(mode="json"), "trial.json")
        tags = trial.model_dump(
            include={"state", "reason", "sample_rows", "promoted_from"}, exclude_none=True
        )
        self._log(run, params=trial.params, tags=tags, metrics=metrics)
        self._set_status(run, status, trial.finished_at)

    def _score_metrics(self, summary: Summary) -> list[Metric]:
        baseline = summary.baseline
        scores: dict[str, Scores | None] = {"valid": summary.valid, "test": summary.test}
        scores |= {"baseline_valid": baseline.valid, "baseline_test": baseline.test} if baseline else {}
        return [
            _metric(f"{prefix}_{name}", value, self._manifest.created_at, len(summary.trials))
            for prefix, pair in scores.items()
            if pair and summary.state == "finished"
            for name, value in pair
            if value is not None
        ]

    def _interaction_metrics(self, findings: Findings) -> list[Metric]:
        when = self._manifest.created_at
        metrics = []
        for rank, curve in enumerate(findings.autofis.curves, start=1):
            # MLflow takes few characters in a metric's name.
            names = re.sub(r"[^\w -]", "_", " x ".join(findings.field_names[field] for field in curve.fields))
            key = f"gates/{rank:02} {names}"[:200].strip()
            metrics += [_metric(key, gate, when, step) for step, gate in enumerate(curve.gates, start=1)]
        for n_evaluations, mean, total in findings.crosses.rewards:
            metrics.append(_metric("crosses/mean_reward", mean, when, n_evaluations))
            metrics.append(_metric("crosses/loss_saved", total, when, n_evaluations))
        return metrics

    def _log_files(self, summary: Summary, findings: Findings, draw: Figures) -> None:
        problem = self._manifest.problem
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "summary.json").write_text(summary.model_dump_json(indent=1))
            (folder / "space.yaml").write_text(yaml.safe_dump(problem.space, sort_keys=False))
            (folder / "schema.yaml").write_text(problem.columns.to_yaml(), encoding="utf-8")
            draw(findings, folder)
            save_mlflow_model(Path(str(summary.model)), folder / "model")
            self._client.log_artifacts(self._parent, name)

    def _existing_runs(self) -> list[Run]:
        runs: list[Run] = []
        token = None
        while not runs or token:
            query = f"tags.`{_SEARCH}` = '{self._manifest.id}'"
            page = self._client.search_runs([self._experiment], query, page_token=token)
            if not page:
                break
            runs, token = runs + page, page.token
        return runs

    def _create_run(self, name: str, started_at: float, tags: dict[str, str]) -> str:
        tags = tags | {_SEARCH: self._manifest.id}
        return self._client.create_run(self._experiment, int(started_at * 1000), tags, name).info.run_id

    def _log(
        self, run: str, params: Mapping[str, Any], tags: Mapping[str, Any], metrics: list[Metric]
    ) -> None:
        self._client.log_batch(
            run,
            metrics,
            [Param(name, str(value)) for name, value in params.items()],
            [RunTag(name, str(value)[:1000]) for name, value in tags.items()],
            synchronous=True,
        )

    def _set_status(self, run: str, status: str, ended_at: float | None = None) -> None:
        if status == "RUNNING":
            self._client.update_run(run, status)
        else:
            self._client.set_terminated(run, status, int(ended_at * 1000) if ended_at else None)

    def _mark(self, run: str, version: str) -> None:
        """Written last, so that a run left half-logged is logged again."""
        self._client.set_tag(run, _LOGGED, version)
        self._logged[run] = version


def _metric(name: str, value: float, when: float, step: int = 0) -> Metric:
    return Metric(name, value, int(when * 1000), step)
