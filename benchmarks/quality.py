"""The default search beside CatBoost, LightGBM and AutoGluon."""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from itertools import product
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from benchmarks.cache import OUT, measured, print_table
from benchmarks.peers import PEER_CODE, PEERS
from benchmarks.tables import QUALITY_TABLES, place_of
from benchmarks.time_to_quality import Curve, draw, seconds_to_reach

BUDGET = 50
BRIEF_BUDGET = 12
SEEDS = (0, 1, 2)
PLOT = OUT / "time-to-quality.png"
_TIME_STEP = 30
"""A peer gets our seconds, rounded up to a multiple of this."""

Run = dict[str, Any]
Peers = dict[str, dict[str, Curve]]


def search(table: str, seed: int, budget: int) -> Run:
    return measured(f"quality-{table}-{budget}-{seed}", partial(_search, table, seed, budget))


def _search(table: str, seed: int, budget: int) -> Run:
    """In a process of its own and with nothing cached, so that its time is the command's."""
    with tempfile.TemporaryDirectory() as home:
        arguments = map(str, (table, place_of(table), seed, budget, time.time()))
        command = [sys.executable, "-m", "benchmarks.watched_search", *arguments]
        subprocess.run(command, check=True, env=os.environ | {"AUTOCTR_HOME": home})
        return json.loads((Path(home) / "watched.json").read_text())


def cell(runs: list[dict[str, Any]], seconds: float | None = None) -> str:
    auc, logloss = (mean(run[key] for run in runs) for key in ("auc", "logloss"))
    spread = f" ± {stdev(run['auc'] for run in runs):.4f}" if len(runs) > 1 else ""
    return f"{auc:.4f}{spread} / {logloss:.4f}" + (f", {seconds:.0f} s" if seconds else "")


def print_scores(searches: dict[str, list[Run]], brief: dict[str, list[Run]], peers: Peers) -> None:
    rows = []
    leads = []
    for table, runs in searches.items():
        finals = [curve[-1] for curve in peers[table].values()]
        leads.append(mean(run["test"]["auc"] for run in runs) - max(final["test"]["auc"] for final in finals))
        rows.append(
            [
                table,
                *(
                    cell([run["test"] for run in seeds], mean(run["seconds"] for run in seeds))
                    for seeds in (runs, brief[table])
                ),
                *(cell([final["test"]], final["seconds"]) for final in finals),
                f"{leads[-1]:+.4f}",
            ]
        )
    headings = ["", f"autoctr, {BUDGET} trials", f"{BRIEF_BUDGET} trials", *PEERS, "lead in AUC"]
    print_table("Test AUC / log loss, and wall time", headings, rows)
    print(f"\nThe mean lead over each table's best peer is {mean(leads):+.4f}")
    rows = [
        [
            table,
            cell([run["choices"]["single"]["test"] for run in runs]),
            cell([run["baseline"]["test"] for run in runs]),
        ]
        for table, runs in searches.items()
    ]
    print_table("The searches' other models", ["", "best single model", "tuned LR"], rows)


def print_times(searches: dict[str, list[Run]], peers: Peers) -> None:
    def reached(curve: Curve, goal: Curve) -> str:
        seconds = seconds_to_reach(curve, goal)
        return "never" if seconds is None else f"{seconds:.0f}"

    rows = [
        [
            table,
            " ".join(f"{run['curve'][0]['seconds']:.1f}" for run in runs),
            *(
                f"{reached(goal, goal)}; we: {' '.join(reached(run['curve'], goal) for run in runs)}"
                for goal in peers[table].values()
            ),
            f"{mean(run['busy_share'] for run in runs):.0%}",
        ]
        for table, runs in searches.items()
    ]
    headings = ["", "our first model", *(f"{name}'s last log loss" for name in PEERS), "workers busy"]
    print_table("Seconds, for each seed", headings, rows)


def main(tables: Sequence[str]) -> None:
    searches: dict[str, list[Run]] = {table: [] for table in tables}
    peers: Peers = {}
    for seed, table in product(SEEDS, tables):
        searches[table].append(search(table, seed, BUDGET))
        # The peers run right after the search that sets their time, since a machine's speed drifts.
        seconds = _TIME_STEP * math.ceil(searches[table][0]["seconds"] / _TIME_STEP)
        peers[table] = {
            name: measured(f"peer-{table}-{name}-{seconds}", partial(run, table, seconds), PEER_CODE)
            for name, run in PEERS.items()
        }
    brief = {table: [search(table, seed, BRIEF_BUDGET) for seed in SEEDS] for table in tables}
    print_scores(searches, brief, peers)
    print_times(searches, peers)
    draw({table: {"autoctr": searches[table][0]["curve"], **peers[table]} for table in tables}, PLOT)
    print(f"\nThe first seed's curves are drawn in {PLOT}")


if __name__ == "__main__":
    main(sys.argv[1:] or QUALITY_TABLES)
