"""Tracking and the registry on a real `mlflow server`, which checks more than a database does."""

import sys

import numpy as np
import pytest

import autoctr
from autoctr.api.export import register_model
from autoctr.api.ui import open_ui
from autoctr.tracking.tracker import Tracker
from autoctr.tuning.record.manifest import Manifest
from tests.processes import Command, free_port
from tests.stored import stored_search
from tests.support import mlflow_runs

pytestmark = pytest.mark.slow


@pytest.fixture
def server(tmp_path, monkeypatch):
    port = free_port()
    options = ["--port", port, "--workers", 1, "--backend-store-uri", "sqlite:///server.db"]
    settings = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with Command(
        "server", *options, program=[sys.executable, "-m", "mlflow"], env=settings, cwd=tmp_path
    ) as it:
        it.wait_for_text("Application startup complete")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield f"http://127.0.0.1:{port}"


def test_the_winner_is_logged_once_and_its_version_leads_back_to_the_search(
    server, tmp_path, home, monkeypatch
):
    import mlflow

    record = stored_search(tmp_path)
    summary = record.summary()
    for _ in range(2):
        tracker = Tracker(home, record.read(Manifest), draw=lambda findings, folder: None, warn=pytest.fail)
        tracker.show_search(summary, record.findings())
        assert tracker.close(patience=400)
    client, (parent,), children = mlflow_runs(home, "finished", server)
    (logged,) = client.search_logged_models([parent.info.experiment_id])
    assert (len(children), logged.status, logged.source_run_id) == (6, "READY", parent.info.run_id)
    assert {point.key: point.value for point in logged.metrics}["valid_auc"] == summary.valid.auc
    assert len(client.get_metric_history(parent.info.run_id, "valid_auc")) == 1

    versions = [register_model("finished", "ctr", choice) for choice in (None, "light", None)]
    assert versions == ["models:/ctr/1", "models:/ctr/2", "models:/ctr/1"]
    version = client.get_model_version("ctr", "1")
    assert (version.source, version.run_id) == (logged.model_uri, parent.info.run_id)

    monkeypatch.setattr(sys, "path", list(sys.path))
    model = mlflow.pyfunc.load_model("models:/ctr/1")
    assert "user" in model.metadata.signature.inputs.input_names()
    expected = autoctr.load("finished").predict(model.input_example)
    np.testing.assert_allclose(model.predict(model.input_example), expected, atol=1e-6)

    addresses = []
    open_ui(free_port(), addresses.append)
    assert addresses[0].startswith(
        f"{server}/#/experiments/{parent.info.experiment_id}/runs?viewStateShareKey"
    )
    assert not (home / "mlflow.db").exists()
