"""Whole searches of generated logs with Avazu's columns. `ARGS` names parts: largest, peers, limit, sizes."""

import subprocess
import sys
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from autoctr.tasks.binary import BINARY
from autoctr.tasks.ranking_metrics import auc
from autoctr.tasks.task import Array
from benchmarks.avazu_like import chunks
from benchmarks.cache import OUT, RELEASE, RELEASED_CODE, measured, print_table
from benchmarks.metered_search import metered_search
from benchmarks.scale_peers import PEERS, Log

LARGEST = 40_000_000
LIMITED = 3_000_000
SIZES = (100_000, 300_000, 1_000_000, 3_000_000, 10_000_000)
BRIEF_BUDGET = 12
_KILL_AFTER = "42/50"
"""By then, trials on millions of rows are running."""
_PEER_CODE = ("benchmarks/scale_peers.py", "benchmarks/avazu_like.py")

Run = dict[str, Any]


def log_of(n_rows: int) -> Path:
    path = OUT / f"avazu-like-{n_rows}.csv"
    if not path.exists():
        subprocess.run([sys.executable, "-m", "benchmarks.avazu_like", path, str(n_rows)], check=True)
    return path


def truth(n_rows: int, n_test: int) -> tuple[Array, Array]:
    """The test rows' labels and true logits. The split is by time, so they are the last."""
    parts = [(chunk.clicks, chunk.logits) for chunk in chunks(n_rows, n_rows - n_test)]
    labels, logits = (np.concatenate(arrays)[-n_test:] for arrays in zip(*parts, strict=True))
    return labels, logits


def scores_of(labels: Array, logits: Array) -> dict[str, float]:
    return {"auc": auc(labels, logits), "logloss": float(BINARY.row_losses(labels, logits).mean())}


def print_scores(title: str, n_rows: int, runs: dict[str, Run]) -> None:
    best = scores_of(*truth(n_rows, next(iter(runs.values()))["rows"]["n_test"]))
    rows = [
        [
            name,
            f"{run['seconds'] / 60:.1f}",
            f"{run['test']['auc']:.4f}",
            f"{run['test']['logloss'] - best['logloss']:.4f}",
        ]
        for name, run in runs.items()
    ]
    print_table(title, ["", "Minutes", "Test AUC", "Log loss above the truth's"], rows)
    print(f"\nThe truth has an AUC of {best['auc']:.4f} and a log loss of {best['logloss']:.4f}.")


def print_costs(title: str, runs: dict[int, Run]) -> None:
    rows = [
        [
            f"{n:,}",
            f"{run['seconds']:.0f}",
            f"{run['memory_gb']:.1f}",
            f"{run['disk_gb']:.1f}",
            run["forecast"],
        ]
        for n, run in runs.items()
    ]
    print_table(title, ["Rows", "Seconds", "GB of memory", "GB of disk", "As printed"], rows)


def largest_search() -> Run:
    return measured("scale-largest", partial(metered_search, log_of(LARGEST), kill_after=_KILL_AFTER))


def largest() -> None:
    run = largest_search()
    print_costs("The default search, killed once and resumed", {LARGEST: run})
    baseline = run | {"test": run["baseline"]["test"]}
    print_scores("Its scores", LARGEST, {"autoctr": run, "Tuned LR": baseline})


def peers() -> None:
    """They get our time, rounded up to whole minutes."""
    ours = largest_search()
    facts, minutes = ours["rows"], -int(-ours["seconds"] // 60)

    def run(name: str) -> Run:
        started = time.time()
        log = Log.read(log_of(LARGEST), facts["n_train"], facts["n_valid"])
        logits = PEERS[name](log, started + 60 * minutes)
        return {"seconds": time.time() - started, "test": scores_of(log.labels[log.n_known :], logits)}

    runs = {name: measured(f"scale-{name}-{minutes}", partial(run, name), _PEER_CODE) for name in PEERS}
    print_scores("In the same time", LARGEST, {"autoctr": ours, **runs})


def limit() -> None:
    search = partial(metered_search, log_of(LIMITED), "--time")
    released = partial(search, "12m", code=RELEASED_CODE)
    runs = {
        "--time 4m": measured("scale-4m", partial(search, "4m")),
        f"{RELEASE}, --time 12m": measured(f"scale-{RELEASE}", released, ("benchmarks/avazu_like.py",)),
    }
    print_scores(f"{LIMITED:,} rows", LIMITED, runs)


def sizes() -> None:
    runs = {
        n: measured(f"scale-{n}", partial(metered_search, log_of(n), "--budget", str(BRIEF_BUDGET)))
        for n in SIZES
    }
    print_costs(f"{BRIEF_BUDGET} trials", runs)


def main(names: Sequence[str]) -> None:
    parts = {part.__name__: part for part in (largest, peers, limit, sizes)}
    for name in names or parts:
        parts[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
