import logging
import math
import os
import shutil
import sys
from unittest.mock import Mock

import pytest

from autoctr.dataset.facts import FoundFeature
from autoctr.errors import AutoCTRError, InputError
from autoctr.reporting import markdown
from autoctr.tracking.client import connect, mlflow_settings
from autoctr.tracking.experiments import delete_runs, experiment_name, open_experiment
from autoctr.tracking.registry import checked_registry_name
from autoctr.tracking.tracker import Tracker
from autoctr.tracking.ui import serve_ui
from autoctr.tuning.record.manifest import Manifest
from autoctr.tuning.record.summary import Member
from tests.processes import wait_until
from tests.stored import overfitted, stored_search, with_trial
from tests.support import mlflow_runs

DESCRIPTION = "mlflow.note.content"


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    folder = tmp_path_factory.mktemp("database")
    connect(folder)
    return folder / "mlflow.db"


@pytest.fixture
def record(tmp_path):
    return stored_search(tmp_path)


@pytest.fixture
def client(empty_database, record, home):
    shutil.copy(empty_database, home)
    return connect(home)


@pytest.fixture
def summary(record):
    """Without its model, which takes seconds to upload."""
    return record.summary().replace(model=None)


@pytest.fixture
def track(client, record, home):
    """Log a state of the search as a driver does, and return the warnings."""

    def track(summary, meanwhile=lambda tracker: None):
        warnings = []
        tracker = Tracker(home, record.read(Manifest), record.folder, warnings.append, pause_seconds=0.01)
        tracker.show_search(summary, record.findings())
        meanwhile(tracker)
        assert tracker.close(patience=120)
        return warnings

    return track


def numbers_by(client, parent, order):
    query = f"tags.mlflow.parentRunId = '{parent.info.run_id}'"
    runs = client.search_runs([parent.info.experiment_id], query, order_by=[order])
    return [int(run.data.tags["autoctr.trial"]) for run in runs]


def test_runs_sort_by_the_kept_checkpoint_and_say_what_became_of_them(summary, track, home):
    best = summary.best.number
    failed, pruned = [trial.number for trial in summary.trials if trial.number != best][:2]
    summary = overfitted(summary, best)
    summary = with_trial(summary, pruned, state="pruned")
    summary = with_trial(summary, failed, state="failed", reason="ValueError: x", traceback="Traceback: x")
    assert track(summary) == []

    client, (parent,), children = mlflow_runs(home, "finished")
    kept = [trial for trial in summary.trials if trial.number != failed]
    for order, metric in (("metrics.valid_logloss ASC", "logloss"), ("metrics.valid_auc DESC", "auc")):
        expected = [trial.number for trial in sorted(kept, key=lambda trial: trial.scores.loss(metric))]
        assert numbers_by(client, parent, order) == [*expected, failed]
    assert math.isnan(children[failed].data.metrics["valid_auc"])
    assert (children[pruned].info.status, children[pruned].data.tags["state"]) == ("FINISHED", "pruned")
    assert children[failed].info.status == "FAILED"
    assert "traceback.txt" in [file.path for file in client.list_artifacts(children[failed].info.run_id)]

    roles = [run.data.tags.get("role", "") for run in children]
    assert [number for number, role in enumerate(roles) if "best trial" in role] == [best]
    members = {member.trial for member in summary.winner} - {None}
    assert {number for number, role in enumerate(roles) if "in the winner" in role} == members
    assert not {"auc", "logloss"} & children[best].data.metrics.keys()
    assert "failed: ValueError: x" in children[failed].data.tags[DESCRIPTION]


def test_a_run_s_name_tells_what_became_of_its_trial_and_how_many_rows_it_had(summary, track, home):
    trials = [trial.replace(params={"model": "fm"}, sample_rows=200) for trial in summary.trials]
    summary = summary.replace(
        trials=trials, winner=(), best=trials[0], rows=summary.rows.replace(n_train=999_999)
    )
    track(summary)
    assert mlflow_runs(home, "finished")[2][0].info.run_name == "best 0, 200 rows: fm"

    summary = with_trial(with_trial(summary, 1, state="pruned"), 2, state="failed")
    summary = with_trial(summary, 4, sample_rows=62_500, promoted_from=0)
    summary = with_trial(summary, 5, sample_rows=None, promoted_from=4)
    track(summary.replace(best=trials[5], winner=[Member(trial=n, model="fm", weight=0.5) for n in (5, 4)]))
    assert [run.info.run_name for run in mlflow_runs(home, "finished")[2]] == [
        "trial 0, 200 rows: fm",
        "pruned 1, 200 rows: fm",
        "failed 2, 200 rows: fm",
        "trial 3, 200 rows: fm",
        "member 4, 62.5k rows: fm",
        "best 5, 1M rows: fm",
    ]


