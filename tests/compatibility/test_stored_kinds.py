"""Stored searches with other labels, folds, side tables, live models and retrieval must open and go on."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import autoctr
from autoctr.api.home import cache_folder, search_folder
from autoctr.dataset.prepared import Prepared
from autoctr.dataset.preparing import prepared_folder
from autoctr.io.readers.formats import open_rows
from autoctr.runtime.onnx_graph import run_onnx
from autoctr.tuning.record.manifest import FORMAT, Manifest
from autoctr.tuning.record.record import Record
from autoctr.tuning.record.trials import TrialFiles

NAMES = ("several", "small-experts", "folds", "amount", "class", "live", "retrieval")
DROPPED_TRIALS = {(2, "folds"): {2, 3, 7, 10, 11, 14, 18}, (3, "folds"): {2, 7, 10, 11, 14, 18}}
"""The trials that kept no weights, by format and search."""


@pytest.fixture(autouse=True, params=range(2, FORMAT + 1), ids="format {}".format)
def stored(request, tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name(f"kinds-{request.param}.zip")) as archive:
        archive.extractall(tmp_path)
    return request.param


@pytest.mark.parametrize("name", NAMES)
def test_models_and_trials_predict_what_they_did(stored, name):
    folder = search_folder(name) / "model"
    for choice, written in json.loads((folder / "model.json").read_text())["models"].items():
        model = autoctr.load(name, choice)
        rows = open_rows(pq.read_table(folder / "examples.parquet"), model.plan.encoder.schema)
        np.testing.assert_allclose(
            model.plan.predict_table(rows), written["example_probabilities"], 1e-4, 1e-5
        )

    record = Record(search_folder(name))
    valid = Prepared.load(prepared_folder(cache_folder(), record.read(Manifest).data_key)).dataset.valid
    trials = record.summary().trials
    for number in set(range(len(trials))) - DROPPED_TRIALS.get((stored, name), set()):
        files = TrialFiles(record.trials, number)
        is_same = np.isclose(files.predictor().logits(valid), files.valid_logits(), atol=1e-4)
        assert is_same.mean() >= (0.99 if name == "retrieval" else 1)  # Items that nearly tie may swap.
    assert "finished" in Path(autoctr.report(name)).read_text()


def test_a_cross_validated_search_says_so():
    assert autoctr.show("folds").relearning == "folds"


@pytest.mark.slow
def test_each_search_goes_on():
    for name in NAMES:
        before = autoctr.show(name)
        after = autoctr.resume(name, budget=before.budget + 1)
        assert (after.state, after.trials[:-1]) == ("finished", before.trials)
        assert after.trials[-1].state == "complete"


@pytest.mark.parametrize("name", NAMES[:-1])
def test_an_onnx_export_predicts_what_the_model_does(name, tmp_path):
    folder = autoctr.export(name, tmp_path / "onnx", format="onnx")
    model, rows = autoctr.load(name), pq.read_table(search_folder(name) / "model" / "examples.parquet")
    rows = rows.drop_columns([name for side in model.plan.encoder.sides for name in side.names])
    expected = model.plan.predict_table(open_rows(rows, model.plan.encoder.schema))
    np.testing.assert_allclose(run_onnx(folder, model.onnx_inputs(rows)), expected, 1e-4, 1e-5)
