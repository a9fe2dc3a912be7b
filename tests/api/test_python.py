"""What a notebook's user does with a search of frames and side tables."""

import pickle
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.inspection import permutation_importance
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import autoctr
from autoctr.runtime.onnx_graph import run_onnx
from autoctr.serving import RequestScorer
from autoctr.tasks.ranking_metrics import auc
from tests.support import click_log, command, mlflow_runs

LOG = click_log(5000)
SITES = pd.DataFrame(
    {"site": [f"s{n}" for n in range(29)], "lift": np.arange(29) % 3 - 1.5, "<b>": list("xy") * 14 + ["x"]}
)
USERS = pd.DataFrame({"user": [f"u{n}" for n in range(6)], "side": ["left", "right"] * 3, "note": "the same"})
TRAIN, VALID, TEST = LOG[:3500], LOG[3500:4200], LOG[4200:]
BY_HAND = TEST.merge(SITES, how="left").merge(USERS, how="left")
SPACE = {
    "parameters": {"model": ["trees", "deepfm"], "mlp.width": 16, "learning_rate": 0.02},
    "start": [{"model": "trees"}, {"model": "deepfm"}],
}
TREES = {"parameters": {"model": "trees"}, "start": [{"model": "trees"}]}


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    SITES.to_csv(folder / "sites.csv.gz", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTOCTR_HOME", str(folder / "home"))
        result = autoctr.search(
            TRAIN,
            valid=VALID,
            test=TEST,
            join=[folder / "sites.csv.gz", USERS],
            drop="site,tags",
            schema={"columns": [{"name": "lift", "role": "number"}]},
            space=SPACE,
            trainer={"device": "cpu"},
            budget=2,
            name="shop",
        )
    (folder / "sites.csv.gz").unlink()
    return folder, result


@pytest.fixture
def result(searched, home):
    shutil.copytree(searched[0] / "home", home)
    return searched[1]


def test_a_model_carries_its_side_tables_and_predicts_as_on_a_join_by_hand(result, tmp_path):
    assert result.rows.sizes == (3500, 700, 800)
    model = autoctr.load("shop")
    expected = model.predict(BY_HAND)
    np.testing.assert_allclose(result.predict(TEST), expected, atol=1e-6)
    assert autoctr.evaluate("shop", TEST, by="side").auc == pytest.approx(result.test.auc)
    assert [side.names for side in model.plan.encoder.sides] == [["lift", "<b>"], ["side"]]

    request = TEST[["user", "ad", "site", "price"]][:3].to_dict("records")
    np.testing.assert_allclose(RequestScorer(model.plan).predict(request), expected[:3], atol=1e-6)
    of_user = TEST[TEST["user"] == "u1"]
    np.testing.assert_allclose(
        model.rank({"user": "u1"}, of_user.drop(columns="user")), model.predict(of_user), atol=1e-6
    )
    exported = autoctr.export("shop", tmp_path / "onnx", format="onnx")
    np.testing.assert_allclose(
        run_onnx(exported, autoctr.load(exported).onnx_inputs(TEST)), expected, atol=1e-5
    )
    with pytest.raises(autoctr.InputError, match=r"no column 'site', by which sites\.csv\.gz is joined"):
        model.predict(TEST.drop(columns="site"))


def test_newer_tables_replace_the_carried_ones_in_predictions_exports_and_refits(result, tmp_path):
    newer = SITES.assign(site="new " + SITES["site"])
    newer.to_csv(tmp_path / "newer.csv", index=False, sep=";", decimal=",")
    rows = LOG.assign(site="new " + LOG["site"])
    rows.to_csv(tmp_path / "rows.csv", index=False)
    expected = result.predict(LOG)
    with pytest.warns(autoctr.DriftWarning, match="100.0% of the rows have no match") as caught:
        result.predict(rows)
    assert len(caught) == 1

    command(
        "predict",
        "shop",
        tmp_path / "rows.csv",
        "--join",
        tmp_path / "newer.csv",
        "-o",
        tmp_path / "out.parquet",
    )
    np.testing.assert_allclose(pd.read_parquet(tmp_path / "out.parquet")["probability"], expected, atol=1e-6)
    exported = autoctr.export(autoctr.load("shop", join=tmp_path / "newer.csv"), tmp_path / "model")
    np.testing.assert_allclose(autoctr.load(exported).predict(rows), expected, atol=1e-6)
    refit = autoctr.refit("shop", rows, join=newer)
    assert {drift.column: drift.missing for drift in refit.drift}["lift"] < 0.05
    assert auc(rows["click"].to_numpy(), autoctr.load(autoctr.refit(refit.name).name).predict(rows)) > 0.8
    with pytest.raises(autoctr.InputError, match="has no column 'lift', which the model had from"):
        autoctr.load("shop", join=newer.drop(columns="lift"))


def test_the_result_is_short_safe_in_a_notebook_and_gives_frames(result, tmp_path):
    assert len(repr(result)) < 400
    assert f"{result.test.auc:.4f}" in repr(result)
    hostile = result.replace(rows=result.rows.replace(warnings=("<img src=x>",)))
    assert "&lt;img" in hostile._repr_html_()
    board = result.frame().set_index("model")
    assert board.loc["baseline", "test_auc"] == result.baseline.test.auc
    assert board.loc["winner", "test_auc"] == result.test.auc
    assert board["valid_logloss"][3:].is_monotonic_increasing
    assert set(result.frame("importances")["column"]) == {"user", "ad", "price", "lift", "<b>", "side"}
    assert len(result.frame("calibration")) == 10
    assert list(result.frame("interactions")) == ["fields", "logloss_saved", "found_by", "standard_error"]
    assert autoctr.evaluate("shop", TEST, by="side").frame()["rows"].sum() == len(TEST)

    [listed] = autoctr.list_searches()
    assert listed == autoctr.show("shop")
    assert isinstance(listed, autoctr.Summary)
    assert "&lt;b&gt;" in autoctr.report("shop", str(tmp_path / "page.html")).read_text()
    assert len(command("show", "shop").splitlines()) <= 24


def test_a_row_s_parts_sum_to_its_logit_and_follow_the_true_effects(result, tmp_path):
    model = autoctr.load("shop")
    rows = TEST[:150]
    parts = model.explain(rows)
    probabilities = model.predict(rows)
    np.testing.assert_allclose(parts.sum(axis=1), np.log(probabilities / (1 - probabilities)), atol=1e-5)
    assert parts.index.equals(rows.index)
    assert parts["price"].corr(-np.log(rows["price"] + 0.01)) > 0.85
    assert parts["lift"].corr(BY_HAND["lift"][:150].set_axis(rows.index)) > 0.85
    assert parts["<b>"].abs().mean() < parts["lift"].abs().mean() / 3
    pd.testing.assert_frame_equal(model.explain(rows[7:8]), parts[7:8], atol=1e-5)
    assert model.explain(rows[:0]).shape == (0, 7)

    rows.to_csv(tmp_path / "rows.csv", index=False)
    command(
        "predict",
        "shop",
        tmp_path / "rows.csv",
        "--explain",
        "--keep",
        "user,lift",
        "-o",
        tmp_path / "out.csv",
    )
    written = pd.read_csv(tmp_path / "out.csv")
    assert list(written)[:4] == ["user", "lift", "probability", "logit.(base)"]
    np.testing.assert_allclose(written.filter(like="logit."), parts, atol=1e-5)


def test_a_search_resumes_without_its_side_files_and_loads_without_ray_or_mlflow(result):
    assert len(autoctr.resume("shop", budget=3).trials) == 3
    code = "import autoctr, sys; autoctr.load('shop'); assert not {'ray', 'mlflow'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_classifier_works_in_scikit_learn_s_tools():
    inputs = LOG.drop(columns="click")[:2400]
    answers = LOG["click"][:2400].map({0: "left", 1: "stayed"})
    classifier = autoctr.AutoCTRClassifier(1, space=TREES)
    with pytest.raises(NotFittedError):
        classifier.predict(inputs)
    scaled = make_column_transformer((StandardScaler(), ["price"]), remainder="passthrough")
    assert (
        cross_val_score(make_pipeline(scaled, classifier), inputs, answers, cv=2, scoring="roc_auc").min()
        > 0.6
    )

    fitted = clone(classifier).fit(inputs.assign(noise=inputs.index % 7), answers, np.ones(len(answers)))
    later = TEST.drop(columns="click").assign(noise=TEST.index % 7)
    assert fitted.result_.rows.n_test == 0
    assert set(fitted.predict(later)) == {"left", "stayed"}
    np.testing.assert_equal(
        pickle.loads(pickle.dumps(fitted)).predict_proba(later), fitted.predict_proba(later)
    )
    truth = TEST["click"].map({0: "left", 1: "stayed"})
    found = permutation_importance(fitted, later, truth, scoring="roc_auc", n_repeats=2, random_state=0)
    rises = dict(zip(later, found.importances_mean, strict=True))
    assert rises["site"] > 0.03 > 0.01 > abs(rises["noise"])
    with pytest.raises(autoctr.InputError, match="two classes"):
        classifier.fit(inputs, inputs["ad"])


@pytest.mark.slow
def test_delete_asks_first_and_takes_the_runs_and_the_cache_but_no_registered_model(home, with_mlflow):
    autoctr.search(TRAIN, name="kept", space=TREES, budget=1, register="ctr")
    autoctr.search(VALID, name="gone", space=TREES, budget=1)
    refit = autoctr.refit("gone", TEST).name
    client, [run], _ = mlflow_runs(home, "gone")
    assert "gone" in command("cache")
    command("delete", "gone", input="n\n", status=1)
    assert autoctr.show("gone").state == "finished"
    command("delete", "gone", input="y\n")
    command("delete", refit, "--yes")
    assert client.get_run(run.info.run_id).info.lifecycle_stage == "deleted"
    assert [
        experiment.name for experiment in client.search_experiments() if "autoctr" in experiment.name
    ] == ["autoctr: kept"]
    assert [len(list((home / folder).iterdir())) for folder in ("searches", "cache", "artifacts")] == [
        1,
        1,
        1,
    ]

    command("cache", "--clear")
    assert not list((home / "cache").iterdir())
    assert autoctr.load("kept").predict(TEST).shape == (len(TEST),)
    assert "models:/ctr/1 stays" in command("delete", "kept", "--yes")
    source = client.get_model_version("ctr", 1).source.removeprefix("file://")
    assert autoctr.load(source).predict(TEST).shape == (len(TEST),)
