"""What is planned once changes no prediction, and loading a model imports little."""

import json
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import autoctr
from autoctr.models.batch import SCORING_ROWS
from autoctr.values.table import as_table

MAX_MODULES = 45
SAMPLES = sorted((Path(__file__).parents[1] / "compatibility").glob("*.zip"))
SAMPLES = [
    sample for sample in SAMPLES if not sample.name.startswith("features")
]  # These load their own too.
LARGEST = ["format-1/exported", "kinds-3/*/searches/live/model", "kinds-3/*/searches/retrieval/model"]
LOAD_EACH = """
import json, os, sys
from pathlib import Path
import autoctr

load = autoctr.load
for folder in map(Path, sys.argv[1:]):
    if not os.fork():  # So that each load begins with no other's modules.
        if folder.name == "model":
            os.environ["AUTOCTR_HOME"] = str(folder.parents[2])
        kind = type(load(folder.parent.name if folder.name == "model" else folder)).__name__
        print(json.dumps([str(folder), kind, list(sys.modules)]), flush=True)
        os._exit(0)
    assert os.wait()[1] == 0
"""
UNWANTED = {"ray", "mlflow", "optuna", "pooch", "requests", "google.protobuf"} | {
    f"autoctr.{package}" for package in ("io", "dataset", "monitoring", "training", "tuning")
}


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    for sample in SAMPLES:
        with zipfile.ZipFile(sample) as archive:
            archive.extractall(folder / sample.stem, [n for n in archive.namelist() if "/cache/" not in n])
    return folder


@pytest.mark.parametrize(
    "patterns", [LARGEST, pytest.param(["**"], marks=pytest.mark.slow)], ids=["largest", "all"]
)
def test_loading_a_stored_model_imports_little(samples, patterns):
    folders = [path.parent for pattern in patterns for path in samples.glob(f"{pattern}/model.json")]
    printed = subprocess.run([sys.executable, "-c", LOAD_EACH, *folders], capture_output=True, text=True)
    assert printed.returncode == 0, printed.stderr
    loads = list(map(json.loads, printed.stdout.splitlines()))
    assert {kind for _, kind, _ in loads} == {"Model", "Recommender"}
    for folder, _, modules in loads:
        assert not UNWANTED & set(modules), folder
        ours = [name for name in modules if name.startswith("autoctr")]
        assert len(ours) <= MAX_MODULES, (folder, ours)


@pytest.mark.parametrize(
    ("sample", "name"), [("format-2", "finished"), ("kinds-2", "several"), ("kinds-2", "live")]
)
def test_members_that_share_a_batch_give_what_each_gives_alone(samples, sample, name):
    plan = autoctr.load(samples / sample / "home" / "searches" / name / "model").plan
    frame = plan.examples.content.to_pandas().sample(SCORING_ROWS + 5, replace=True, random_state=0)
    [(_, rows)] = plan.encode(as_table(frame))
    alone = sum(part.weight * part.predictor.logits(rows) for part in plan.parts)
    assert len(plan.parts) > 1
    np.testing.assert_array_equal(plan.logits(rows), plan.calibration(alone))


def test_each_header_is_read_as_its_own_whichever_came_before(model, visits):
    rows = visits(10, seed=1)
    expected = model.predict(rows)
    for _ in range(2):
        np.testing.assert_array_equal(model.predict(rows.iloc[:, ::-1]), expected)
        np.testing.assert_array_equal(model.predict(rows.rename(columns=str.upper)), expected)
        with pytest.raises(autoctr.InputError, match="no column 'city'"):
            model.predict(rows.rename(columns={"city": "town"}))
        np.testing.assert_array_equal(model.predict(rows), expected)


def test_a_model_that_has_predicted_can_be_pickled(model, visits):
    rows = visits(10, seed=1)
    expected = model.predict(rows)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(rows), expected)


def test_a_recommender_is_no_model_and_the_verbs_for_models_refuse_it(samples):
    recommender = autoctr.load(samples / "kinds-2" / "home" / "searches" / "retrieval" / "model")
    assert not isinstance(recommender, autoctr.Model)
    for verb in (autoctr.evaluate, lambda old, rows: autoctr.compare(old, old, rows)):
        with pytest.raises(autoctr.InputError, match="use `recommend`"):
            verb(recommender, pd.DataFrame())
