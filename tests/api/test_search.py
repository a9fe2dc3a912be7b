"""Whole searches."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock
from sklearn.metrics import roc_auc_score

import autoctr
from autoctr.cli.results import print_result
from autoctr.tuning.observer import Observer
from autoctr.tuning.record.record import Record
from autoctr.tuning.record.summary import Result
from autoctr.tuning.space.space import Space
from tests.processes import free_port
from tests.services import fill_in_mlflow
from tests.support import click_log, command, mlflow_runs

ODD_NAME = "a\"d'; DROP TABLE [b]$x$ <i>"
TEST_ROWS = click_log(1000, seed=2).rename(columns={"ad": ODD_NAME})


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """The default space, on a folder with all three splits."""
    folder = tmp_path_factory.mktemp("finished")
    (folder / "ads").mkdir()
    for split, frame in {"train": click_log(), "valid": click_log(1000, seed=1), "test": TEST_ROWS}.items():
        frame.rename(columns={"ad": ODD_NAME}).to_csv(folder / "ads" / f"{split}.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTOCTR_HOME", str(folder / "home"))
        return folder, autoctr.search(folder / "ads", budget=4)


@pytest.fixture
def ads(finished, monkeypatch):
    monkeypatch.setenv("AUTOCTR_HOME", str(finished[0] / "home"))
    return finished[1]


@pytest.fixture
def ads_folder(finished):
    return finished[0] / "ads"


def test_the_search_finds_the_pair_and_beats_the_baseline(ads):
    assert (ads.state, [trial.state for trial in ads.trials]) == ("finished", ["complete"] * 4)
    assert ads.interactions[0].fields == ("user", ODD_NAME)
    assert ads.test.auc > ads.baseline.test.auc + 0.05
    assert ads.valid.logloss <= ads.best.metrics["logloss"] + 1e-6


def test_predictions_reproduce_the_test_scores_whatever_the_columns_order(ads):
    model = autoctr.load("ads")
    probabilities = model.predict(TEST_ROWS)
    assert roc_auc_score(TEST_ROWS["click"], probabilities) == pytest.approx(ads.test.auc, abs=1e-6)
    shuffled = TEST_ROWS[TEST_ROWS.columns[:0:-1]].rename(columns=str.upper).assign(extra=1)
    np.testing.assert_equal(
        model.predict(shuffled.astype({"USER": "category", ODD_NAME.upper(): float})), probabilities
    )


def test_unseen_missing_and_no_rows_all_score(ads):
    rows = pd.DataFrame(
        {"user": ["new", None], ODD_NAME: [99, None], "site": None, "price": [1e9, None], "tags": None}
    )
    probabilities = autoctr.load("ads").predict(rows)
    assert ((probabilities > 0) & (probabilities < 1)).tolist() == [True, True]
    assert autoctr.load("ads").predict(rows[:0]).shape == (0,)
    with pytest.raises(autoctr.InputError, match="has no column 'site'"):
        autoctr.load("ads").predict(rows.drop(columns="site"))


def test_the_result_says_how_sure_it_is_and_what_mattered(ads):
    gains = ads.comparison
    assert (gains.verdict, gains.rows) == ("better", "test")
    assert 0 < gains.auc.low < ads.test.auc - ads.baseline.test.auc < gains.auc.high
    assert ads.choices["single"].members[0].trial == ads.best.number
    assert set(list(Record(Path(ads.model).parent).read(Result).diagnostics.importances)[:2]) == {
        "user",
        ODD_NAME,
    }


def test_on_shuffled_labels_nothing_is_learned(quick_space, capsys):
    frame = click_log().assign(click=click_log(seed=9)["click"])
    print_result(autoctr.search(frame, name="shuffled", budget=3, space=quick_space))
    assert "Nothing was learned" in capsys.readouterr().out


@pytest.mark.slow
def test_mlflow_has_one_parent_with_the_results_and_a_child_for_each_trial(ads, finished):
    fill_in_mlflow("ads")
    client, (parent,), children = mlflow_runs(finished[0] / "home", "ads")
    assert (parent.info.status, parent.data.metrics["test_auc"]) == ("FINISHED", ads.test.auc)
    assert {"model", "interactions.png", "report.html", "gates.csv", "cross_search.csv"} <= {
        file.path for file in client.list_artifacts(parent.info.run_id)
    }
    assert parent.data.metrics["gain_auc_low"] == ads.comparison.auc.low
    for child, trial in zip(children, ads.trials, strict=True):
        assert child.data.params == {name: str(value) for name, value in trial.params.items()}
        curve = client.get_metric_history(child.info.run_id, "valid_auc")
        assert [point.value for point in curve[: len(trial.curve)]] == [p.scores.auc for p in trial.curve]
        assert curve[-1].value == trial.scores.auc
        assert [file.path for file in client.list_artifacts(child.info.run_id)] == ["trial.json"]


def test_the_commands_that_read_a_search(ads, ads_folder, tmp_path):
    shown = json.loads(command("show", "ads", "--json"))
    assert (shown["state"], shown["test"]["auc"], len(shown["trials"])) == ("finished", ads.test.auc, 4)
    assert f"user x {ODD_NAME}" in command("show", "ads", "--all")
    assert [entry["test"] for entry in json.loads(command("list", "--json"))] == [shown["test"]]
    assert command("list").split()[-6:-3] == ["ads", "finished", "4/4"]
    assert f"{ads.test.auc:.4f}" in command("evaluate", "ads", ads_folder / "test.csv")

    TEST_ROWS.assign(note=["=1+1", "-5"] * 500).to_csv(tmp_path / "rows.csv", index=False)
    command("predict", "ads", tmp_path / "rows.csv", "-o", tmp_path / "out.csv", "--keep", "Note")
    written = pd.read_csv(tmp_path / "out.csv")
    assert written["note"][:2].tolist() == ["'=1+1", "-5"]
    np.testing.assert_allclose(written["probability"], autoctr.load("ads").predict(TEST_ROWS), atol=1e-6)


def test_repeating_a_finished_search_changes_nothing(ads, ads_folder):
    assert autoctr.search(ads_folder, budget=4) == autoctr.resume("ads") == ads


@pytest.mark.parametrize(
    ("options", "difference"),
    [
        ({"metric": "auc"}, "metric: was logloss, is now auc"),
        ({"space": "crosses"}, "space, parameters.model: was"),
        ({"drop": ["site"]}, "data, column 'site': was category, is now ignored"),
        ({"data": click_log(500), "name": "ads"}, "data, train file: was sha256"),
    ],
)
def test_a_changed_problem_is_refused_with_the_difference(options, difference, ads, ads_folder):
    with pytest.raises(autoctr.InputError, match=difference):
        autoctr.search(**{"data": ads_folder} | options)


def test_a_search_keeps_its_space_when_a_release_changes_the_default(ads, ads_folder, monkeypatch, caplog):
    later_default = Space.read("crosses")
    monkeypatch.setattr(Space, "read", lambda name: later_default)
    monkeypatch.setattr("autoctr.api.search.built_in_checksum", lambda: "of a later release")
    assert autoctr.search(ads_folder, budget=4) == ads
    assert "goes on in the space that it began with" in caplog.text


def test_a_second_driver_is_refused(ads):
    with (
        FileLock(Path(ads.model).parent / "driver.lock"),
        pytest.raises(autoctr.InputError, match="already running"),
    ):
        autoctr.resume("ads", budget=5)


class Warnings(Observer):
    def __init__(self):
        super().__init__()
        self.heard = []

    def warn(self, text):
        self.heard.append(text)


@pytest.mark.slow
def test_an_outage_costs_one_warning_and_a_higher_budget_extends_and_back_fills(
    quick_space, home, monkeypatch, with_mlflow
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
    observer = Warnings()
    first = autoctr.search(
        click_log(), name="frame", budget=2, space=quick_space, metric="auc", _observer=observer
    )
    assert (first.state, len(observer.heard)) == ("finished", 1)

    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    extended = autoctr.resume("frame", budget=3)
    assert (extended.state, len(extended.trials), extended.trials[:2]) == ("finished", 3, first.trials)
    assert extended.best.metrics["auc"] == max(trial.metrics["auc"] for trial in extended.trials)
    assert [run.info.status for run in mlflow_runs(home, "frame")[2]] == ["FINISHED"] * 3


def test_down_sampled_rows_give_true_probabilities_and_groups_an_auc(quick_space):
    full = click_log(12_000)
    kept = full[(full["click"] == 1) | (np.random.default_rng(0).random(len(full)) < 0.25)]
    kept = kept.assign(click=kept["click"].map({0: "view", 1: "buy"}))
    options = {"label": "click", "positive": "buy", "group": "site", "negative_rate": 0.25}
    result = autoctr.search(kept, name="thin", budget=1, space=quick_space, **options)
    assert autoctr.load("thin").predict(full).mean() == pytest.approx(full["click"].mean(), abs=0.02)
    assert 0.5 < result.test.group_auc < result.test.auc


def test_a_search_out_of_time_still_gives_a_model(log_file, home):
    result = autoctr.search(log_file, time="1s")
    assert (result.state, result.trials, result.winner[0].trial) == ("finished", (), None)
    assert len(autoctr.load("clicks").predict(log_file)) == 4000


def test_trials_that_all_fail_alike_stop_the_search(log_file, tmp_path):
    (tmp_path / "wild.yaml").write_text("parameters: {model: dcnv2, learning_rate: 1e12}")
    with pytest.raises(autoctr.AutoCTRError, match=r"^the first 3 trials all failed: training diverged"):
        autoctr.search(log_file, space=tmp_path / "wild.yaml")
