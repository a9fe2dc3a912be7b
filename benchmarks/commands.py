"""Every feature of a finished search, through the command and through Python, on few rows and on many."""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import autoctr
from benchmarks.cache import OUT, print_table
from benchmarks.generated_logs import news_log

HOME = OUT / "commands"
SIZES = (1000, 300_000)
"""`--explain` gets a hundredth of the rows. `refit` gets a fifth, but at least 1,000."""
_SEARCHED_ROWS = 40_000
_N_USERS = 2000
_N_ITEMS = 5000
_HISTORY_LENGTH = 150
_TIE = 3
"""The exit status of `compare` for a model and its copy."""


@dataclass(frozen=True)
class Use:
    command: Sequence[object]
    call: Callable[[], object]


def events(n_rows: int, seed: int) -> pd.DataFrame:
    """Each user has ten events, among neighbouring items."""
    random = np.random.default_rng(seed)
    users = np.arange(n_rows) // 10
    items = (
        random.integers(_N_ITEMS, size=users[-1] + 1)[users] + random.integers(30, size=n_rows)
    ) % _N_ITEMS
    return pd.DataFrame({"user": users, "item": items, "step": np.arange(n_rows) % 10})


def set_up() -> None:
    """Write the files and run two small searches, unless that has been done."""
    if (HOME / "ready").exists():
        return
    HOME.mkdir(parents=True, exist_ok=True)
    rows = news_log(n_requests=(_SEARCHED_ROWS + max(SIZES)) // 8, n_days=60, seed=2).frame
    rows[:_SEARCHED_ROWS].to_csv(HOME / "first.csv", index=False)
    for size in SIZES:
        for share, name in ((1, "all"), (5, "fifth"), (100, "hundredth")):
            later = rows[_SEARCHED_ROWS:][: max(1000 * (share == 5), size // share)]
            later.to_csv(HOME / f"{name}-{size}.csv", index=False)
        events(size, seed=size).to_csv(HOME / f"events-{size}.csv", index=False)
    reads = np.random.default_rng(0).choice(rows["article_id"], (_N_USERS, _HISTORY_LENGTH))
    pd.DataFrame({"user_id": range(_N_USERS), "reads": list(reads)}).to_parquet(HOME / "lists.parquet")
    autoctr.search(HOME / "first.csv", name="news", budget=4, request="request_id", feedback_delay="10m")
    roles = {"user": "user", "item": "item", "order": "step"}
    autoctr.search(events(20_000, seed=0), name="shop", budget=1, task="retrieval", **roles)  # type: ignore[arg-type]
    (HOME / "ready").touch()


def uses(size: int | None, scratch: Path) -> dict[str, Use]:
    """Those that read so many rows, or those that read none. Commands that change a model get a copy."""
    if size is None:
        return {
            "show": Use(["show", "news"], lambda: autoctr.show("news")),
            "report": Use(["report", "news"], lambda: autoctr.report("news")),
            "export": Use(["export", "news", scratch / "a"], lambda: autoctr.export("news", scratch / "b")),
            "export, ONNX": Use(
                ["export", "news", scratch / "c", "--format", "onnx"],
                lambda: autoctr.export("news", scratch / "d", format="onnx"),
            ),
        }
    rows, fifth, hundredth, seen = (
        HOME / f"{name}-{size}.csv" for name in ("all", "fifth", "hundredth", "events")
    )
    lists = HOME / "lists.parquet"
    copy = autoctr.export("news", scratch / "copy")
    out = ["-o", scratch / "out.csv"]
    model, recommender = autoctr.load("news"), autoctr.load("shop")
    assert isinstance(model, autoctr.Model)
    assert isinstance(recommender, autoctr.Recommender)
    return {
        "inspect": Use(["inspect", rows], lambda: autoctr.inspect(rows, seed=1)),
        "inspect, with lists joined": Use(
            ["inspect", rows, "--join", lists], lambda: autoctr.inspect(rows, join=lists, seed=1)
        ),
        "predict": Use(["predict", "news", rows, *out], lambda: model.predict(rows)),
        "replay": Use(
            ["predict", "news", rows, "--replay", *out], lambda: autoctr.evaluate("news", rows, replay=True)
        ),
        "explain": Use(["predict", "news", hundredth, "--explain", *out], lambda: model.explain(hundredth)),
        "evaluate": Use(["evaluate", "news", rows], lambda: autoctr.evaluate("news", rows)),
        "compare": Use(["compare", "news", copy, "--on", rows], lambda: autoctr.compare("news", copy, rows)),
        "refit": Use(
            ["refit", "news", fifth, "--warm"], lambda: autoctr.refit("news", fifth, warm=True, seed=1)
        ),
        "recommend": Use(["recommend", "shop", seen, *out], lambda: recommender.recommend(seen)),
        "observe": Use(["observe", copy, rows], lambda: model.observe(rows)),
    }


def seconds_of(use: Use) -> tuple[float, float]:
    started = time.perf_counter()
    command = [sys.executable, "-m", "autoctr", *map(str, use.command)]
    if (ended := subprocess.run(command, stdout=subprocess.DEVNULL)).returncode != _TIE:
        ended.check_returncode()
    between = time.perf_counter()
    use.call()
    return between - started, time.perf_counter() - between


def main(names: Sequence[str]) -> None:
    os.environ["AUTOCTR_HOME"] = str(HOME / "home")
    warnings.simplefilter("ignore")
    set_up()
    cells: dict[str, list[str]] = {}
    for size in (*SIZES, None):
        subprocess.run([sys.executable, "-m", "autoctr", "cache", "--clear"], check=True, capture_output=True)
        with tempfile.TemporaryDirectory() as scratch:
            for name, use in uses(size, Path(scratch)).items():
                if name in names or not names:
                    cells.setdefault(name, []).extend(f"{seconds:.2f}" for seconds in seconds_of(use))
                    print(name, *cells[name], file=sys.stderr, flush=True)
    headings = ["", *(f"{size:,} rows: {way}" for size in SIZES for way in ("command", "Python"))]
    print_table("Seconds", headings, [[name, *row, *[""] * (4 - len(row))] for name, row in cells.items()])


if __name__ == "__main__":
    main(sys.argv[1:])
