"""Real clusters and a real S3 server, all on loopback."""

import json
import secrets
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from autoctr.api.predict import predict_file
from autoctr.api.show import show
from autoctr.schema import PLAIN
from autoctr.storage import Store
from tests.grocer import grocer, prepared_from
from tests.mappers import files_in
from tests.processes import Command, free_port, run, wait_until
from tests.support import click_log, is_mid_trial, mlflow_runs, trials_of
from tests.trained import NET, stored_model

pytestmark = [pytest.mark.slow, pytest.mark.starts_ray]


@pytest.fixture
def quiet(tmp_path, monkeypatch):
    """The environment of a head that asks for a token, and calls nobody."""
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(16))
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")  # Or the head probes cloud metadata addresses.
    no_stats = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "off"}
    # A job joins the latest cluster of its head's folder, which must not be another test's.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        yield no_stats | {"HOME": tmp_path, "RAY_TMPDIR": folder}


@pytest.fixture
def cluster(tmp_path, quiet):
    """Its nodes do not share the driver's working directory."""
    script = Path(__file__).with_name("hosting.py")
    env = quiet | {"PYTHONPATH": Path(__file__).parents[2]}  # For the plug-in that paces trials.
    with Command(port := free_port(), program=[sys.executable, script], env=env, cwd=tmp_path) as host:
        host.address = host.wait_until(lambda: host.stdout.strip(), "the cluster's address")
        host.job_server = f"http://127.0.0.1:{port}"
        host.descendants()
        yield host


def test_a_search_outlives_a_node_and_then_its_drivers_machine(
    s3, cluster, log_file, long_space, tmp_path, monkeypatch
):
    data = tmp_path / "clicks.csv"
    data.write_bytes(log_file.read_bytes())
    on_cluster = ["--address", cluster.address, "--storage", s3]
    with Command("search", data, "--budget", 4, "--space", long_space, *on_cluster) as driver:
        driver.wait_until(lambda: is_mid_trial("clicks", n_running=2), "a trial on each node")
        print("kill", file=cluster.process.stdin, flush=True)
        cluster.wait_for_text("node killed")
        other_machine = {"AUTOCTR_HOME": tmp_path / "rival"}
        assert "already running" in run("resume", "clicks", *on_cluster, env=other_machine, status=2).stderr
        driver.wait_until(lambda: is_mid_trial("clicks", n_finished=2), "the trials after the loss")
    finished = [trial for trial in trials_of("clicks") if trial.state != "running"]

    # The next driver would wait a minute for the dead one's lease to run out.
    stored = Store(s3) / "clicks"
    stored.write("lease.json", json.dumps(json.loads(stored.read("lease.json")) | {"seconds": 2}))
    data.unlink()
    monkeypatch.setenv("AUTOCTR_HOME", str(tmp_path / "empty"))
    run("resume", "clicks", "--storage", s3, env={"RAY_ADDRESS": cluster.address})
    summary = show("clicks")
    assert (summary.state, [trial.state for trial in summary.trials]) == ("finished", ["complete"] * 4)
    assert [summary.trials[trial.number] for trial in finished] == finished
    assert len(mlflow_runs(tmp_path / "empty", "clicks")[2]) == 4
    assert len(run("predict", "clicks", log_file).stdout.splitlines()) == 4001


