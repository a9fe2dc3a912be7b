"""Requests go through the function that MLflow's scoring server calls for each one."""

import json
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import autoctr
from autoctr.serving.drift import DriftWarning


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    with zipfile.ZipFile(Path(__file__).parents[1] / "compatibility" / "format-1.zip") as archive:
        archive.extractall(folder)
    return folder


@pytest.fixture(scope="module")
def rows(folder):
    return pd.read_csv(folder / "log.csv").drop(columns="click").sample(300, random_state=0)


@pytest.fixture(scope="module")
def send(folder):
    exported = autoctr.export(folder / "exported", folder / "mlflow", format="mlflow")
    import mlflow
    from mlflow.pyfunc.scoring_server import invocations

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", list(sys.path))
        model = mlflow.pyfunc.load_model(str(exported))

    def send(body, content_type="application/json"):
        body = json.dumps(body) if isinstance(body, dict) else body
        answer = invocations(body, content_type, model, model.metadata.get_input_schema())
        return json.loads(answer.response)["predictions"]

    return send


@pytest.mark.parametrize("rename", [str, str.upper, lambda name: f" {name.title()}"])
def test_every_form_of_request_matches_names_as_predict_does(rename, send, rows, folder):
    expected = autoctr.load(folder / "exported").predict(rows[:5])
    frame = rows[:5].assign(extra=1).rename(columns=rename)
    records = frame.to_dict("records")
    bodies = [
        {"dataframe_records": records},
        {"dataframe_split": frame.to_dict("split")},
        {"instances": records},
        {"inputs": records},
        {"inputs": frame.to_dict("list")},
    ]
    for body in bodies:
        np.testing.assert_allclose(send(body), expected)
    np.testing.assert_allclose(send({"inputs": records[0]}), expected[:1], atol=1e-6)
    np.testing.assert_allclose(send(frame.to_parquet(), "application/vnd.apache.parquet"), expected)


def test_a_request_with_none_of_the_columns_is_refused(send):
    with pytest.raises(Exception, match="rows need the columns"):
        send({"dataframe_records": [{"other": 1}]})


def test_a_column_that_requests_of_one_row_leave_out_is_named(send, rows):
    bodies = [{"dataframe_records": [record]} for record in rows.drop(columns="price").to_dict("records")]
    with pytest.warns(DriftWarning, match="'price' has drifted: it is missing"):
        list(map(send, bodies))
