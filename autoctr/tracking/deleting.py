"""Deletes the MLflow runs of a search or a refit."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from autoctr.errors import AutoCTRError
from autoctr.tracking.client import connect, describe_failure, users_tracking_uri
from autoctr.tracking.experiments import find_experiment, runs_of
from autoctr.tracking.settings import mlflow_settings

if TYPE_CHECKING:
    from mlflow import MlflowClient


def delete_runs(home: Path, name: str, search_id: str) -> list[str]:
    """Returns a sentence for each thing that stays: a registered model keeps its files."""
    if not (users_tracking_uri() or (home / "mlflow.db").exists()):
        return []
    try:
        with mlflow_settings:
            versions = _delete(connect(home), name, search_id)
    except Exception as error:  # MLflow's stores raise whatever their drivers do.
        raise AutoCTRError(
            f"{name!r} stays, since its MLflow runs cannot be deleted: {describe_failure(error)}"
        ) from error
    if not versions:
        shutil.rmtree(home / "artifacts" / search_id, ignore_errors=True)
    return [f"The registered model {version} stays, with its files." for version in versions]


def _delete(client: "MlflowClient", name: str, search_id: str) -> list[str]:
    experiment = find_experiment(client, name)
    if experiment is None:
        return _versions_with_files_of(client, search_id, set())
    experiment_id = experiment.experiment_id
    run_ids = {run.info.run_id for run in runs_of(client, experiment_id, search_id)}
    versions = _versions_with_files_of(client, search_id, run_ids)
    for model in [] if versions else client.search_logged_models([experiment_id]):
        if model.source_run_id in run_ids:
            client.delete_logged_model(model.model_id)
    for run_id in run_ids:
        client.delete_run(run_id)
    # On a shared server, someone else's search may have the same name.
    if not client.search_runs([experiment_id], max_results=1):
        client.delete_experiment(experiment_id)
    return versions


def _versions_with_files_of(client: "MlflowClient", search_id: str, run_ids: set[str]) -> list[str]:
    return [
        f"models:/{version.name}/{version.version}"
        for version in client.search_model_versions()
        if version.run_id in run_ids or search_id in (version.source or "")
    ]
