"""Deletes the MLflow runs of a search or a refit. Doing so again after a failure completes it."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from autoctr.errors import AutoCTRError
from autoctr.tracking.client import connect, describe_failure, users_tracking_uri
from autoctr.tracking.experiments import experiments_of, runs_of
from autoctr.tracking.settings import mlflow_settings

if TYPE_CHECKING:
    from mlflow import MlflowClient


def delete_runs(home: Path, name: str, search_id: str) -> list[str]:
    """Returns a sentence for each thing that stays: a registered model keeps its files."""
    if not (users_tracking_uri() or (home / "mlflow.db").exists()):
        return []
    try:
        with mlflow_settings:
            versions = _delete(connect(home), home / "artifacts", name, search_id)
    except Exception as error:  # MLflow's stores raise whatever their drivers do.
        raise AutoCTRError(describe_failure(error)) from error
    return [f"The registered model {version} stays, with its files." for version in versions]


def _delete(client: "MlflowClient", artifacts: Path, name: str, search_id: str) -> list[str]:
    experiment_ids = experiments_of(client, name, search_id)
    run_ids = {run.info.run_id for each in experiment_ids for run in runs_of(client, each, search_id)}
    # Searches that have had the same name share an experiment, and the first one's folder of artifacts.
    shared_ids = {each for each in experiment_ids if _has_other_runs(client, each, run_ids)}
    versions = [
        f"models:/{version.name}/{version.version}"
        for version in client.search_model_versions()
        if version.run_id in run_ids or (search_id in (version.source or "") and not shared_ids)
    ]
    if not versions:
        models = [model for each in experiment_ids for model in client.search_logged_models([each])]
        model_ids = {model.model_id for model in models if model.source_run_id in run_ids}
        # Files go before any write, for which a full disk may need their room.
        _remove_artifacts(artifacts, run_ids | model_ids)
        if not shared_ids:
            shutil.rmtree(artifacts / search_id, ignore_errors=True)
        for model_id in model_ids:
            client.delete_logged_model(model_id)
    for run_id in run_ids:
        client.delete_run(run_id)
    for experiment_id in experiment_ids - shared_ids:
        client.delete_experiment(experiment_id)
    return versions


def _has_other_runs(client: "MlflowClient", experiment_id: str, run_ids: set[str]) -> bool:
    runs = client.search_runs([experiment_id], max_results=len(run_ids) + 1)
    return any(run.info.run_id not in run_ids for run in runs)


def _remove_artifacts(artifacts: Path, ids: set[str]) -> None:
    """Remove the folders of these runs and logged models, and the folders that this leaves empty."""
    for folder in [*artifacts.glob("*/models/*"), *artifacts.glob("*/*")]:
        if folder.name in ids:
            shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):
                for parent in folder.relative_to(artifacts).parents[:-1]:
                    (artifacts / parent).rmdir()