def test_the_parent_has_the_scores_and_gains_alone_as_metrics_and_a_description(summary, track, home):
    comparison = summary.comparison
    summary = summary.replace(
        rows=summary.rows.replace(features=(FoundFeature(name="age", loss_saved=1, standard_error=0),)),
        comparison=comparison.replace(labels={"a/b": comparison}),
    )
    assert track(summary) == []
    client, (parent,), _ = mlflow_runs(home, "finished")
    metrics = parent.data.metrics
    kinds = {name.partition("_")[0] for name in metrics}
    assert kinds == {"test", "valid", "baseline", "gain", "latency", "size", "a"}
    for name, gain in (("gain_auc", comparison.auc), ("a_b/gain_logloss", comparison.logloss)):
        assert [metrics[name + end] for end in ("", "_low", "_high")] == [gain.gain, gain.low, gain.high]
    assert [point.step for point in client.get_metric_history(parent.info.run_id, "test_auc")] == [0]
    assert parent.data.tags[DESCRIPTION] == markdown.of_search(summary)


def test_a_later_result_replaces_the_marks_and_the_scores(summary, track, home):
    track(summary)
    other = next(trial for trial in summary.trials if trial.number != summary.best.number)
    winner = summary.choices["winner"]
    lower = winner.replace(valid=winner.valid.replace(auc=0.51))
    members = (summary.winner[0].replace(trial=other.number),)
    track(summary.replace(best=other, winner=members, choices={"winner": lower}))
    _, (parent,), children = mlflow_runs(home, "finished")
    assert [run.data.tags["role"] for run in children if "role" in run.data.tags] == [
        "best trial, in the winner"
    ]
    assert parent.data.metrics["valid_auc"] == 0.51


def test_runs_that_format_1_logged_are_brought_up_to_date(summary, track, client, record, home):
    summary = with_trial(overfitted(summary, 0), 0, state="pruned")
    trial = summary.trials[0]
    experiment = client.create_experiment("autoctr: finished", (home / "artifacts").as_uri())
    tags = {"autoctr.search": record.read(Manifest).id, "autoctr.logged": "FINISHED 6 6"}
    parent = client.create_run(experiment, tags=tags).info.run_id
    client.log_metric(parent, "valid_auc", summary.valid.auc, step=6)
    client.log_metric(parent, "test_auc", 0.1, 0, step=6)
    tags |= {"mlflow.parentRunId": parent, "autoctr.trial": "0", "autoctr.logged": "pruned KILLED 9"}
    child = client.create_run(experiment, tags=tags).info.run_id
    for point in trial.curve:
        when = int((trial.started_at + point.seconds) * 1000)
        client.log_metric(child, "valid_auc", point.scores.auc, when, point.rows_seen)
    client.set_terminated(child, "KILLED")

    assert track(summary) == []
    _, parents, children = mlflow_runs(home, "finished")
    assert ([run.info.run_id for run in parents], len(children)) == ([parent], 6)
    assert (children[0].info.run_id, children[0].info.status) == (child, "FINISHED")
    history = [point.value for point in client.get_metric_history(child, "valid_auc")]
    assert history == [*(point.scores.auc for point in trial.curve), trial.scores.auc]
    assert len(client.get_metric_history(parent, "valid_auc")) == 1
    assert parents[0].data.metrics["test_auc"] == summary.test.auc


@pytest.mark.parametrize("call", ["create_run", "log_batch"])
def test_answers_lost_in_an_outage_leave_no_run_or_point_twice(
    call, summary, track, client, home, monkeypatch
):
    calls = []
    original = getattr(type(client), call)

    def unanswered_at_first(*arguments, **options):
        calls.append(original(*arguments, **options))
        if len(calls) <= 2:
            raise ConnectionError("no answer")
        return calls[-1]

    monkeypatch.setattr(type(client), call, unanswered_at_first)
    warnings = track(summary, lambda tracker: wait_until(lambda: len(calls) > 2, "the end of the outage"))
    _, parents, children = mlflow_runs(home, "finished")
    assert (len(warnings), len(parents), [run.info.status for run in children]) == (1, 1, ["FINISHED"] * 6)
    for run in children:
        steps = [point.step for point in client.get_metric_history(run.info.run_id, "train_logloss")]
        assert len(steps) == len(set(steps)) == 8


