"""Finds the MLflow store that holds the searches, and connects to it."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from autoctr.storage import staged
from autoctr.tracking.settings import LOCAL_ONLY as LOCAL_ONLY
from autoctr.tracking.settings import mlflow_settings

if TYPE_CHECKING:
    from mlflow import MlflowClient


def users_tracking_uri() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def tracking_uri(home: Path) -> str:
    return users_tracking_uri() or f"sqlite:///{home / 'mlflow.db'}"


def artifact_root(home: Path) -> str:
    return (home / "artifacts").as_uri()


def uses_databricks() -> bool:
    return (users_tracking_uri() or "").startswith("databricks")


def uses_server() -> bool:
    """Return whether a server keeps the runs, as opposed to a database that is opened directly."""
    return (users_tracking_uri() or "").startswith(("http", "databricks"))


def connect(home: Path) -> "MlflowClient":
    """Return a client, to be used inside `mlflow_settings`."""
    with mlflow_settings:
        from mlflow import MlflowClient  # The import takes seconds, so it waits until it is needed.

        if not users_tracking_uri():
            _create_database(home)
        return MlflowClient(tracking_uri(home))


def describe_failure(error: Exception) -> str:
    """Return one line on why a call to MLflow failed."""
    if isinstance(error, ModuleNotFoundError) and error.name:
        return f"its store needs the Python package {error.name}, which is not installed"
    return " ".join(str(error).split())[:300] or type(error).__name__


def _create_database(home: Path) -> None:
    """Build it under another name first: a kill during MLflow's migrations would leave it unusable."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    with FileLock(home / "mlflow.lock"):
        if not (home / "mlflow.db").exists():
            with staged(home / "mlflow.db") as draft:
                SqlAlchemyStore(f"sqlite:///{draft}", artifact_root(home)).engine.dispose()
