"""Preparing, searching and predicting on generated logs of 4 and 40 million rows. Needs 50 GB of disk."""

import json
import os
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

from autoctr.api.show import show
from benchmarks.cache import OUT, measured, print_table

SMALL = 4_000_000
LARGE = 40_000_000
TIME_LIMIT = "20m"
HOME = OUT / "scale-home"
AUTOCTR = ["-m", "autoctr"]
PANDAS = "import sys, pandas as pd; [pd.factorize(cells) for _, cells in pd.read_csv(sys.argv[1]).items()]"


def cost(*arguments: object) -> dict[str, float]:
    """The wall time and the peak resident memory of one Python process, start-up included."""
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{arguments} failed")
    return {"seconds": time.perf_counter() - started, "gigabytes": usage.ru_maxrss * 1024 / 1e9}


def log_of(n_rows: int) -> Path:
    path = OUT / f"log-{n_rows}.csv"
    if not path.exists():
        # In a process of its own, since a child's peak memory starts from its parent's.
        cost("-m", "benchmarks.avazu_like", path, n_rows)
    return path


def with_nothing_cached(command: str, n_rows: int, *options: str) -> dict[str, float]:
    shutil.rmtree(HOME, ignore_errors=True)
    return cost(*AUTOCTR, command, log_of(n_rows), *options)


def with_side_tables(n_rows: int) -> dict[str, float]:
    paths = [OUT / f"{column}.csv" for column in ("site_id", "device_id")]
    for path in paths:
        cost("-m", "benchmarks.avazu_like", path)
    return with_nothing_cached("inspect", n_rows, *(f"--join={path}" for path in paths))


def search() -> dict[str, Any]:
    seconds = with_nothing_cached("search", LARGE, "--name", "large", "--time", TIME_LIMIT)["seconds"]
    summary = show("large")
    return {
        "seconds": round(seconds),
        "trials": len(summary.trials),
        "promoted_rows_seen": [t.curve[-1].rows_seen for t in summary.trials if t.promoted_from is not None],
        **summary.model_dump(include={"winner": True, "test": True, "baseline": {"test"}}),
    }


def main() -> None:
    os.environ["AUTOCTR_HOME"] = str(HOME)
    steps = [
        ("pandas", SMALL, lambda: cost("-c", PANDAS, log_of(SMALL))),
        ("prepare", SMALL, partial(with_nothing_cached, "inspect", SMALL)),
        ("prepare", LARGE, partial(with_nothing_cached, "inspect", LARGE)),
        ("prepare-joined", LARGE, partial(with_side_tables, LARGE)),
    ]
    costs = [(name, n_rows, measured(f"{name}-{n_rows}", step)) for name, n_rows, step in steps]
    searched = measured(f"search-{LARGE}", search)
    predict = partial(cost, *AUTOCTR, "predict", "large", log_of(LARGE), "-o", OUT / "probabilities.csv")
    costs.append(("predict", LARGE, measured(f"predict-{LARGE}", predict)))
    rows = [
        [name, f"{n:,}", f"{c['seconds']:.0f}", f"{n / c['seconds']:,.0f}", f"{c['gigabytes']:.2f}"]
        for name, n, c in costs
    ]
    print_table("Scale", ["step", "rows", "seconds", "rows a second", "peak GB"], rows)
    print(json.dumps(searched))


if __name__ == "__main__":
    main()
