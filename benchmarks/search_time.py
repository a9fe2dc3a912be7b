"""Whole searches through the command, beside those of an earlier release."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import geometric_mean, mean
from typing import Any

from benchmarks.cache import ALL_CODE, ROOT, measured, print_table
from benchmarks.tables import LABELS, place_of

RELEASE = "8b1e31f"
"""`make bench-search-time` installs it beside this code."""
BUDGETS = {"avazu": 50, "criteo": 50, "movielens": 50, "census": 50, "kuairand-clicks": 50, "demo": 1}

Run = dict[str, Any]


def timed_search(code: Path, table: str, budget: int) -> Run:
    """A search with nothing cached but its kernels: its summary, and each line that it printed, and when."""
    label = ["--label", LABELS[table]] if table in LABELS else []
    command = [sys.executable, "-m", "autoctr"]
    search = [*command, "search", place_of(table), "--name", "timed", "--budget", str(budget), *label]
    with tempfile.TemporaryDirectory() as home:
        env = os.environ | {"AUTOCTR_HOME": home, "PYTHONPATH": str(code), "PYTHONUNBUFFERED": "1"}
        start = time.perf_counter()
        with subprocess.Popen(
            search, cwd=home, env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        ) as process:
            lines = [(time.perf_counter() - start, line.rstrip()) for line in process.stdout or ()]
        seconds = time.perf_counter() - start
        if process.returncode:
            raise RuntimeError("\n".join(line for _, line in lines))
        summary = subprocess.check_output([*command, "show", "timed", "--json"], cwd=home, env=env)
    return json.loads(summary) | {"seconds": seconds, "lines": lines}


def released(table: str) -> Run:
    search = partial(timed_search, ROOT / ".venv" / RELEASE, table, BUDGETS[table])
    return measured(f"search-{RELEASE}-{table}", search, ("constraints.txt",))


def current(table: str) -> Run:
    return measured(f"search-{table}", partial(timed_search, ROOT, table, BUDGETS[table]), ALL_CODE)


def longest_silence(run: Run) -> float:
    times = [0, *(seconds for seconds, _ in run["lines"]), run["seconds"]]
    return max(later - earlier for earlier, later in pairwise(times))


def main(tables: Sequence[str]) -> None:
    for code in (ROOT / ".venv" / RELEASE, ROOT):
        timed_search(code, "movielens", 6)  # Compiles the kernels.
    pairs = {table: (released(table), current(table)) for table in tables}
    rows = [
        [
            f"{table}, {BUDGETS[table]}",
            *(f"{run['seconds']:.0f}" for run in (old, new)),
            f"{old['seconds'] / new['seconds']:.2f}",
            *(f"{run['test']['logloss']:.4f}" for run in (old, new)),
            *(f"{longest_silence(run):.0f}" for run in (old, new)),
        ]
        for table, (old, new) in pairs.items()
    ]
    headings = ["Table, trials", f"Seconds: {RELEASE}", "Now", "Ratio"]
    headings += [f"Test log loss: {RELEASE}", "Now", f"Longest silence: {RELEASE}", "Now"]
    print_table("Whole searches", headings, rows)
    if whole := [pair for table, pair in pairs.items() if BUDGETS[table] > 1]:
        ratio = geometric_mean(old["seconds"] / new["seconds"] for old, new in whole)
        change = mean(new["test"]["logloss"] - old["test"]["logloss"] for old, new in whole)
        print(f"\nIn the mean, {ratio:.2f} times as fast, with a change in log loss of {change:+.4f}")


if __name__ == "__main__":
    main(sys.argv[1:] or list(BUDGETS))
