"""Requests go through the function that MLflow's scoring server calls for each one."""

import json
import os
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import autoctr
from autoctr.errors import DriftWarning
from tests.processes import Command, free_port, run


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


def forms_of(frame):
    records = json.loads(frame.to_json(orient="records"))
    split = json.loads(frame.to_json(orient="split"))
    columns = {name: [record[name] for record in records] for name in frame}
    forms = {"dataframe_records": records, "dataframe_split": split, "instances": records, "inputs": columns}
    return [*({name: content} for name, content in forms.items()), {"inputs": records[0]}]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.drop(columns="price"), "has no column 'price'"),
        (lambda frame: frame.rename(columns={"price": "prices"}), "did you mean 'prices'"),
        (lambda frame: frame.rename(columns={"price": "_Price"}), "did you mean 'price'"),
        (lambda frame: frame[[]].assign(other=1), "has no column 'user'"),
    ],
)
def test_a_request_that_lacks_a_column_is_refused(change, message, send, rows):
    for body in forms_of(change(rows[:2])):
        with pytest.raises(Exception, match=message) as raised:
            send(body)
        assert raised.value.get_http_status_code() == 400


def test_a_key_that_only_some_records_misspell_is_refused(send, rows):
    first, second = rows[:2].to_dict("records")
    second["Price_"] = second.pop("price")
    with pytest.raises(Exception, match="unknown column 'Price_'"):
        send({"dataframe_records": [first, second]})


def test_a_missing_value_scores(send, rows, folder):
    frame = rows[:2].assign(price=None, site=None)
    for body in forms_of(frame):
        assert send(body)[0] == pytest.approx(autoctr.load(folder / "exported").predict(frame)[0], abs=1e-6)


def test_a_column_that_requests_of_one_row_leave_empty_is_named(send, rows):
    bodies = [{"dataframe_records": [record]} for record in rows.assign(price=None).to_dict("records")]
    with pytest.warns(DriftWarning, match="'price' has drifted: it is missing"):
        list(map(send, bodies))


def test_an_export_whose_script_has_the_earlier_imports_loads(send, rows, folder, tmp_path, monkeypatch):
    import mlflow

    script = shutil.copytree(folder / "mlflow", tmp_path / "earlier") / "served_model.py"
    imports = "from autoctr.serving import RequestScorer, load_model"
    earlier = (
        "from autoctr.serving.folder import load_model\nfrom autoctr.serving.requests import RequestScorer"
    )
    assert imports in script.read_text()
    script.write_text(script.read_text().replace(imports, earlier))
    monkeypatch.setattr(sys, "path", list(sys.path))
    found = mlflow.pyfunc.load_model(str(script.parent)).predict(rows[:5])
    np.testing.assert_allclose(found, send({"dataframe_records": rows[:5].to_dict("records")}))


def test_the_signature_lets_spark_find_the_columns_and_give_a_number(send, folder):
    from mlflow.models import Model

    signature = Model.load(folder / "mlflow").signature
    assert {"user", "price"} <= set(signature.inputs.input_names())
    assert not signature.inputs.optional_input_names()
    assert signature.outputs.to_dict() == [{"type": "double", "required": True}]


@pytest.mark.slow
def test_mlflows_own_server_scores_and_refuses(send, rows, folder):
    port, record = free_port(), json.loads(rows[:1].to_json(orient="records"))[0]
    serve = ["models", "serve", "-m", folder / "mlflow", "--env-manager", "local", "--port", port]
    env = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "MLFLOW_DISABLE_TELEMETRY": "true"}

    def post(row):
        curl = ["curl", "--noproxy", "*", "--retry", 20, "--retry-connrefused"]
        body = ["-H", "Content-Type: application/json", "-d", json.dumps({"dataframe_records": [row]})]
        return json.loads(run(*body, f"http://127.0.0.1:{port}/invocations", program=curl).stdout)

    with Command(*serve, program=["mlflow"], env=env) as server:
        server.wait_for_text("Application startup complete")
        assert post(record)["predictions"] == pytest.approx(send({"dataframe_records": [record]}))
        assert "column 'price': 'dear' is not a number" in post(record | {"price": "dear"})["message"]
