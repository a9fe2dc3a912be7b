"""Amounts, classes and several labels, from the search to every export."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import autoctr
from autoctr.runtime.onnx_graph import run_onnx
from tests.services import fill_in_mlflow
from tests.support import command, mlflow_runs, outcome_log

LABELS = {"several": ["click", "bought", "spend", "shelf"], "spend": ["spend"], "shelf": ["shelf"]}
SPACE = {
    "interactions": {"crosses": {"max_crosses": 1, "evaluations": 20}},
    "strategy": {"range_test": True},
    "parameters": {
        "model": ["deepfm", "trees"],
        "mlp.width": 16,
        "n_crosses": 1,
        "learning_rate": {"low": 0.001, "high": 0.004, "log": True},
        "l2": 0.001,
        "sharing": "mmoe",
        "amount_loss": "ziln",
        "trees.learning_rate": 0.2,
    },
    "start": [{"model": "deepfm"}, {"model": "trees"}],
}
NEW = outcome_log(2000, seed=5)
INPUTS = NEW.drop(columns=LABELS["several"])


@pytest.fixture(scope="module", params=LABELS)
def searched(request, tmp_path_factory):
    home = tmp_path_factory.mktemp("labels")
    labels = LABELS[request.param]
    frame = outcome_log().drop(columns=list(set(LABELS["several"]) - set(labels)))
    if len(labels) > 1:
        frame.loc[::5, "spend"] = frame.loc[1::7, "click"] = None
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTOCTR_HOME", str(home))
        return home, autoctr.search(frame, label=labels, name=request.param, budget=2, space=SPACE)


@pytest.fixture
def result(searched, monkeypatch):
    monkeypatch.setenv("AUTOCTR_HOME", str(searched[0]))
    return searched[1]


def predicted(result):
    found = result.predict(INPUTS)
    return found if isinstance(found, pd.DataFrame) else pd.DataFrame({"spend": found})


def test_predictions_are_named_and_score_as_evaluate_says(result):
    found = predicted(result)
    evaluation = autoctr.evaluate(result.name, NEW, by="user")
    scores = {LABELS[result.name][0]: evaluation, **evaluation.labels}
    assert [name for name in found if "=" not in name] == list(scores) == LABELS[result.name]
    assert max(of_label.normalised_entropy for of_label in scores.values()) < 0.95
    if "spend" in found:
        deviance = metrics.mean_tweedie_deviance(NEW["spend"], found["spend"], power=1.5)
        assert scores["spend"].deviance == pytest.approx(deviance, rel=1e-5)
        assert found["spend"].sum() == pytest.approx(NEW["spend"].sum(), rel=0.15)
    if "shelf" in found:
        assert scores["shelf"].accuracy == pytest.approx(np.mean(found["shelf"] == NEW["shelf"]))
        np.testing.assert_allclose(found[["shelf=Books", "shelf=toys", "shelf==food"]].sum(axis=1), 1)
    if "bought" in found:
        assert (found["bought"] <= found["click"]).all()
        assert scores["bought"].auc == pytest.approx(metrics.roc_auc_score(NEW["bought"], found["bought"]))


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_the_command_writes_the_same_columns(result, tmp_path, suffix):
    INPUTS.to_csv(tmp_path / "new.csv", index=False)
    command("predict", result.name, tmp_path / "new.csv", "-o", tmp_path / f"out.{suffix}")
    read = {
        "csv": pd.read_csv,
        "jsonl": lambda path: pd.read_json(path, lines=True),
        "parquet": pd.read_parquet,
    }
    expected = predicted(result).replace({"=food": "'=food"} if suffix == "csv" else {})
    pd.testing.assert_frame_equal(read[suffix](tmp_path / f"out.{suffix}"), expected)


def test_onnx_predicts_the_same(result, tmp_path):
    expected = predicted(result)
    folder = autoctr.export(result.name, tmp_path / "onnx", format="onnx")
    headings = json.loads((folder / "inputs.json").read_text())["predictions"]
    found = run_onnx(folder, autoctr.load(folder).onnx_inputs(INPUTS))
    np.testing.assert_allclose(found.reshape(len(NEW), -1), expected[headings], rtol=1e-4, atol=1e-5)


@pytest.mark.slow
def test_mlflow_follows_the_task_and_predicts_the_same(result, searched, tmp_path):
    import mlflow

    fill_in_mlflow(result.name)
    _, [parent], _ = mlflow_runs(searched[0], result.name)
    assert {f"test_{result.metric}", "range_test/loss"} <= parent.data.metrics.keys()
    assert ("spend/test_deviance" in parent.data.metrics) == (result.name == "several")
    served = mlflow.pyfunc.load_model(str(autoctr.export(result.name, tmp_path / "mlflow", format="mlflow")))
    np.testing.assert_equal(pd.DataFrame(served.predict(INPUTS)).to_numpy(), predicted(result).to_numpy())


def test_the_terminal_and_the_report_follow_the_task(result, tmp_path):
    lead = {"several": "AUC", "spend": "RMSE", "shelf": "accuracy"}[result.name]
    NEW.to_csv(tmp_path / "new.csv", index=False)
    pages = [
        command("show", result.name),
        command("show", result.name, "--all"),
        command("evaluate", result.name, tmp_path / "new.csv", "--by", "user"),
        autoctr.report(result.name).read_text(),
        result._repr_html_(),
    ]
    for page in pages:
        assert lead in page
        assert not re.search(r"\bNone\b|\bnan\b", page)
        assert all(label in page for label in LABELS[result.name][1:])
    assert result.comparison.verdict != "nothing learned"
    assert autoctr.show(result.name).test == result.test


@pytest.mark.parametrize("warm", [False, True])
def test_a_refit_keeps_every_label_and_is_compared(result, warm):
    refit = autoctr.refit(result.name, outcome_log(seed=7), warm=warm)
    assert (refit.comparison.metric, list(refit.test.labels)) == (result.metric, LABELS[result.name][1:])
    assert autoctr.evaluate(refit.name, NEW).normalised_entropy < 0.95
    assert autoctr.compare(result.model, autoctr.refit(refit.name).name, NEW).metric == result.metric
