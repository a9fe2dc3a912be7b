"""Scoring and serving, beside an earlier release, CatBoost and the targets. Name parts to run only those."""

import json
import math
import pickle
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from autoctr.runtime.folder import ModelFolder
from autoctr.tuning.record.record import Record
from benchmarks import http_load
from benchmarks.cache import ROOT, measured, print_table
from benchmarks.features import Figure
from benchmarks.run_scorer import N_CALLS, SIZES
from benchmarks.search_time import RELEASE
from benchmarks.serving_logs import (
    BUDGET,
    FOLDER,
    KUAIRAND,
    LOGS,
    MAX_TREES,
    RELEASED_CODE,
    SAMPLE_ROWS,
    Log,
    run_python,
)

FILE_ROWS = 500_000
RANKING_SECONDS = 20
N_REQUESTS = 100_000
N_RELOADS = 4
_SPEED_UPS = {1: 15, 200: 3}
_SCRIPT = Path(__file__).with_name("run_scorer.py")


def timed(log: Log, title: str, code: Path, *model: object) -> dict[str, Any]:
    """Peers are timed anew with each change of our code too, since a machine's speed drifts."""

    def measure() -> Any:
        rows = log.rows("test").drop(columns=log.label)[: N_CALLS * max(SIZES)]
        records = rows.astype(object).where(rows.notna(), None).to_dict("records")
        for record in records:  # As Python's own, so that reading them imports no pandas.
            record |= {k: v.to_pydatetime() for k, v in record.items() if isinstance(v, pd.Timestamp)}
        (path := FOLDER / "records.pickle").write_bytes(pickle.dumps(records))
        return json.loads(run_python(code, _SCRIPT, path, *model))

    return measured(f"serving/{log.name}-{title}", measure)


def released(log: Log) -> dict[str, Any]:
    return timed(log, RELEASE, RELEASED_CODE, log.released_model())


def catboost(log: Log) -> dict[str, Any]:
    return timed(log, "catboost", ROOT / ".venv" / "peers", log.catboost_model())


def exported(model: Path, name: str) -> Path:
    """The winner alone, as this code stores it."""
    folder = FOLDER / "exports" / name
    folder.parent.mkdir(exist_ok=True)
    shutil.rmtree(folder, ignore_errors=True)
    run_python(ROOT, "-m", "autoctr", "export", model, folder)
    return folder


def same_model(log: Log) -> Path:
    export = partial(exported, log.released_model(), log.name)
    return Path(measured(f"serving/{log.name}-export", lambda: str(export())))


def describe(times: dict[str, Any], size: int) -> str:
    return f"{times[str(size)]:.3f} ms ({times[f'{size} form']})"


def rows_text(size: int) -> str:
    return "1 row" if size == 1 else f"{size} rows"


def winner() -> Iterator[Figure]:
    """One model in both releases: the earlier one's winner."""
    for log in LOGS:
        model = same_model(log)
        old, new = released(log), timed(log, "same", ROOT, model)
        contents = ModelFolder(model)
        n_members = len(contents.model(None).parts)
        for size, least in _SPEED_UPS.items():
            beside = f"{describe(new, size)}, from {describe(old, size)}; {n_members} members"
            name = f"{log.name}, winner, {rows_text(size)}: times as fast as {RELEASE}"
            yield Figure(name, old[str(size)] / new[str(size)], beside, least, form=".1f")
        size_mb = sum(path.stat().st_size for path in log.released_model().iterdir()) / 1e6
        beside = f"the model has {size_mb:.0f} MB; {RELEASE} takes {old['megabytes'] - size_mb:.0f} more"
        name = f"{log.name}, winner: MB of memory beyond the model"
        yield Figure(name, new["megabytes"] - size_mb, beside, most=200, form=".0f")


