"""An export runs and serves with only what its requirements list."""

import json
import os
import re
import subprocess
import venv

import httpx2
import numpy as np
import pytest

import autoctr
from autoctr.api import serve
from autoctr.server.graph_model import GraphModel
from tests.processes import Command
from tests.server.serving import InProcess, records

MAX_BYTES = 300e6
SCORE = "import autoctr, json, sys; print(autoctr.load('.').predict(json.loads(sys.argv[1])).tolist())"


def listed_in(folder):
    return set(re.findall(r"^[\w-]+", (folder / "requirements.txt").read_text(), re.MULTILINE))


def test_the_graph_alone_answers_as_the_whole_model_does(model_folder, visits, monkeypatch):
    whole, rows = InProcess(model_folder), records(visits(30, seed=1))
    monkeypatch.setattr(serve, "has_full_install", lambda: False)
    monkeypatch.setattr("autoctr.config.has_full_install", lambda: False)
    small = InProcess(model_folder)
    assert isinstance(small.publisher.served.model, GraphModel)
    ranking = {"context": rows[0], "candidates": {"city": ["oslo", "rome"]}}
    example = small.publisher.served.model.description.example
    for path, body in (("/predict", {"rows": rows}), ("/predict", {"rows": [example]}), ("/rank", ranking)):
        assert small.answer(path, **body) == whole.answer(path, **body)
    for path, cause in (("/predict", "no column 'user_id'"), ("/observe", "")):
        response = small.post(path, json={"rows": [{"city": "oslo"}]})
        assert response.status_code == 400
        assert cause in response.json()["error"]


def test_a_live_model_lists_what_observing_needs_and_is_not_served_without(live, tmp_path, monkeypatch):
    assert {"torch", "numba", "uvicorn"} <= listed_in(autoctr.export(live, tmp_path / "out"))
    monkeypatch.setattr("autoctr.config.has_full_install", lambda: False)
    with pytest.raises(autoctr.InputError, match="needs more than its graph"):
        GraphModel(live, None)


@pytest.mark.slow
def test_an_export_serves_from_a_fresh_environment(model, model_folder, visits, tmp_path):
    folder, python = autoctr.export(model_folder, tmp_path / "model"), tmp_path / "env" / "bin" / "python"
    assert not {"torch", "ray", "mlflow", "pandas"} & listed_in(folder)
    venv.create(tmp_path / "env", with_pip=True, symlinks=True)
    install = [python, "-m", "pip", "install", "--quiet", "--retries", "0", "-r", folder / "requirements.txt"]
    if (installed := subprocess.run(install, capture_output=True, text=True)).returncode:
        if "from versions: none" in installed.stderr:
            pytest.skip("pip reaches no index")
        pytest.fail(installed.stderr)
    assert sum(file.lstat().st_size for file in (tmp_path / "env").rglob("*")) < MAX_BYTES

    rows, settings = visits(30, seed=1), {"PYTHONPATH": str(folder / "code"), "PYTHONSAFEPATH": "1"}
    expected = model.predict(rows)
    command = [python, "-c", SCORE, json.dumps(records(rows))]
    printed = subprocess.check_output(command, cwd=folder, env=os.environ | settings)
    np.testing.assert_allclose(json.loads(printed), expected, atol=1e-6)

    entry = json.loads(re.search("ENTRYPOINT (.*)", (folder / "Dockerfile").read_text())[1])
    assert entry[:5] == ["python", "-m", "autoctr", "serve", "model"]
    with Command("serve", folder, "--port", 0, program=[python, *entry[1:3]], env=settings) as server:
        server.wait_for_text("Serving")
        address = re.search(r"http://127\.0\.0\.1:\d+", server.stderr)[0]
        with httpx2.Client(base_url=address, trust_env=False, timeout=60) as client:
            answer = client.post("/predict", json={"rows": records(rows)}).json()
            assert all(
                client.get(path).is_success for path in ("/ready", "/metrics", "/docs", "/v2/models/model")
            )
    np.testing.assert_allclose(answer["predictions"]["probability"], expected, atol=1e-6)
