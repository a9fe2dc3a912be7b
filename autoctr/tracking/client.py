"""Finds the MLflow store that holds the searches, and connects to it.

MLflow is configured through the environment, which is set only while autoctr uses it.
"""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from autoctr.errors import AutoCTRError
from autoctr.host import environment, logging_level
from autoctr.storage import staged

if TYPE_CHECKING:
    from mlflow import MlflowClient

LOCAL_ONLY = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
_FIXED = LOCAL_ONLY | {
    "MLFLOW_CONFIGURE_LOGGING": "false",
    # A uv.lock in the working directory would replace a model's requirements.
    "MLFLOW_UV_AUTO_DETECT": "false",
}
_TIMEOUT = "MLFLOW_HTTP_REQUEST_TIMEOUT"
_REQUEST_SECONDS = "10"
_UPLOAD_SECONDS = "600"
_DEFAULTS = {
    _TIMEOUT: _REQUEST_SECONDS,
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}
_LOGGERS = ("mlflow", "alembic")


class _Settings:
    """A context manager that threads can share: the first to enter applies it, and the last undoes it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._n_users = 0
        self._undo = ExitStack()
        self._defaults_in_use: dict[str, str] = {}

    def __enter__(self) -> None:
        with self._lock:
            if self._n_users == 0:
                self._apply()
            self._n_users += 1

    def __exit__(self, *details: object) -> None:
        with self._lock:
            self._n_users -= 1
            if self._n_users == 0:
                self._undo.close()

    @contextmanager
    def for_upload(self) -> Iterator[None]:
        """Wait longer for answers: a server may pass a large file on to its own store before it replies."""
        with self:
            is_users_timeout = _TIMEOUT not in self._defaults_in_use
            with environment({} if is_users_timeout else {_TIMEOUT: _UPLOAD_SECONDS}):
                yield

    def _apply(self) -> None:
        self._defaults_in_use = {name: value for name, value in _DEFAULTS.items() if name not in os.environ}
        self._undo.enter_context(environment(self._defaults_in_use | _FIXED))
        for name in _LOGGERS:
            self._undo.enter_context(logging_level(name, logging.ERROR))


mlflow_settings = _Settings()
"""Inside it MLflow is quiet, gives up soon on a dead server, and calls nobody but its tracking store.

Every call to MLflow is made inside it, and so is the first import.
"""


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


@contextmanager
def connected(home: Path, failure: str = "") -> Iterator["MlflowClient"]:
    """Yield a client under `mlflow_settings`. MLflow's errors become ours, and begin with `failure`."""
    try:
        with mlflow_settings:
            yield connect(home)
    except AutoCTRError:
        raise
    except Exception as error:  # MLflow's stores raise whatever their drivers do.
        raise AutoCTRError(failure + describe_failure(error)) from error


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
