"""The default search beside CatBoost, LightGBM and AutoGluon."""

import argparse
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
from statistics import mean, median, stdev
from typing import Any

from benchmarks.cache import ALL_CODE, OUT, measured, print_table
from benchmarks.control import deepfm
from benchmarks.peers import PEER_CODE, PEERS
from benchmarks.tables import QUALITY_TABLES, place_of
from benchmarks.time_to_quality import Curve, draw, seconds_to_reach

BUDGET = 50
BRIEF_BUDGET = 12
TABLES = (*QUALITY_TABLES, "frappe-full")
PEER_RESULTS = Path(__file__).with_name("peer_results.json")
_CONTROL = "DeepFM"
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


def peers_on(table: str, seconds: float, rerun: bool) -> dict[str, Curve]:
    """A peer runs only if it has no stored result, or on request. Its last scores are then stored."""
    stored = json.loads(PEER_RESULTS.read_text())
    results = stored.setdefault(table, {})
    runs = {"CatBoost": PEERS["CatBoost"], _CONTROL: deepfm} if table == "frappe-full" else PEERS
    curves = {}
    for name, run in runs.items():
        if name in results and not rerun:
            curves[name] = [{"seconds": results[name]["seconds"], "test": results[name]}]
            continue
        code = ALL_CODE if name == _CONTROL else PEER_CODE
        curves[name] = measured(f"peer-{table}-{name}-{seconds}", partial(run, table, seconds), code)
        last = curves[name][-1]
        results[name] = {key: round(last["test"][key], 4) for key in ("auc", "logloss")}
        results[name]["seconds"] = round(last["seconds"])
        PEER_RESULTS.write_text(json.dumps(stored, indent=2) + "\n")
    return curves


def cell(runs: list[dict[str, Any]], seconds: float | None = None) -> str:
    auc, logloss = (mean(run[key] for run in runs) for key in ("auc", "logloss"))
    spread = f" ± {stdev(run['auc'] for run in runs):.4f}" if len(runs) > 1 else ""
    return f"{auc:.4f}{spread} / {logloss:.4f}" + (f", {seconds:.0f} s" if seconds else "")


def print_scores(searches: dict[str, list[Run]], brief: dict[str, list[Run]], peers: Peers) -> None:
    rows = []
    leads = []
    names = _peer_names(peers)
    for table, runs in searches.items():
        finals = {name: curve[-1] for name, curve in peers[table].items()}
        best = max(final["test"]["auc"] for final in finals.values())
        leads.append(mean(run["test"]["auc"] for run in runs) - best)
        cells = {name: cell([final["test"]], final["seconds"]) for name, final in finals.items()}
        rows.append(
            [
                table,
                *(
                    cell([run["test"] for run in seeds], mean(run["seconds"] for run in seeds))
                    for seeds in (runs, brief[table])
                ),
                *(cells.get(name, "") for name in names),
                f"{leads[-1]:+.4f}",
            ]
        )
    headings = ["", f"autoctr, {BUDGET} trials", f"{BRIEF_BUDGET} trials", *names, "lead in AUC"]
    print_table("Test AUC / log loss, and wall time", headings, rows)
    print(f"\nThe lead over each table's best peer: mean {mean(leads):+.4f}, median {median(leads):+.4f}")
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

    def race(runs: list[Run], goal: Curve | None) -> str:
        if goal is None:
            return ""
        return f"{reached(goal, goal)}; we: {' '.join(reached(run['curve'], goal) for run in runs)}"

    names = _peer_names(peers)
    rows = [
        [
            table,
            " ".join(f"{run['curve'][0]['seconds']:.1f}" for run in runs),
            *(race(runs, peers[table].get(name)) for name in names),
            f"{mean(run['busy_share'] for run in runs):.0%}",
        ]
        for table, runs in searches.items()
    ]
    headings = ["", "our first model", *(f"{name}'s last log loss" for name in names), "workers busy"]
    print_table("Seconds, for each seed", headings, rows)


def _peer_names(peers: Peers) -> list[str]:
    return list(dict.fromkeys(name for curves in peers.values() for name in curves))


def main(tables: Sequence[str], seeds: range, rerun_peers: bool) -> None:
    searches: dict[str, list[Run]] = {table: [] for table in tables}
    peers: Peers = {}
    for seed, table in product(seeds, tables):
        searches[table].append(search(table, seed, BUDGET))
        # The peers run right after the search that sets their time, since a machine's speed drifts.
        seconds = _TIME_STEP * math.ceil(searches[table][0]["seconds"] / _TIME_STEP)
        if table not in peers:
            peers[table] = peers_on(table, seconds, rerun_peers)
    brief = {table: [search(table, seed, BRIEF_BUDGET) for seed in seeds] for table in tables}
    print_scores(searches, brief, peers)
    print_times(searches, peers)
    draw({table: {"autoctr": searches[table][0]["curve"], **peers[table]} for table in tables}, PLOT)
    print(f"\nThe first seed's curves are drawn in {PLOT}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=TABLES)
    parser.add_argument("--seeds", type=int, default=3, help="how many seeds each search runs with")
    parser.add_argument("--rerun-peers", action="store_true", help=f"and rewrite {PEER_RESULTS.name}")
    arguments = parser.parse_args()
    main(arguments.tables, range(arguments.seeds), arguments.rerun_peers)
