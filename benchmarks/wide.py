"""Default searches on 2,000 rows with hundreds of idle columns: time, memory, and what is found."""

import contextlib
import os
import resource
import shutil
import sys
import time
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import psutil
from sklearn.metrics import roc_auc_score

import autoctr
from autoctr.api.show import show
from benchmarks.cache import OUT, measured, print_table

N_ROWS = 2000
BUDGET = 4
CASES = [(300, "column"), (300, "pair"), (600, "column"), (3000, "column")]
HOME = OUT / "wide-home"


def wide_log(n_rows: int, n_columns: int, planted: str, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a table of numbers and categories by turns, and its true logits."""
    random = np.random.default_rng(seed)
    columns = {
        f"c{n}": random.choice(list("abcdef"), n_rows) if n % 2 else random.normal(size=n_rows).round(3)
        for n in range(n_columns)
    }
    is_good = np.isin(columns["c101"], list("abc"))
    if planted == "pair":
        is_good ^= np.isin(columns["c201"], list("ace"))
    logits = np.where(is_good, 0.7, -0.7)
    return pd.DataFrame({"click": (random.logistic(size=n_rows) < logits).astype(int), **columns}), logits


def gigabytes_of(process: psutil.Process) -> float:
    """Return the memory of a process and all its descendants, with shared pages counted once."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for member in [process, *process.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                total += member.memory_full_info().pss
    return total / 1e9


def search(n_columns: int, planted: str) -> dict[str, Any]:
    shutil.rmtree(HOME, ignore_errors=True)
    HOME.mkdir(parents=True)
    wide_log(N_ROWS, n_columns, planted, seed=0)[0].to_csv(HOME / "wide.csv", index=False)
    started = time.perf_counter()
    command = [sys.executable, "-m", "autoctr", "search", str(HOME / "wide.csv"), "--budget", str(BUDGET)]
    process = psutil.Popen(command, stdout=sys.stderr)
    peak = 0.0
    while process.poll() is None:
        peak = max(peak, gigabytes_of(process))
        time.sleep(1)
    seconds = time.perf_counter() - started
    if process.returncode:
        raise SystemExit(f"the search on {n_columns} columns failed")
    model = autoctr.load("wide")
    fresh, logits = wide_log(5000, n_columns, planted, seed=1)
    return {
        "seconds": round(seconds),
        "peak GB": round(peak, 1),
        "columns kept": len(model.plan.encoder.schema.features),
        "first trial's validation AUC": round(show("wide").trials[0].metrics["auc"], 3),
        "winner's AUC on new rows": round(roc_auc_score(fresh["click"], model.predict(fresh)), 3),
        "best possible": round(roc_auc_score(fresh["click"], logits), 3),
    }


def main() -> None:
    os.environ["AUTOCTR_HOME"] = str(HOME)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    results = [measured(f"wide-{n}-{planted}", partial(search, n, planted)) for n, planted in CASES]
    rows = [[*case, *result.values()] for case, result in zip(CASES, results, strict=True)]
    print_table("Wide tables", ["columns", "planted", *results[0]], rows)


if __name__ == "__main__":
    main()