def test_an_experiment_that_is_deleted_during_a_search_is_made_again(summary, track, client, record, home):
    early = summary.replace(state="running", trials=summary.trials[:1], winner=())

    def delete_it(tracker):
        experiment = wait_until(lambda: client.get_experiment_by_name("autoctr: finished"), "the experiment")
        query = "tags.`autoctr.uploaded` != ''"
        wait_until(lambda: client.search_runs([experiment.experiment_id], query), "the first update")
        client.delete_experiment(experiment.experiment_id)
        tracker.show_search(summary, record.findings())

    assert track(early, delete_it) == []
    _, parents, children = mlflow_runs(home, "finished")
    assert (len(parents), len(children)) == (1, 6)
    assert len(client.search_experiments(view_type=2)) == 1, "the deleted one stays deleted"


def test_a_store_that_takes_no_files_still_gets_the_scores(summary, track, client, home, monkeypatch):
    client.create_experiment("autoctr: finished", "s3://bucket/artifacts")
    monkeypatch.setitem(sys.modules, "boto3", None)
    (warning,) = track(summary)
    assert "needs the Python package boto3" in warning
    _, (parent,), children = mlflow_runs(home, "finished")
    assert (parent.info.status, parent.data.metrics["test_auc"]) == ("FINISHED", summary.test.auc)
    assert [run.data.metrics["valid_auc"] for run in children] == [t.scores.auc for t in summary.trials]


def test_the_callers_environment_and_logging_are_left_as_they_were(summary, track, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "false")
    monkeypatch.delenv("MLFLOW_HTTP_REQUEST_TIMEOUT", raising=False)

    def state():
        return dict(os.environ), [logging.getLogger(name).level for name in ("mlflow", "alembic")]

    def check_telemetry(tracker):
        assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "true"

    before = state()
    track(summary.replace(trials=()), check_telemetry)
    assert state() == before


@pytest.mark.parametrize(("users", "expected"), [(None, ["10", "600", "10"]), ("30", ["30"] * 3)])
def test_an_upload_may_take_longer_unless_the_user_has_set_a_timeout(users, expected, monkeypatch):
    name = "MLFLOW_HTTP_REQUEST_TIMEOUT"
    monkeypatch.delenv(name, raising=False)
    if users:
        monkeypatch.setenv(name, users)
    with mlflow_settings:
        seen = [os.environ[name]]
        with mlflow_settings.for_upload():
            seen.append(os.environ[name])
        seen.append(os.environ[name])
    assert seen == expected


def test_databricks_gets_names_that_it_takes(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "databricks")
    assert experiment_name("clicks") == "/Shared/autoctr-clicks"
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "/Users/me/ads")
    assert experiment_name("clicks") == "/Users/me/ads"
    assert checked_registry_name("main.ads.ctr") == "main.ads.ctr"
    with pytest.raises(InputError, match=r"CATALOG\.SCHEMA\.MODEL"):
        checked_registry_name("ctr")
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", "databricks")
    assert checked_registry_name("ctr") == "ctr"


@pytest.mark.parametrize(
    ("uri", "is_service"),
    [
        ("arn:aws:sagemaker:eu-west-1:123456789012:mlflow-tracking-server/ads", True),
        ("azureml://westeurope.api.azureml.ms/mlflow/v1.0/subscriptions/1", True),
        ("databricks://profile", True),
        ("databricks", True),
        ("https://mlflow.example", True),
        ("postgresql+psycopg2://user@host/runs", False),
        ("sqlite:///runs.db", False),
    ],
)
def test_a_service_chooses_where_its_files_go(uri, is_service, home, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    client = Mock(get_experiment_by_name=lambda name: None)
    open_experiment(client, home, "ads.v2", "abc")
    name, location, _ = client.create_experiment.call_args.args
    assert location == (None if is_service else (home / "artifacts" / "abc").as_uri())
    assert (name == "autoctr-ads_v2") == uri.startswith("azureml")


@pytest.mark.parametrize(
    ("uri", "package"), [("arn:aws:a", "sagemaker-mlflow"), ("azureml://a", "azureml-mlflow")]
)
def test_a_service_s_missing_plug_in_is_named_and_so_is_its_own_ui(uri, package, home, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    monkeypatch.setattr("autoctr.tracking.client.entry_points", lambda **query: [])
    with pytest.raises(AutoCTRError, match=f"needs the Python package {package}"):
        delete_runs(home, "clicks", "abc")
    with pytest.raises(InputError, match="open its own UI"):
        serve_ui(home, [], 5000, pytest.fail)
