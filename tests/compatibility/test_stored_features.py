"""Stored searches with built features must score as they did, and go on, with no table at hand."""

import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import autoctr
from autoctr.tuning.record.manifest import FORMAT

pytestmark = [
    pytest.mark.parametrize("name", ["events", "requests"]),
    pytest.mark.filterwarnings("ignore::autoctr.DriftWarning", "ignore::autoctr.StaleWarning"),
]


@pytest.fixture(autouse=True, params=range(3, FORMAT + 1), ids="format {}".format)
def _stored(request, tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name(f"features-{request.param}.zip")) as archive:
        archive.extractall(tmp_path)


def test_a_model_predicts_what_it_did(name, tmp_path):
    rows = pd.read_parquet(tmp_path / f"{name}.parquet")
    np.testing.assert_allclose(autoctr.load(name).predict(rows), rows["expected"], atol=1e-5)


def test_a_search_goes_on(name):
    before = autoctr.show(name)
    after = autoctr.resume(name, budget=3)
    assert (after.state, after.trials[:-1]) == ("finished", before.trials)
    assert after.rows.features == before.rows.features != ()
