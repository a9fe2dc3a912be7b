"""Stops searches 100 times, by each signal, in each stage, on disk and on S3, and counts what went wrong.

Each search is stopped once in every stage and then left to finish. A search that was checked is not run
again, so the benchmark itself can be stopped and repeated.
"""

import argparse
import json
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil

from autoctr.api.show import show
from autoctr.tracking.client import connect, mlflow_settings
from autoctr.tuning.record.summary import TrialSummary
from benchmarks.cache import measured

BUDGET = 6
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)
SPACE = """
interactions: {autofis: {}, crosses: {max_crosses: 2, evaluations: 200}}
parameters:
  model: [deepfm]
  mlp.width: 16
  n_crosses: [0, 1]
  batch_size: 32
  epochs: 8
  learning_rate: {low: 0.001, high: 0.01}
"""
MOMENTS = (
    ("preparing", "Preparing the data", 0.1),
    ("starting Ray", "Starting Ray", 3.0),
    ("baseline", "Tuning the baseline", 6.0),
    ("AutoFIS", "Searching pairs", 1.5),
    ("crosses", "Searching crosses", 0.3),
    ("trials", " trial ", 0.5),
    ("trials", " trial ", 0.5),
    ("finishing", "Choosing the winner", 1.5),
    ("report", "Writing the report", 0.5),
    ("MLflow", "Logging to MLflow", 0.5),
)
"""Each stop's stage, the text that announces it, and the most seconds after that text that it comes."""
_PATIENCE_SECONDS = 60


@dataclass(frozen=True)
class Stop:
    stage: str
    """The stage that was last announced, which may be a later one than was aimed at."""
    signal: str
    fault: str | None


class Search:
    """One search in a folder of its own, with the trials that it has been seen to finish."""

    def __init__(self, folder: Path, storage: str | None, seed: int) -> None:
        self.home = folder / "home"
        os.environ["AUTOCTR_HOME"] = str(self.home)
        _click_log(seed).to_csv(folder / "clicks.csv", index=False)
        (folder / "space.yaml").write_text(SPACE)
        self._command = [sys.executable, "-m", "autoctr", "search", str(folder / "clicks.csv")]
        self._command += ["--space", str(folder / "space.yaml"), "--budget", str(BUDGET)]
        self._command += ["--storage", storage] if storage else []
        self.finished: dict[int, TrialSummary] = {}

    def stop(self, text: str, delay: float, stop: signal.Signals, whole_group: bool) -> Stop | None:
        """Signal the search `delay` seconds after it prints `text`. None if it had finished by then."""
        driver = psutil.Popen(
            self._command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, process_group=0
        )
        lines = []
        for line in driver.stderr:
            lines.append(line)
            if text in line or _has_passed(line, text):
                break
        time.sleep(delay)
        started = _descendants(driver)
        with suppress(ProcessLookupError):
            (os.killpg if whole_group else os.kill)(driver.pid, stop)
        try:
            status = driver.wait(_PATIENCE_SECONDS)
        except psutil.TimeoutExpired:
            status = None
        left = _kill([driver, *started])
        lines += driver.stderr
        self._note_finished_trials()
        if status == 0:
            return None
        stages = [stage for line in lines for stage, announcement, _ in MOMENTS if announcement in line]
        return Stop(stages[-1] if stages else "none", stop.name, _fault(stop, status, lines, left))

    def finish(self) -> dict[str, Any]:
        status = subprocess.run(self._command, capture_output=True, check=False).returncode
        summary = show("clicks")
        trials = dict(enumerate(summary.trials))
        with mlflow_settings:
            client = connect(self.home)
            runs = client.search_runs([client.get_experiment_by_name("autoctr: clicks").experiment_id])
        n_runs = len([run for run in runs if "autoctr.trial" in run.data.tags])
        states = [trial.state for trial in summary.trials]
        return {
            "is_finished": status == 0 and summary.state == "finished" and states == ["complete"] * BUDGET,
            "lost_or_repeated": [n for n, trial in self.finished.items() if trials.get(n) != trial],
            "has_one_mlflow_run_a_trial": n_runs == BUDGET,
        }

    def _note_finished_trials(self) -> None:
        if (self.home / "searches" / "clicks" / "search.json").exists():
            for trial in show("clicks").trials:
                if trial.state != "running":
                    self.finished.setdefault(trial.number, trial)


def _has_passed(line: str, text: str) -> bool:
    """Whether the line announces a later stage: the one aimed at ended just before the last stop."""
    announcements = [announcement for _, announcement, _ in MOMENTS]
    return any(later in line for later in announcements[announcements.index(text) + 1 :])


