"""Brings MLflow up to date with a search or a refit. Mirroring a search twice changes nothing."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import yaml
from mlflow import MlflowClient

from autoctr.tracking import runs
from autoctr.tracking.client import mlflow_settings
from autoctr.tracking.experiments import SEARCH_TAG, open_experiment, runs_of, save_view
from autoctr.tracking.runs import TrackedRun
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.record.manifest import Manifest
from autoctr.tuning.record.summary import Refit, Summary, TrialSummary

Figures = Callable[[Findings, Path], None]
"""Writes a finished search's figures and its report into a folder."""

_TRIAL_TAG = "autoctr.trial"
_SCORES = "logged"
_FILES = "uploaded"


class Mirror:
    """A search's runs. They are found again by their tags, so a resumed search keeps the same ones.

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
        for trial in summary.trials:
            self._log_trial(trial, summary)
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

    def upload_result(self, summary: Summary, findings: Findings, draw: Figures) -> None:
        """Upload a finished search's documents and its winner. Call `log_scores` first."""
        result = (summary.budget, len(summary.trials), summary.choices, summary.baseline)
        if summary.model is None or self._parent.holds(_FILES, result):
            return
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
            draw(findings, folder)
            self._client.log_artifacts(self._parent.id, scratch)
            self._upload_winner(Path(summary.model), summary)
        self._parent.mark(_FILES, result)

    def _log_trial(self, trial: TrialSummary, summary: Summary) -> None:
        name = runs.trial_name(trial)
        identity = {"mlflow.parentRunId": self._parent.id, _TRIAL_TAG: str(trial.number)}
        earlier = self._trial_runs.get(trial.number)
        if earlier and trial.earlier_curve and earlier.started_at < trial.started_at - 1:
            # Its scores are from before a migration. MLflow can restore a deleted run.
            self._client.delete_run(self._trial_runs.pop(trial.number).id)
        if trial.number not in self._trial_runs:
            self._trial_runs[trial.number] = self._create_run(name, trial.started_at, identity)
        run = self._trial_runs[trial.number]
        status = runs.trial_status(trial, summary)
        tags = identity | {"mlflow.runName": name} | runs.trial_tags(trial, summary)
        content = (status, sorted(tags.items()), len(trial.curve))
        if not run.holds(_SCORES, content):
            run.log(trial.params, tags, runs.trial_metrics(trial))
            run.set_status(status, trial.finished_at)
            run.mark(_SCORES, content)

    def _log_search(self, summary: Summary, findings: Findings) -> None:
        tags = runs.search_tags(summary)
        scores = runs.winner_scores(summary) | runs.baseline_scores(summary)
        curves = runs.interaction_metrics(findings, self._manifest.created_at)
        content = (tags, scores, len(curves))
        if self._parent.holds(_SCORES, content):
            return
        # A resumed search can change its result with no new trial. The later time then makes the last point.
        known = self._client.get_run(self._parent.id).data.metrics
        changed = [
            runs.metric_point(name, value, time.time(), len(summary.trials))
            for name, value in scores.items()
            if known.get(name) != value
        ]
        problem = self._manifest.problem
        params = {"metric": problem.metric, "seed": problem.seed}
        self._parent.log(params | {"data": Path(summary.data).name}, tags, changed + curves)
        ended_at = max((trial.finished_at or 0 for trial in summary.trials), default=None)
        self._parent.set_status(runs.search_status(summary), ended_at)
        self._parent.mark(_SCORES, content)

    def _upload_winner(self, model_folder: Path, summary: Summary) -> None:
        # These import torch, which `autoctr ui` does not need.
        from autoctr.tracking.packaging import as_mlflow_model, winner_alone
        from autoctr.tracking.registry import log_model

        with winner_alone(model_folder) as winner, as_mlflow_model(winner) as saved:
            # Programs that download the run's artifact `model` do not look among the logged models.
            self._client.log_artifacts(self._parent.id, str(saved), "model")
            model = log_model(self._client, self._parent.id, saved)
        # These are the run's own last points, so it gains none when they are linked to the model.
        points = [
            max(self._client.get_metric_history(self._parent.id, name), key=lambda point: point.timestamp)
            for name in runs.winner_scores(summary)
        ]
        linked = [runs.of_model(point, model.model_id) for point in points]
        self._parent.log({}, {}, linked)

    def _create_run(self, name: str, started_at: float, tags: dict[str, str]) -> TrackedRun:
        tags = tags | {SEARCH_TAG: self._manifest.id}
        run = self._client.create_run(self._experiment_id, int(started_at * 1000), tags, name)
        return TrackedRun(self._client, run)


def mirror_refit(client: MlflowClient, home: Path, refit: Refit) -> None:
    """Log a refit as a run with its scores, its verdict and its model."""
    # These import torch, which `autoctr ui` does not need.
    from autoctr.tracking.packaging import as_mlflow_model, winner_alone
    from autoctr.tracking.registry import log_model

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
    tags = {"role": "a refit", "verdict": refit.comparison and refit.comparison.sentence}
    run.log(params, tags, runs.refit_metrics(refit))
    run.set_status("FINISHED")
    client.log_dict(run.id, refit.model_dump(mode="json"), "refit.json")
    with (
        mlflow_settings.for_upload(),
        winner_alone(Path(refit.model)) as folder,
        as_mlflow_model(folder) as saved,
    ):
        log_model(client, run.id, saved)
