import os
import shutil
import subprocess
import sys
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import autoctr

FORKING = """
import multiprocessing, sys, threading
import numpy as np, pandas as pd, torch
import autoctr

torch.set_num_threads(2)
model = autoctr.load(sys.argv[1])
frame = pd.read_csv(sys.argv[2] + ".csv", dtype=str)
inputs = [frame[:50], frame, sys.argv[2] + ".csv", sys.argv[2] + ".parquet"]

def score(index):
    return model.predict(inputs[index])

def in_workers():
    with multiprocessing.get_context("fork").Pool(2) as pool:
        return pool.map_async(score, range(len(inputs))).get(60)

def keep_scoring():
    while not stop.is_set():
        score(0)

after_load = in_workers()
serial = list(map(score, range(len(inputs))))
stop = threading.Event()
threading.Thread(target=keep_scoring, daemon=True).start()
while_scoring = in_workers()
stop.set()
for found in (after_load, while_scoring):
    np.testing.assert_allclose(np.concatenate(found), np.concatenate(serial), atol=1e-7, rtol=0)
print(torch.get_num_threads(), flush=True)
"""


@pytest.mark.parametrize("size", [50, 3000])
def test_threads_get_the_serial_result(size, model, visits):
    batches = [visits(size, seed) for seed in range(4)] * 10
    filters = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(model.predict, batches))
    np.testing.assert_array_equal(found, list(map(model.predict, batches)))
    assert warnings.filters == filters


def test_forked_workers_get_the_serial_result(model_folder, visits, tmp_path):
    rows = visits(6000, seed=1)
    rows.to_csv(tmp_path / "rows.csv", index=False)
    rows.to_parquet(tmp_path / "rows.parquet")
    command = [sys.executable, "-c", FORKING, model_folder, tmp_path / "rows"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert result.stdout == "2\n", result.stderr


@pytest.mark.slow
def test_a_model_scores_where_nothing_can_be_written(model, model_folder, visits):
    # Root may write anywhere, unless it gives up that capability.
    as_user = [shutil.which("setpriv"), "--bounding-set=-dac_override"] if os.getuid() == 0 else []
    if None in as_user:
        pytest.skip("root needs setpriv to be held to file permissions")
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        shutil.copytree(Path(autoctr.__file__).parent, root / "autoctr", ignore=lambda *_: ["__pycache__"])
        shutil.copytree(model_folder, root / "model")
        visits(20).to_csv(root / "rows.csv", index=False)
        for path in [root, *root.rglob("*")]:
            path.chmod(0o555)
        result = subprocess.run(
            [*as_user, sys.executable, "-m", "autoctr", "predict", "model", "rows.csv"],
            cwd=root,
            env={"HOME": scratch},
            capture_output=True,
            text=True,
        )
        assert (result.returncode, result.stderr) == (0, "")
        assert not list(root.rglob("__pycache__"))
    np.testing.assert_allclose(
        np.array(result.stdout.split()[1:], float), model.predict(visits(20)), atol=1e-6
    )
