"""Runs MLflow's own UI on this machine's searches."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from autoctr.errors import AutoCTRError, InputError
from autoctr.tracking.client import LOCAL_ONLY, artifact_root, connect, tracking_uri

_HOST = "127.0.0.1"


def serve_ui(home: Path, port: int, on_ready: Callable[[str], None]) -> None:
    """Serves on loopback until interrupted. `on_ready` gets the page of the latest search."""
    uri = tracking_uri(home)
    if uri.startswith("http"):
        on_ready(uri)
        return
    if _is_listening(port):
        raise InputError(f"port {port} is in use; choose another with --port")
    home.mkdir(parents=True, exist_ok=True)
    latest = connect(home).search_experiments(
        filter_string="name LIKE 'autoctr: %' AND name != 'autoctr: registered models'", max_results=1
    )
    page = f"experiments/{latest[0].experiment_id}/runs" if latest else "experiments"
    options = {
        "host": _HOST,
        "port": port,
        "workers": 1,
        "backend-store-uri": uri,
        "default-artifact-root": artifact_root(home),
    }
    command = [sys.executable, "-m", "mlflow", "server", "--no-serve-artifacts"]
    command += [f"--{name}={value}" for name, value in options.items()]
    environment = os.environ | LOCAL_ONLY | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with (home / "ui.log").open("wb") as log:
        server = subprocess.Popen(command, env=environment, cwd=home, stdout=log, stderr=log, process_group=0)
    try:
        while server.poll() is None and not _is_listening(port):
            time.sleep(0.2)
        if server.poll() is None:
            # Without the last part, the UI opens on its pages for language models.
            on_ready(f"http://{_HOST}:{port}/#/{page}?workflowType=machine_learning")
        server.wait()
        raise AutoCTRError(f"the MLflow server stopped; its output is in {home / 'ui.log'}")
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGTERM)
        server.wait()


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == 0
