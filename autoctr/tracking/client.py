"""An MLflow client that calls nobody but its tracking store."""

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from autoctr.storage import staged

if TYPE_CHECKING:
    from mlflow import MlflowClient

LOCAL_ONLY = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
_QUIET_AND_PROMPT = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
}


def users_tracking_uri() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def tracking_uri(home: Path) -> str:
    return users_tracking_uri() or f"sqlite:///{home / 'mlflow.db'}"


def artifact_root(home: Path) -> str:
    return (home / "artifacts").as_uri()


def keep_local() -> None:
    """Before MLflow is imported."""
    os.environ.update(LOCAL_ONLY)
    for name, value in _QUIET_AND_PROMPT.items():
        os.environ.setdefault(name, value)


def connect(home: Path) -> "MlflowClient":
    """MLflow takes seconds to import, so that happens here and not with this module."""
    keep_local()
    from mlflow import MlflowClient

    logging.getLogger("alembic").setLevel(logging.ERROR)
    if not users_tracking_uri():
        _create_database(home)
    return MlflowClient(tracking_uri(home))


def experiment_id(client: "MlflowClient", home: Path, title: str, folder: str) -> str:
    if experiment := client.get_experiment_by_name(f"autoctr: {title}"):
        return experiment.experiment_id
    # A server has its own place for artifacts; a database would use the working directory.
    is_server = tracking_uri(home).startswith(("http", "databricks"))
    location = None if is_server else f"{artifact_root(home)}/{folder}"
    return client.create_experiment(
        f"autoctr: {title}", location, {"mlflow.experimentKind": "custom_model_development"}
    )


def _create_database(home: Path) -> None:
    """Made aside and then moved: a kill during MLflow's migrations would leave it unusable for good."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    with FileLock(home / "mlflow.lock"):
        if not (home / "mlflow.db").exists():
            with staged(home / "mlflow.db") as draft:
                SqlAlchemyStore(f"sqlite:///{draft}", artifact_root(home)).engine.dispose()