def test_two_searches_share_a_cluster_that_refuses_what_it_cannot_do(
    cluster, log_file, long_space, quick_space
):
    search = ["search", log_file, "--address", cluster.address]
    stranger = {"RAY_AUTH_TOKEN": "wrong"}
    assert "Set RAY_AUTH_TOKEN" in run(*search, env=stranger, status=2).stderr
    assert "Ray has 2 CPU and 0 GPU on 2 node(s)" in run(*search, "--trainer", "gpu", status=2).stderr
    # Each process sees a folder of its own under this path, as each node would on its own disk.
    private = run(
        *search, "--name", "private", "--storage", "/proc/self/cwd/storage", cwd=log_file.parent, status=2
    )
    assert "does not see the driver's files" in private.stderr

    with Command(*search, "--name", "long", "--budget", 500, "--space", long_space) as first:
        first.wait_until(lambda: is_mid_trial("long", n_running=2), "the whole cluster to be busy")
        submit = [
            Path(sys.executable).with_name("ray"),
            "job",
            "submit",
            "--address",
            cluster.job_server,
            "--",
        ]
        job = [sys.executable, "-m", "autoctr", "search", log_file, "--name", "quick", "--budget", 2]
        assert "Search quick: finished" in run(*job, "--space", quick_space, program=submit).stdout
        n_before = len(trials_of("long"))
        wait_until(lambda: len(trials_of("long")) > n_before, "the first search to go on")
    assert [trial.state for trial in trials_of("quick")] == ["complete"] * 2


def test_a_cluster_grows_from_no_workers_takes_large_rows_from_storage_and_shrinks(s3, quiet, tmp_path):
    frame = pd.concat([click_log()] * 50).drop(columns="tags")
    frame.assign(
        **{f"c{n}": np.random.default_rng(n).integers(9, size=len(frame)) for n in range(40)}
    ).to_parquet(tmp_path / "wide.parquet", index=False)
    (tmp_path / "lr.yaml").write_text("parameters: {model: lr, epochs: 0.2, batch_size: 4096, rates: false}")
    (tmp_path / "card.yaml").write_text("{device: gpu, wait: 3s}")
    script = Path(__file__).with_name("autoscaling.py")
    settings = quiet | {"RAY_AUTH_MODE": "token", "TMPDIR": tmp_path}
    with Command(port := free_port(), tmp_path, program=[sys.executable, script], env=settings) as head:
        head.wait_for_text("Ray runtime started")

        def n_nodes():
            return sum(process.name() == "raylet" for process in head.descendants())

        search = ["search", tmp_path / "wide.parquet", "--space", tmp_path / "lr.yaml", "--budget", 2]
        search += ["--address", f"127.0.0.1:{port}", "--storage", s3]
        assert "no node came in time" in run(*search, "--trainer", tmp_path / "card.yaml", status=2).stderr
        with Command(*search, "--trainer", "cpu") as driver:
            driver.wait_until(lambda: n_nodes() == 3, "two workers")
            assert driver.wait() == 0, driver.stderr
        assert "for the cluster to add nodes" in driver.stderr
        assert show("wide").state == "finished"
        copies = [
            sum(file.stat().st_size for file in copy.rglob("*.npy"))
            for copy in tmp_path.glob("autoctr-rows/*")
        ]
        assert max(copies) > 20e6
        wait_until(lambda: n_nodes() == 1, "the idle workers to go")
    shutil.rmtree(settings["RAY_TMPDIR"], ignore_errors=True)


def test_nodes_prepare_and_predict_as_one_machine_does_and_the_driver_stands_in_for_a_dead_worker(
    cluster, log_file, tmp_path
):
    log, options = grocer(1500, 3000).write(tmp_path / "data")
    model = stored_model(click_log(500), tmp_path / "model", NET)
    (driver := tmp_path / "driver").mkdir()
    script = Path(__file__).with_name("spread_driver.py")
    arguments = [cluster.address, log, json.dumps(options), model, log_file]
    predicted = run(*arguments, program=[sys.executable, script], cwd=driver).stdout
    found = json.loads((driver / "found.json").read_text())
    assert {"parse", "_parse_columns", "_fit_column", "_read", "fit_field", "_score"} <= set(found["tasks"])
    assert (found["n_nodes"], found["warnings"], found["doubled"]) == (2, [], [0, 2])
    assert "the driver does such tasks itself: The worker died" in found["last_warning"]
    assert files_in(driver / "prepared") == files_in(prepared_from(log, tmp_path / "alone", **options).folder)
    predict_file(model, str(log_file), PLAIN, tmp_path / "predicted.csv", [], for_kaggle=False)
    assert predicted == (tmp_path / "predicted.csv").read_text()
