"""The MLflow experiment of a search or a refit: finding it, its saved view, and deleting its runs."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from autoctr.tracking.client import (
    all_pages,
    artifact_root,
    connected,
    tracking_scheme,
    users_tracking_uri,
    uses_databricks,
    uses_server,
)
from autoctr.training.metrics import LOWER_IS_BETTER, MAIN_METRICS
from autoctr.tuning.record.manifest import Manifest

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Experiment, Run
    from mlflow.entities.model_registry import ModelVersion

SEARCH_TAG = "autoctr.search"
"""Every run of a search has the search's id under this tag."""


def experiment_name(title: str) -> str:
    if uses_databricks():  # Its experiments are named by paths in the workspace.
        return os.environ.get("MLFLOW_EXPERIMENT_NAME") or f"/Shared/autoctr-{title}"
    if tracking_scheme() == "azureml":  # It takes only these characters.
        return "autoctr-" + re.sub(r"[^A-Za-z0-9_-]", "_", title)
    return f"autoctr: {title}"


def find_experiment(client: "MlflowClient", title: str) -> "Experiment | None":
    """Return the experiment with this title, unless it is missing or deleted."""
    experiment = client.get_experiment_by_name(experiment_name(title))
    return experiment if experiment and experiment.lifecycle_stage == "active" else None


def experiments_of(client: "MlflowClient", title: str, search_id: str) -> set[str]:
    """Return the ids of a search's experiments. A renamed search has one for each name that it ran under."""
    with_view = all_pages(client.search_experiments, filter_string=f"tags.`{_view_tag(search_id)}` LIKE '%'")
    return {found.experiment_id for found in (find_experiment(client, title), *with_view) if found}


def open_experiment(client: "MlflowClient", home: Path, title: str, folder: str) -> str:
    """Return the id of the experiment with this title, which is made if need be."""
    name = experiment_name(title)
    experiment = client.get_experiment_by_name(name)
    if experiment and experiment.lifecycle_stage == "active":
        return experiment.experiment_id
    if experiment:
        _free_name(client, experiment)
    # A server has its own place for artifacts; a database would use the working directory.
    location = None if uses_server() else f"{artifact_root(home)}/{folder}"
    return client.create_experiment(name, location, {"mlflow.experimentKind": "custom_model_development"})


def runs_of(client: "MlflowClient", experiment_id: str, search_id: str) -> "list[Run]":
    return list(all_pages(client.search_runs, [experiment_id], f"tags.`{SEARCH_TAG}` = '{search_id}'"))


def versions_of(client: "MlflowClient", name: str) -> "Iterator[ModelVersion]":
    """A filter cannot escape a character, so a wildcard stands in for one that would need it."""
    pattern = re.sub(r"['\\]", "_", name)
    query = f"name = '{name}'" if pattern == name else f"name LIKE '{pattern}'"
    return (version for version in all_pages(client.search_model_versions, query) if version.name == name)


def save_view(client: "MlflowClient", experiment_id: str, manifest: Manifest) -> None:
    """Store a view of the search's runs, best first and with their scores, as the UI's Share button does."""
    metric = manifest.problem.metric
    main = reversed(MAIN_METRICS[manifest.problem.columns.kind])
    scores = dict.fromkeys(f"metrics.`valid_{name}`" for name in (metric, *main))
    columns = [*scores, "tags.`role`", "tags.`state`", f"metrics.`test_{metric}`", "metrics.`latency_ms`"]
    view = {
        "searchFilter": f"tags.`{SEARCH_TAG}` = '{manifest.id}'",
        "orderByKey": f"metrics.`valid_{metric}`",
        "orderByAsc": metric in LOWER_IS_BETTER,
        "selectedColumns": columns,
        "columnOrder": columns,
        "columnWidths": {"tags.`role`": 180},
    }
    client.set_experiment_tag(experiment_id, _view_tag(manifest.id), json.dumps(view))


def view_page(experiment_id: str, manifest: Manifest) -> str:
    """Return the UI's page for the view that `save_view` stored."""
    return f"experiments/{experiment_id}/runs?viewStateShareKey={manifest.id}"


def _view_tag(search_id: str) -> str:
    return f"mlflow.sharedViewState.{search_id}"


def _free_name(client: "MlflowClient", deleted: "Experiment") -> None:
    """Rename a deleted experiment, which would keep its name for good. Only an active one can be renamed."""
    client.restore_experiment(deleted.experiment_id)
    client.rename_experiment(deleted.experiment_id, f"{deleted.name} (deleted, {deleted.experiment_id})")
    client.delete_experiment(deleted.experiment_id)


def delete_runs(home: Path, name: str, search_id: str) -> list[str]:
    """Returns a sentence for each thing that stays: a registered model keeps its files.

    Calling it again after a failure completes it.
    """
    if not (users_tracking_uri() or (home / "mlflow.db").exists()):
        return []
    with connected(home) as client:
        versions = _delete(client, home / "artifacts", name, search_id)
    return [f"The registered model {version} stays, with its files." for version in versions]


def _delete(client: "MlflowClient", artifacts: Path, name: str, search_id: str) -> list[str]:
    experiment_ids = experiments_of(client, name, search_id)
    run_ids = {run.info.run_id for each in experiment_ids for run in runs_of(client, each, search_id)}
    # Searches that have had the same name share an experiment, and the first one's folder of artifacts.
    shared_ids = {each for each in experiment_ids if _has_other_runs(client, each, run_ids)}
    versions = [
        f"models:/{version.name}/{version.version}"
        for version in _all_versions(client)
        if version.run_id in run_ids or (search_id in (version.source or "") and not shared_ids)
    ]
    if not versions:
        models = [
            model for each in experiment_ids for model in all_pages(client.search_logged_models, [each])
        ]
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
    return any(run.info.run_id not in run_ids for run in all_pages(client.search_runs, [experiment_id]))


def _all_versions(client: "MlflowClient") -> "Iterator[ModelVersion]":
    """Databricks lists versions only by their model's name, and may list models that it will not open."""
    from mlflow import MlflowException

    for model in all_pages(client.search_registered_models):
        try:
            yield from versions_of(client, model.name)
        except MlflowException as error:
            if error.error_code != "PERMISSION_DENIED":
                raise


def _remove_artifacts(artifacts: Path, ids: set[str]) -> None:
    """Remove the folders of these runs and logged models, and the folders that this leaves empty."""
    for folder in [*artifacts.glob("*/models/*"), *artifacts.glob("*/*")]:
        if folder.name in ids:
            shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):
                for parent in folder.relative_to(artifacts).parents[:-1]:
                    (artifacts / parent).rmdir()
