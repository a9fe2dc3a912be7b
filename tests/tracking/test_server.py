"""Tracking and the registry on a real `mlflow server`, behind a gateway that pages, limits and fails."""

import sys

import numpy as np
import pytest

import autoctr
from autoctr.api.cleaning import delete
from autoctr.api.export import register_model
from autoctr.api.ui import open_ui
from autoctr.errors import AutoCTRError
from autoctr.tracking.experiments import SEARCH_TAG, delete_runs
from autoctr.tracking.tracker import Tracker
from autoctr.tuning.record.manifest import Manifest
from tests.processes import Command, free_port
from tests.stored import stored_search
from tests.support import mlflow_runs
from tests.tracking.gateway import gateway_to

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    tmp_path = tmp_path_factory.mktemp("server")
    port = free_port()
    options = ["--port", port, "--workers", 1, "--backend-store-uri", "sqlite:///server.db"]
    settings = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with Command(
        "server", *options, program=[sys.executable, "-m", "mlflow"], env=settings, cwd=tmp_path
    ) as it:
        it.wait_for_text("Application startup complete")
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def gateway(server, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in ("FACTOR", "JITTER"):
        monkeypatch.setenv(f"MLFLOW_HTTP_REQUEST_BACKOFF_{name}", "0")
    with gateway_to(server) as gateway:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", gateway.address)
        yield gateway


def test_the_winner_is_logged_once_and_its_version_leads_back_to_the_search(
    server, gateway, tmp_path, home, monkeypatch
):
    import mlflow

    record = stored_search(tmp_path)
    summary = record.summary()
    autoctr.report("finished")
    warnings = []
    for _ in range(2):
        tracker = Tracker(home, record.read(Manifest), record.folder, warnings.append)
        tracker.show_search(summary, record.findings())
        assert tracker.close(patience=400)
    assert not [warning for warning in warnings if "not the files" in warning]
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
        f"{gateway.address}/#/experiments/{parent.info.experiment_id}/runs?viewStateShareKey"
    )
    assert not (home / "mlflow.db").exists()

    client.create_registered_model("ann's")
    client.create_model_version("ann's", logged.model_uri, parent.info.run_id, model_id=logged.model_id)
    gateway.is_down = True
    with pytest.raises(AutoCTRError, match="deleted, but not its MLflow runs"):
        delete("finished")
    gateway.is_down = False
    notes = [f"The registered model models:/{one} stays, with its files." for one in ("ann's/1", "ctr/1")]
    assert delete("finished") == notes
    assert client.get_experiment(parent.info.experiment_id).lifecycle_stage == "deleted"
    assert client.get_logged_model(logged.model_id).status == "READY"
    assert gateway.statuses.keys() >= {429, 503}


def test_deleting_reads_every_page_and_spares_another_search_s_runs(server, gateway, home):
    from mlflow import MlflowClient

    client = MlflowClient(server)
    experiment = client.create_experiment("autoctr: shared")
    ids = [client.create_run(experiment, tags={SEARCH_TAG: one}).info.run_id for one in "baaa"]
    for run_id in ids:
        client.create_logged_model(experiment, "model", run_id)
    assert delete_runs(home, "shared", "a") == []
    assert [run.info.run_id for run in client.search_runs([experiment])] == ids[:1]
    assert [model.source_run_id for model in client.search_logged_models([experiment])] == ids[:1]


def test_a_server_that_is_gone_is_asked_once(home, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("urllib3.util.Retry.sleep", lambda *details: pytest.fail("it was asked again"))
    with pytest.raises(AutoCTRError, match="experiments/search"):
        delete_runs(home, "clicks", "a")
