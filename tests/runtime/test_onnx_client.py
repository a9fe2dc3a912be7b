"""The example client in JavaScript, which `make test-slow` installs ONNX Runtime for."""

import io
import os
import subprocess

import numpy as np
import pandas as pd
import pytest

import autoctr
from autoctr.schema import Schema
from tests.manual import ROOT
from tests.support import click_log
from tests.trained import NET, stored_model

MODULES = os.environ.get("NODE_PATH", ROOT / ".venv" / "node" / "node_modules")
TITLES = [
    "Don't miss: 10 shoes!",
    "Große  Schuhe für $5",
    "redshoes",
    "東京の天気 today",
    "N/A",
    "cheap red shoes?",
]


def log(n_rows, seed):
    random = np.random.default_rng(seed)
    frame = click_log(n_rows, seed).assign(
        city=random.choice([" Zürich", "OSLO", "007", "null"], n_rows),
        code=random.choice(["aB", "Ab", "01", "1"], n_rows),
        is_new=random.random(n_rows) < 0.5,
        title=random.choice(TITLES, n_rows),
        shown=pd.Timestamp("2024-03-01") + pd.to_timedelta(random.integers(10**7, size=n_rows), "s"),
    )
    gaps = ["user", "price", "tags", "title", "shown"]
    return frame.assign(**frame[gaps].mask(random.random((n_rows, len(gaps))) < 0.1))


def node(*arguments, rows=None):
    command = ["node", ROOT / "examples" / "onnx_client" / "score.js", *arguments]
    environment = os.environ | {"NODE_PATH": str(MODULES)}
    done = subprocess.run(command, input=rows, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_it_passes_the_test_vectors_and_scores_raw_rows_as_predict_does(tmp_path):
    given = Schema(columns=[{"name": "title", "role": "text"}], split={"by": "random"})
    stored = stored_model(log(2000, 0), tmp_path / "model", NET | {"numbers": "ranks"}, given=given)
    folder, rows = autoctr.export(stored, tmp_path / "onnx", format="onnx"), log(200, 1)
    assert node(folder, "--check") == "The test vectors agree.\n"
    found = node(folder, rows=rows.to_json(orient="records", lines=True, date_format="iso"))
    np.testing.assert_allclose(np.loadtxt(io.StringIO(found)), autoctr.load(folder).predict(rows), atol=1e-5)
    assert {*rows, "title.words"} - {"click"} <= set(autoctr.load(folder).onnx_inputs(rows))
