"""Searches and models that each released format stored must open, whole, and go on."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import autoctr
from autoctr.api.home import cache_folder, search_folder
from autoctr.api.report import report as write_report
from autoctr.api.show import show
from autoctr.dataset.prepared import Prepared
from autoctr.dataset.preparing import prepared_folder
from autoctr.runtime.onnx_graph import TOLERANCE, run_onnx
from autoctr.tuning.record.manifest import FORMAT, Manifest
from autoctr.tuning.record.record import Record
from autoctr.tuning.record.trials import TrialFiles
from autoctr.values.table import as_table
from tests.stored import move_inputs
from tests.support import mlflow_runs


@pytest.fixture(params=range(1, FORMAT + 1), ids="format {}".format)
def stored(request, tmp_path):
    """It holds `home`, which is the test's own, and the files that the searches began with."""
    with zipfile.ZipFile(Path(__file__).with_name(f"format-{request.param}.zip")) as archive:
        archive.extractall(tmp_path)
    return tmp_path


@pytest.mark.parametrize("folder", ["home/searches/finished/model", "home/models/refitted", "exported"])
def test_a_model_predicts_what_it_did(stored, folder):
    rows = pd.read_parquet(stored / folder / "examples.parquet")
    for choice, model in json.loads((stored / folder / "model.json").read_text())["models"].items():
        found = autoctr.load(stored / folder, choice).predict(rows)
        np.testing.assert_allclose(found, model["example_probabilities"], atol=TOLERANCE)


def test_every_block_and_encoder_computes_what_it_did(stored):
    record = Record(search_folder("finished"))
    prepared = Prepared.load(prepared_folder(cache_folder(), record.read(Manifest).data_key))
    valid = prepared.with_crosses(record.findings().crosses.offered[:2]).dataset.valid
    trials = record.summary().trials
    assert len(trials) == 6
    for files in (TrialFiles(record.trials, trial.number) for trial in trials):
        np.testing.assert_allclose(files.predictor().logits(valid), files.valid_logits(), atol=1e-4)


def test_a_finished_search_is_shown_and_reported(stored):
    summary = show("finished")
    assert (summary.state, summary.interactions[0].fields) == ("finished", ("user", "ad"))
    assert f"{summary.test.auc:.4f}" in Path(write_report("finished", None)).read_text()


def test_a_model_is_exported_again(stored):
    folder = autoctr.export("refitted", stored / "again")
    rows = stored / "log.csv"
    np.testing.assert_equal(autoctr.load(folder).predict(rows), autoctr.load("refitted").predict(rows))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "budget"), [("killed", 3), ("finished", 7)])
def test_a_search_goes_on(with_mlflow, stored, home, name, budget):
    before = show(name)
    after = autoctr.resume(name, budget=budget)
    assert (after.state, [trial.state for trial in after.trials]) == ("finished", ["complete"] * budget)
    for old, new in zip(before.trials, after.trials, strict=False):
        assert (new.params, new.curve[: len(old.curve)]) == (old.params, old.curve)
    assert len(mlflow_runs(home, name)[2]) == budget


@pytest.mark.slow
def test_the_first_command_goes_on_with_a_search_whose_cache_is_lost(stored):
    move_inputs("killed", stored)
    before = show("killed").trials
    shutil.rmtree(cache_folder())
    options = {"space": stored / "slow.yaml", "schema": stored / "schema.yaml"}
    after = autoctr.search(stored / "log.csv", name="killed", **options)
    assert (after.state, [trial.state for trial in after.trials]) == ("finished", ["complete"] * 3)
    for old, new in zip(before, after.trials, strict=False):
        assert (new.params, (new.earlier_curve or new.curve)[: len(old.curve)]) == (old.params, old.curve)


def test_an_onnx_export_predicts_what_the_model_does(stored):
    rows, model = pd.read_parquet(stored / "exported" / "examples.parquet"), autoctr.load(stored / "exported")
    folder = autoctr.export(model, stored / "onnx", format="onnx")
    np.testing.assert_allclose(
        run_onnx(folder, model.onnx_inputs(rows)), model.plan.predict_table(as_table(rows)), atol=TOLERANCE
    )
