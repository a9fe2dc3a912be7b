"""From finished searches to exports, the registry and refits."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import autoctr
from autoctr.api.export import register_model
from autoctr.api.predict import predict_file
from autoctr.runtime.onnx_graph import run_onnx
from autoctr.schema import PLAIN
from tests.processes import run
from tests.support import click_log, mlflow_runs, real_data, shop_log

SPACE = """
plugins: [tests.plugin_blocks]
block_spaces: true
interactions: {crosses: {max_crosses: 2, evaluations: 30}}
parameters:
  {model: [deepfm, extremes + lr], mlp.width: 16, n_crosses: 2, learning_rate: 0.01, l2: 0.001, epochs: 2}
start: [{model: deepfm}, {model: extremes + lr}]
"""
NEW_ROWS = click_log(3000, seed=3).assign(site=lambda frame: frame["site"].str.replace("s1", "new"))


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shipping")
    (folder / "space.yaml").write_text(SPACE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTOCTR_HOME", str(folder / "home"))
        return folder, autoctr.search(click_log(), name="ads", budget=2, space=folder / "space.yaml")


@pytest.fixture
def ads(searched, monkeypatch):
    monkeypatch.setenv("AUTOCTR_HOME", str(searched[0] / "home"))
    return searched[1]


def files_of(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def load_with_mlflow(uri, home):
    import mlflow

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{home}/mlflow.db")
        patch.setattr(sys, "path", list(sys.path))
        return mlflow.pyfunc.load_model(str(uri))


def test_a_users_block_is_searched_in_its_own_space_and_every_trial_has_a_footprint(ads):
    assert [trial.state for trial in ads.trials] == ["complete"] * 2
    assert 0.5 <= ads.trials[1].params["extremes.sharpness"] <= 8
    assert all(trial.metrics["latency_ms"] > 0 and trial.metrics["size_mb"] > 0 for trial in ads.trials)


@pytest.mark.parametrize("choice", ["winner", "single", "light"])
def test_an_export_holds_only_its_model_and_has_the_size_that_was_stated(choice, ads, tmp_path):
    folder = autoctr.export("ads", tmp_path / "out", choice=choice).rename(tmp_path / "moved")
    np.testing.assert_equal(
        autoctr.load(folder).predict(NEW_ROWS), autoctr.load("ads", choice).predict(NEW_ROWS)
    )
    assert len(list(folder.glob("network-*"))) == len(ads.choices[choice].members)
    of_plan = {name: content for name, content in files_of(folder).items() if not name.startswith("scorer-")}
    assert {Path(name).suffix for name in of_plan} == {".json", ".safetensors", ".parquet", ".txt", ""}
    assert sum(map(len, of_plan.values())) / 1e6 == pytest.approx(ads.choices[choice].size_mb, abs=0.06)
    assert ads.choices[choice].test.auc > ads.baseline.test.auc


def test_an_export_loads_without_ray_or_mlflow(ads, tmp_path):
    folder = autoctr.export("ads", tmp_path / "out")
    code = (
        f"import sys, autoctr; autoctr.load({str(folder)!r}); print({{'ray', 'mlflow'}} & set(sys.modules))"
    )
    assert run("-c", code, program=[sys.executable]).stdout == "set()\n"


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("network-0.safetensors", lambda old: old[:-5] + b"12345", "network-0.safetensors has changed"),
        ("encoder.safetensors", lambda old: old[:100], "encoder.safetensors has changed, or is cut short"),
        ("encoder.json", None, "encoder.json is missing"),
        ("model.json", None, "it has no model.json"),
        ("model.json", lambda old: old[:50], "model.json is not JSON"),
        ("model.json", lambda old: b"[]", "is damaged"),
        ("model.json", lambda old: b'{"format": 99}', "has format 99"),
    ],
)
def test_a_damaged_or_newer_folder_is_refused_with_the_cause(name, spoil, message, ads, tmp_path):
    path = shutil.copytree(ads.model, tmp_path / "copy") / name
    path.write_bytes(spoil(path.read_bytes())) if spoil else path.unlink()
    with pytest.raises(autoctr.InputError, match=message):
        autoctr.load(path.parent)


def test_an_export_overwrites_nothing_and_leaves_nothing_if_its_check_fails(ads, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "notes.txt").write_text("keep")
    with pytest.raises(autoctr.InputError, match="is not an empty folder"):
        autoctr.export("ads", tmp_path / "mine")
    path = shutil.copytree(ads.model, tmp_path / "copy") / "model.json"
    contents = json.loads(path.read_text())
    contents["models"]["winner"]["calibration"]["shift"] += 0.01
    path.write_text(json.dumps(contents))
    with pytest.raises(autoctr.AutoCTRError, match=r"model\.json has changed"):
        autoctr.export(path.parent, tmp_path / "out")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["copy", "mine"]


@pytest.mark.slow
def test_a_model_is_registered_once_and_takes_raw_rows_of_any_type(ads, searched, with_mlflow):
    autoctr.resume("ads", register="ctr")
    versions = [register_model("ads", "ctr", choice) for choice in (None, "light", None)]
    assert versions == ["models:/ctr/1", "models:/ctr/2", "models:/ctr/1"]
    model = load_with_mlflow("models:/ctr/1", searched[0] / "home")
    assert model.metadata.signature.inputs.input_names() == ["user", "ad", "site", "price", "tags"]
    assert len(model.predict(model.input_example)) == 3
    rows = NEW_ROWS[:50].assign(price=None)
    retyped = rows.astype({"user": "category", "ad": str}).assign(tags=rows["tags"].str.split("|"))
    np.testing.assert_allclose(model.predict(retyped), autoctr.load("ads").predict(rows), atol=1e-6)


def test_predictions_as_parquet_and_for_kaggle(ads, tmp_path):
    rows, model = NEW_ROWS[:9].assign(ID=[f"{10**19 + n}" for n in range(9)]), autoctr.load("ads")
    rows.to_csv(source := tmp_path / "rows.csv", index=False)
    predict_file(model, str(source), PLAIN, tmp_path / "out.parquet", ["tags", "id"], for_kaggle=False)
    expected = rows[["tags", "ID"]].astype({"ID": "uint64"}).assign(probability=model.predict(source))
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), expected)
    predict_file(model, str(source), PLAIN, tmp_path / "out.csv", [], for_kaggle=True)
    lines = (tmp_path / "out.csv").read_text().splitlines()
    assert lines[:2] == ["id,click", f"{10**19},{expected['probability'][0]:.9g}"]


@pytest.mark.parametrize("warm", [False, True])
def test_a_refit_learns_new_values_and_leaves_the_old_model_alone(warm, ads):
    before = files_of(ads.model)
    result = autoctr.refit("ads", NEW_ROWS.assign(extra=1), warm=warm)
    assert files_of(ads.model) == before
    later = click_log(4000, seed=4)
    renamed = later.assign(site=later["site"].str.replace("s1", "new"))
    old, new = (
        [roc_auc_score(later["click"], autoctr.load(name).predict(rows)) for rows in (later, renamed)]
        for name in ("ads", result.name)
    )
    assert new[1] > old[1] + 0.004
    assert (new[0] > old[0] - 0.004) == warm
    with pytest.raises(autoctr.InputError, match="already; choose another --name"):
        autoctr.refit("ads", NEW_ROWS, name=result.name)
    with pytest.raises(autoctr.InputError, match="has no column 'site'"):
        autoctr.refit("ads", NEW_ROWS.drop(columns="site"))


@pytest.mark.slow
def test_mlflow_has_a_refit_s_scores_and_model(ads, searched, with_mlflow):
    refit = autoctr.refit("ads", NEW_ROWS, choice="single")
    _, [run], _ = mlflow_runs(searched[0] / "home", refit.name)
    assert run.data.metrics["test_auc"] == refit.test.auc
    assert run.data.metrics["gain_auc_high"] == refit.comparison.gains["auc"].high
    assert refit.comparison.sentence in run.data.tags["mlflow.note.content"]
    assert len(run.outputs.model_outputs) == 1


def test_a_size_limit_holds_for_every_trial_and_the_ensemble(tmp_path):
    (tmp_path / "space.yaml").write_text(
        "parameters: {model: mlp, mlp.width: [16, 24, 900], learning_rate: 0.02}"
    )
    result = autoctr.search(
        click_log(), name="small", budget=5, space=tmp_path / "space.yaml", max_size=0.024, max_latency=1000
    )
    assert [trial.metrics["size_mb"] <= 0.024 for trial in result.trials] == [True] * 5
    assert result.choices["winner"].size_mb <= 0.024
    with pytest.raises(
        autoctr.InputError, match=r"no model is within --max-latency 1e-05: the fastest takes"
    ):
        autoctr.search(click_log(), name="instant", space=tmp_path / "space.yaml", max_latency=1e-5)


@pytest.mark.slow
def test_a_history_with_side_vectors_is_searched_resumed_exported_and_refitted(tmp_path):
    shelves = np.eye(6).repeat(10, axis=0)
    pd.DataFrame({"item": [f"i{n}" for n in range(60)], "v": list(shelves)}).to_parquet(
        tmp_path / "items.parquet"
    )
    (tmp_path / "schema.yaml").write_text("columns: [{name: item, role: category, vectors: items.parquet}]")
    autoctr.search(shop_log(), name="shop", budget=1, schema=tmp_path / "schema.yaml")
    result, rows = autoctr.resume("shop", budget=6), shop_log(500, seed=1)
    assert [trial.params.get("history.encoder", "trees") for trial in result.trials] == [
        "trees",
        "recent",
        "mean",
        "din",
        "dien",
        "transformer",
    ]
    assert result.test.auc > result.baseline.test.auc + 0.2
    refitted = autoctr.refit("shop", shop_log(seed=2), warm=True, choice="single")
    (tmp_path / "items.parquet").unlink()
    for name in ("shop", refitted.name):
        model = autoctr.load(autoctr.export(name, tmp_path / name, format="onnx"))
        assert roc_auc_score(rows["click"], model.predict(rows)) > 0.8


@pytest.mark.slow
def test_search_folder_mlflow_and_onnx_agree_on_real_rows(searched, home, tmp_path, with_mlflow):
    frame = pd.read_csv(real_data("movielens") / "train.csv.gz")
    (tmp_path / "films").mkdir()
    for split, rows in {
        "train": frame[:30_000],
        "valid": frame[30_000:33_000],
        "test": frame[-3000:],
    }.items():
        rows.to_csv(tmp_path / "films" / f"{split}.csv", index=False)
    result = autoctr.search(tmp_path / "films", label="liked", budget=1, space=searched[0] / "space.yaml")
    model, folder = autoctr.load("films"), autoctr.export("films", tmp_path / "out", format="onnx")
    assert {"cross", "list"} <= {feature.field.kind for feature in model.plan.encoder.fields}
    assert model.plan.parts[0].predictor.network.spec.rates

    expected = model.predict(rows)
    assert -np.log(np.where(rows["liked"], expected, 1 - expected)).mean() == pytest.approx(
        result.test.logloss, abs=1e-6
    )
    run_id = mlflow_runs(home, "films")[1][0].info.run_id
    by_mlflow = load_with_mlflow(f"runs:/{run_id}/model", home).predict(rows)
    for found in (autoctr.load(folder).predict(rows), by_mlflow, run_onnx(folder, model.onnx_inputs(rows))):
        np.testing.assert_allclose(found, expected, atol=1e-5)