def _fault(stop: signal.Signals, status: int | None, lines: list[str], n_left: int) -> str | None:
    if status is None:
        return "it did not end"
    if stop == signal.SIGKILL:
        return None if status == -stop else f"status {status} after {lines[-1:]}"
    if status != 130 or "Go on with: autoctr resume clicks" not in lines[-1]:
        return f"status {status} after {lines[-1:]}"
    if any("Traceback" in line or "is damaged" in line for line in lines):
        return "it printed a traceback, or found a damaged file"
    return f"it left {n_left} processes" if n_left else None


def _descendants(driver: psutil.Process) -> list[psutil.Process]:
    try:
        return driver.children(recursive=True)
    except psutil.Error:
        return []


def _kill(processes: list[psutil.Process]) -> int:
    """Returns how many were still alive."""
    n_alive = 0
    for process in processes:
        with suppress(psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE:
                process.kill()
                n_alive += 1
    return n_alive


def _click_log(seed: int, n_rows: int = 2000) -> pd.DataFrame:
    """A log in which `user` and `ad` matter together."""
    chance = np.random.default_rng(seed)
    columns = {name: chance.integers(6, size=n_rows) for name in ("user", "ad", "site", "slot", "hour")}
    logits = np.where((columns["user"] + columns["ad"]) % 2, 1.2, -1.2)
    clicks = (chance.logistic(size=n_rows) < logits).astype(int)
    return pd.DataFrame(columns).map("v{}".format).assign(click=clicks)


@contextmanager
def _s3_mock() -> Iterator[str]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    endpoint = f"http://127.0.0.1:{port}"
    os.environ.update(AWS_ENDPOINT_URL=endpoint, AWS_DEFAULT_REGION="us-east-1", no_proxy="127.0.0.1")
    os.environ.update(AWS_ACCESS_KEY_ID="test", AWS_SECRET_ACCESS_KEY="test")
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        while server.poll() is None:
            with suppress(OSError):
                urllib.request.urlopen(urllib.request.Request(f"{endpoint}/bucket", method="PUT")).close()
                break
            time.sleep(0.2)
        yield "s3://bucket"
    finally:
        server.kill()
        server.wait()


def stopped_search(number: int, bucket: str) -> dict[str, Any]:
    """Six searches in a row give each stage each signal on each kind of storage."""
    chance = random.Random(number)
    is_on_s3 = number % 2 == 1
    stops = []
    with tempfile.TemporaryDirectory() as folder:
        search = Search(Path(folder), f"{bucket}/{number}" if is_on_s3 else None, seed=number)
        for place, (_, text, seconds) in enumerate(MOMENTS):
            sent = SIGNALS[(place + number // 2) % len(SIGNALS)]
            # A terminal signals the whole group, and `kill` only the driver.
            whole_group = chance.random() < 0.5
            stop = search.stop(text, chance.uniform(0, seconds), sent, whole_group)
            stop = stop or search.stop(text, 0, sent, whole_group)
            if stop:
                stops.append(asdict(stop))
                print(f"search {number}: {stop}", file=sys.stderr)
        return {"storage": "s3" if is_on_s3 else "disk", "stops": stops} | search.finish()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stops", type=int, default=100)
    n_stops = parser.parse_args().stops
    searches: list[dict[str, Any]] = []
    stops: list[dict[str, Any]] = []
    with _s3_mock() as bucket:
        while len(stops) < n_stops:
            search = measured(f"kills-{len(searches)}", lambda: stopped_search(len(searches), bucket))
            searches.append(search)
            stops += [stop | {"storage": search["storage"]} for stop in search["stops"]]
    result = {
        "stops": len(stops),
        **{f"by_{key}": Counter(stop[key] for stop in stops) for key in ("stage", "signal", "storage")},
        "searches": len(searches),
        "faulty_stops": [stop for stop in stops if stop["fault"]],
        "unfinished_searches": len([search for search in searches if not search["is_finished"]]),
        "trials_lost_or_repeated": sum(len(search["lost_or_repeated"]) for search in searches),
        "wrong_in_mlflow": len([search for search in searches if not search["has_one_mlflow_run_a_trial"]]),
    }
    print(json.dumps(result, indent=1))
    failures = ("faulty_stops", "unfinished_searches", "trials_lost_or_repeated", "wrong_in_mlflow")
    sys.exit(1 if any(result[key] for key in failures) else 0)


if __name__ == "__main__":
    main()
