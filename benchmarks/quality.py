"""The default search beside LR, LightGBM and CatBoost on four tables."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from benchmarks.cache import OUT, measured, print_table
from benchmarks.peers import PEERS
from benchmarks.time_to_quality import Curve, draw, seconds_to_reach

TABLES = ("avazu", "criteo", "frappe", "movielens")
SEEDS = (0, 1, 2)
PLOT = OUT / "time-to-quality.png"

Run = dict[str, Any]


def search(table: str, seed: int, budget: int = 50) -> Run:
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


def print_scores(searches: dict[str, list[Run]], peers: dict[str, dict[str, Curve]]) -> None:
    def ours(title: str, pick: Callable[[Run], Run], is_timed: bool = False) -> list[str]:
        return [
            title,
            *(
                cell(
                    [pick(run)["test"] for run in runs],
                    statistics.mean(run["seconds"] for run in runs) if is_timed else None,
                )
                for runs in searches.values()
            ),
        ]

    rows = [
        ours("autoctr", lambda run: run, is_timed=True),
        ours("its best single model", lambda run: run["choices"]["single"]),
        ours("its tuned LR", lambda run: run["baseline"]),
    ]
    for name in PEERS:
        finals = [peers[table][name][-1] for table in TABLES]
        rows.append([name, *(cell([final["test"]], final["seconds"]) for final in finals)])
    print_table("Test AUC / log loss, and wall time", ["", *TABLES], rows)


def print_times(searches: dict[str, list[Run]], peers: dict[str, dict[str, Curve]]) -> None:
    def row(title: str, figure: Callable[[Run], str], n_seeds: int | None = None) -> list[str]:
        return [title, *(" ".join(map(figure, runs[:n_seeds])) for runs in searches.values())]

    def reaches(peer: str, is_own: bool, run: Run) -> str:
        goal = peers[run["name"]][peer]
        seconds = seconds_to_reach(goal if is_own else run["curve"], goal)
        return "never" if seconds is None else f"{seconds:.0f}"

    rows = [row("Our first model", lambda run: f"{run['curve'][0]['seconds']:.0f}")]
    for peer in PEERS:
        rows.append(row(f"{peer} reaches its last log loss", partial(reaches, peer, True), n_seeds=1))
        rows.append(row("We reach it", partial(reaches, peer, False)))
    rows.append(row("Our search ends", lambda run: f"{run['seconds']:.0f}"))
    rows.append(row("Workers training or validating", lambda run: f"{run['busy_share']:.0%}"))
    print_table("Seconds, for each seed", ["", *TABLES], rows)


def main() -> None:
    searches: dict[str, list[Run]] = {table: [] for table in TABLES}
    peers: dict[str, dict[str, Curve]] = {}
    for seed, table in product(SEEDS, TABLES):
        searches[table].append(measured(f"quality-{table}-{seed}", partial(search, table, seed)))
        # Right after the search that they are drawn with, since a machine's speed drifts.
        peers[table] = {
            name: measured(f"peer-{table}-{name}", partial(run, table)) for name, run in PEERS.items()
        }
    print_scores(searches, peers)
    print_times(searches, peers)
    draw({table: {"autoctr": searches[table][0]["curve"], **peers[table]} for table in TABLES}, PLOT)
    print(f"\nThe first seed's curves are drawn in {PLOT}")


if __name__ == "__main__":
    main()