def light() -> Iterator[Figure]:
    for log in LOGS:
        search = log.search()
        summary = Record(search).summary()
        assert summary.baseline is not None
        assert summary.baseline.test is not None
        losses = {name: choice.test.logloss for name, choice in summary.choices.items() if choice.test}
        baseline = summary.baseline.test.logloss
        beside = ", ".join(f"{name} {loss:.4f}" for name, loss in (losses | {"baseline": baseline}).items())
        if summary.choices["light"] == summary.choices["single"]:
            beside += "; light is the single model"
        share = (baseline - losses["light"]) / (baseline - losses["winner"])
        beside = f"test log loss after {len(summary.trials)} trials: {beside}"
        yield Figure(f"{log.name}, light: share of the winner's gain", share, beside, 0.9, form=".0%")
        ours = {choice: timed(log, choice, ROOT, search / "model", choice) for choice in losses}
        theirs = catboost(log)
        for size in SIZES:
            beside = ", ".join(
                f"{name} {times[str(size)]:.3f}" for name, times in (ours | {"CatBoost": theirs}).items()
            )
            name = f"{log.name}, light, {rows_text(size)}: times as fast as CatBoost"
            yield Figure(name, theirs[str(size)] / ours["light"][str(size)], f"ms: {beside}", 2, form=".1f")


def served(case: str, run: Any, *amounts: float) -> Any:
    def measure() -> Any:
        model = exported(KUAIRAND.search() / "model", "served")
        rows = KUAIRAND.rows("test")[: http_load.N_ROWS].to_dict("records")
        return run(model, rows, list(KUAIRAND.context), *amounts)

    return measured(f"serving/{case}", measure)


def http() -> Iterator[Figure]:
    run = served("http", http_load.latency, 100, RANKING_SECONDS)
    beside = "{requests:,} requests at {rate} a second, {errors} errors, median {p50_ms} ms".format(**run)
    name = f"kuairand, winner: ms to rank {http_load.N_CANDIDATES} over HTTP, 99th percentile"
    yield Figure(name, math.inf if run["errors"] else run["p99_ms"], beside, most=10, form=".1f")


def soak() -> Iterator[Figure]:
    run = served("soak", http_load.soak, N_REQUESTS, N_RELOADS)
    beside = "{requests:,} mixed requests, {reloads} reloads".format(**run)
    yield Figure("kuairand, winner: errors", sum(run["errors"].values()), beside, most=0, form=".0f")
    # The first round has no reload, and fills the caches.
    growth = run["megabytes"][-1] / run["megabytes"][1] - 1
    beside = f"MB after each round: {run['megabytes']}; 2% is taken as none"
    yield Figure("kuairand, winner: growth in memory", growth, beside, most=0.02, form=".1%")


def file_seconds(log: Log, code: Path, model: Path) -> float:
    path = FOLDER / f"{log.name}-{FILE_ROWS}.parquet"
    if not path.exists():
        rows = log.rows("test")
        rows.iloc[np.arange(FILE_ROWS) % len(rows)].to_parquet(path, index=False)
    started = time.perf_counter()
    run_python(code, "-m", "autoctr", "predict", model, path, "-o", FOLDER / "predictions.parquet")
    return time.perf_counter() - started


def files() -> Iterator[Figure]:
    for log in LOGS:
        in_release = partial(file_seconds, log, RELEASED_CODE, log.released_model())
        old = measured(f"serving/{log.name}-file-{RELEASE}", in_release)
        new = measured(f"serving/{log.name}-file", partial(file_seconds, log, ROOT, same_model(log)))
        beside = f"{FILE_ROWS:,} rows in {new:.1f} s, from {old:.1f} s, with start-up"
        name = f"{log.name}, winner, Parquet to Parquet: times as fast as {RELEASE}"
        yield Figure(name, old / new, beside, 3, form=".1f")


PARTS = {part.__name__: part for part in (winner, files, light, http, soak)}


def main(names: Sequence[str]) -> None:
    if unknown := set(names) - PARTS.keys():
        raise SystemExit(f"unknown part {min(unknown)!r}; choose from {', '.join(PARTS)}")
    for name, part in PARTS.items():
        if name in names or not names:
            print_table(name, ["", "autoctr", "target", "met", "beside"], [one.cells for one in part()])
    print(
        f"\nSearches have {BUDGET} trials unless stated. `winner` and `files` score the winner that "
        f"{RELEASE} finds on {SAMPLE_ROWS:,} rows. CatBoost grows up to {MAX_TREES} trees on as many, with "
        "no counters. `light`, `http` and `soak` score this code's searches of the whole logs. "
        "Calls are timed on one core, with the form of rows that is quickest for each model."
    )


if __name__ == "__main__":
    main(sys.argv[1:])
