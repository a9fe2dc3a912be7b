"""Scoring and serving, beside an earlier release, CatBoost and the targets. Name parts to run only those."""

import json
import math
import pickle
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from autoctr.runtime.folder import ModelFolder
from autoctr.tuning.record.record import Record
from benchmarks import http_load
from benchmarks.cache import RELEASE, RELEASED_CODE, ROOT, measured, print_table
from benchmarks.features import Figure
from benchmarks.run_scorer import CALLS_OF_SIZE, N_ROWS
from benchmarks.serving_logs import (
    BUDGET,
    FOLDER,
    KUAIRAND,
    LOGS,
    MAX_TREES,
    NEWS,
    SAMPLE_ROWS,
    Log,
    run_python,
)

FILE_ROWS = 500_000
RANKING_SECONDS = 20
N_REQUESTS = 100_000
N_RELOADS = 4
N_TURNS = 3
"""The releases take turns, and each one's best counts, since a machine's speed drifts within a minute."""
_SPEED_UPS = {1: 15, 200: 3}
_SCRIPT = Path(__file__).with_name("run_scorer.py")


def timed(log: Log, title: str, code: Path, *models: object) -> list[dict[str, Any]]:
    """Peers are timed anew with each change of our code too, since a machine's speed drifts."""

    def measure() -> Any:
        rows = log.rows("test").drop(columns=log.label)[:N_ROWS]
        records = rows.astype(object).where(rows.notna(), None).to_dict("records")
        for record in records:  # As Python's own, so that reading them imports no pandas.
            record |= {k: v.to_pydatetime() for k, v in record.items() if isinstance(v, pd.Timestamp)}
        (path := FOLDER / "records.pickle").write_bytes(pickle.dumps(records))
        return json.loads(run_python(code, _SCRIPT, path, *models))

    return measured(f"serving/{log.name}-{title}", measure)


def exported(model: Path, name: str, *flags: str) -> Path:
    """One model alone, as this code stores it."""
    folder = FOLDER / "exports" / name
    folder.parent.mkdir(exist_ok=True)
    shutil.rmtree(folder, ignore_errors=True)
    run_python(ROOT, "-m", "autoctr", "export", model, folder, *flags)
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
        turns = [
            timed(log, f"{RELEASE}-{turn}", RELEASED_CODE, log.released_model())
            + timed(log, f"same-{turn}", ROOT, model)
            for turn in range(N_TURNS)
        ]
        contents = ModelFolder(model)
        n_members = len(contents.model(None).parts)
        for size, least in _SPEED_UPS.items():
            old, new = (min(runs, key=itemgetter(str(size))) for runs in zip(*turns, strict=True))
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
        models = {choice: f"{search / 'model'}#{choice}" for choice in losses}
        models["CatBoost"] = str(log.catboost_model())
        times = dict(zip(models, timed(log, "light", ROOT, *models.values()), strict=True))
        for size in CALLS_OF_SIZE:
            beside = ", ".join(f"{name} {found[str(size)]:.3f}" for name, found in times.items())
            name = f"{log.name}, light, {rows_text(size)}: times as fast as CatBoost"
            ratio = times["CatBoost"][str(size)] / times["light"][str(size)]
            yield Figure(name, ratio, f"ms: {beside}", 2, form=".1f")


def http() -> Iterator[Figure]:
    def measure() -> Any:
        model = exported(KUAIRAND.search() / "model", "served")
        return http_load.latency(model, KUAIRAND.load(), 100, RANKING_SECONDS)

    run = measured("serving/http", measure)
    beside = "{requests:,} requests at {rate} a second, {errors} errors, median {p50_ms} ms".format(**run)
    name = f"kuairand, winner: ms to rank {http_load.N_CANDIDATES} over HTTP, 99th percentile"
    yield Figure(name, math.inf if run["errors"] else run["p99_ms"], beside, most=10, form=".1f")


def soak() -> Iterator[Figure]:
    """On a live model, so that some requests bring outcomes."""

    def measure() -> Any:
        model = exported(NEWS.search() / "model", "live", "--light")
        return http_load.soak(model, NEWS.load(), N_REQUESTS, N_RELOADS)

    run = measured("serving/soak", measure)
    beside = "{requests:,} mixed requests, {reloads} reloads, {observed:,} rows observed".format(**run)
    yield Figure("news, light: errors", sum(run["errors"].values()), beside, most=0, form=".0f")
    # The first round has no reload, and fills the caches.
    growth = run["megabytes"][-1] / run["megabytes"][1] - 1
    beside = f"median MB in each round: {run['megabytes']}; 2% is taken as none"
    yield Figure("news, light: growth in memory", growth, beside, most=0.02, form=".1%")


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
        ways = {RELEASE: in_release, "same": partial(file_seconds, log, ROOT, same_model(log))}
        turns = [
            [measured(f"serving/{log.name}-file-{name}-{turn}", way) for name, way in ways.items()]
            for turn in range(N_TURNS)
        ]
        old, new = np.min(turns, axis=0)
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
        "no counters. `light`, `http` and `soak` score this code's searches of the whole logs, whose "
        "trials are kept and whose models are chosen and distilled anew when the code has changed. "
        "Calls are timed on one core, with the form of rows that is quickest for each model."
    )


if __name__ == "__main__":
    main(sys.argv[1:])
