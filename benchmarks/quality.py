"""The default search beside LR, LightGBM and CatBoost on four tables."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.cache import measured, print_table
from benchmarks.peers import PEERS

TABLES = ("avazu", "criteo", "frappe", "movielens")
SEEDS = (0, 1, 2)


def search(table: str, seed: int, budget: int = 50) -> dict[str, Any]:
    """In a process of its own and with nothing cached, so that its time is the command's."""
    with tempfile.TemporaryDirectory() as home:
        arguments = map(str, (table, seed, budget, time.time()))
        command = [sys.executable, "-m", "benchmarks.watched_search", *arguments]
        subprocess.run(command, check=True, env=os.environ | {"AUTOCTR_HOME": home})
        return json.loads((Path(home) / "watched.json").read_text())


def cell(runs: list[dict[str, Any]], seconds: float | None = None) -> str:
    auc, logloss = (statistics.mean(run[key] for run in runs) for key in ("auc", "logloss"))
    spread = f" ± {statistics.stdev(run['auc'] for run in runs):.4f}" if len(runs) > 1 else ""
    return f"{auc:.4f}{spread} / {logloss:.4f}" + (f", {seconds:.0f} s" if seconds else "")


def main() -> None:
    searches = {
        (table, seed): measured(f"quality-{table}-{seed}", partial(search, table, seed))
        for seed in SEEDS
        for table in TABLES
    }
    peers = {
        (t, name): measured(f"peer-{t}-{name}", partial(peer, t))
        for t in TABLES
        for name, peer in PEERS.items()
    }
    ours = [[searches[table, seed] for seed in SEEDS] for table in TABLES]
    rows = [
        [
            "autoctr",
            *(cell([r["test"] for r in runs], statistics.mean(r["seconds"] for r in runs)) for runs in ours),
        ],
        ["its best single model", *(cell([r["choices"]["single"]["test"] for r in runs]) for runs in ours)],
        ["its tuned LR", *(cell([r["baseline"]["test"] for r in runs]) for runs in ours)],
        *(
            [name, *(cell([peers[t, name][-1]["test"]], peers[t, name][-1]["seconds"]) for t in TABLES)]
            for name in PEERS
        ),
    ]
    print_table("Test AUC / log loss, and wall time", ["", *TABLES], rows)
    print(f"\nThe longest search took {max(run['seconds'] for run in searches.values()):.0f} s.")


if __name__ == "__main__":
    main()
