"""Kills one search with `kill -9` at 20 random moments, and counts what was lost or repeated."""

import json
import os
import random
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import psutil

from autoctr.api.home import search_names
from autoctr.api.show import summarise
from autoctr.tracking.client import connect

N_KILLS = 20
MAX_LINES, MAX_SECONDS = 8, 3
"""A kill follows a random number of progress lines by a random time, so it reaches every stage."""


def run_until(n_lines: int | None, seconds: float, budget: int) -> tuple[bool, str]:
    """Whether the search had to be killed, and the stage that it last announced."""
    command = [sys.executable, "-m", "autoctr", "search", "demo", "--budget", str(budget)]
    driver = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    progress = (line for line in driver.stderr if line.startswith("["))
    lines = list(islice(progress, n_lines))
    try:
        if status := driver.wait(seconds):
            raise SystemExit(f"the search ended with status {status} after {lines[-1:]}")
        was_killed = False
    except psutil.TimeoutExpired:
        for process in [driver, *driver.children(recursive=True)]:
            with suppress(psutil.Error):
                process.kill()
        driver.wait()
        was_killed = True
    stages = [line.partition("] ")[2].strip() for line in [*lines, *progress] if "trial " not in line]
    return was_killed, stages[-1]


def main() -> None:
    chance, budget = random.Random(0), 12
    finished: dict[int, Any] = {}
    stages: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as home:
        os.environ["AUTOCTR_HOME"] = home
        while stages.total() < N_KILLS:
            was_killed, stage = run_until(
                chance.randint(1, MAX_LINES), chance.uniform(0, MAX_SECONDS), budget
            )
            stages[stage] += was_killed
            summary = summarise("demo") if search_names() else None
            for trial in summary.trials if summary else ():
                if trial.state != "running":
                    finished.setdefault(trial.number, trial)
            if summary and summary.state == "finished":
                budget += 12
            print(f"{stages.total()} kills, {len(finished)} trials finished ({stage})", file=sys.stderr)
        run_until(None, 60, budget)
        trials, client = summarise("demo").trials, connect(Path(home))
        runs = client.search_runs([client.get_experiment_by_name("autoctr: demo").experiment_id])
    result = {
        "kills_by_stage": +stages,
        "budget": budget,
        "trials": Counter(trial.state for trial in trials),
        "lost_or_changed": sum(trials[number] != trial for number, trial in finished.items()),
        "mlflow_trial_runs": sum("mlflow.parentRunId" in run.data.tags for run in runs),
        "mlflow_parent_runs": sum("mlflow.parentRunId" not in run.data.tags for run in runs),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
