"""What the search for features costs: on generated events, beside Featuretools, and on flat tables."""

import json
import subprocess
import tempfile
import time
from collections import defaultdict
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import Any, Unpack
from unittest.mock import patch

import numpy as np
import pandas as pd

from autoctr.api.data_options import DataOptions
from autoctr.api.reading import read_data
from autoctr.dataset import preparing
from autoctr.dataset.feature_search import stage
from autoctr.dataset.feature_search.selection import Selection
from autoctr.tasks.task import Array
from autoctr.tuning.observer import Observer
from benchmarks.cache import ROOT
from benchmarks.real_logs import PARTS, grocery_table, sample

N_ROWS = 100_000
_N_USERS = 200_000
_N_ITEMS = 100_000
_N_DAYS = 90
_SECONDS_IN_A_DAY = 86_400
_FEATURETOOLS_PYTHON = ROOT / ".venv" / "featuretools" / "bin" / "python"
_HELD_OUT_ROWS = 1000

Cost = dict[str, Any]


def stage_cost(data: Path | str, **options: Unpack[DataOptions]) -> Cost:
    """The seconds of the search for features: `choosing` among them, and `building`, which is all the rest.

    That is to read the tables, compute each candidate, compute the kept ones again, and write their fields.
    """
    seconds: defaultdict[str, float] = defaultdict(float)

    def timing(owner: object, name: str) -> AbstractContextManager[object]:
        function = getattr(owner, name)

        def timed(*arguments: Any) -> Any:
            started = time.perf_counter()
            result = function(*arguments)
            seconds[name] += time.perf_counter() - started
            return result

        return patch.object(owner, name, timed)

    reading = read_data(data, options, Observer())
    with (
        tempfile.TemporaryDirectory() as scratch,
        timing(preparing, "with_found_features"),
        timing(Selection, "strongest"),
        timing(Selection, "confirmed"),
        patch.object(stage, "propose_differences", wraps=stage.propose_differences) as proposer,
    ):
        facts = preparing.prepare(reading.source, reading.schema, 0, Path(scratch, "data")).facts
    whole, choosing = seconds["with_found_features"], seconds["strongest"] + seconds["confirmed"]
    (proposals,) = proposer.call_args.args
    return {
        "seconds": whole,
        "building": whole - choosing,
        "choosing": choosing,
        # With too few rows to choose by, none is computed.
        "n_built": len(proposals.candidates) if choosing else 0,
        "n_kept": len(facts.features),
    }


@cache
def compile_kernels() -> None:
    on_generated_events(n_events=200_000, n_rows=10_000)


def on_generated_events(n_events: int, n_rows: int = N_ROWS) -> Cost:
    """The rows are the same for any number of events."""
    rows = _visits(n_rows, seed=0)
    # Commoner users and items get more clicks, and the events tell which those are.
    chances = np.where(rows["user_id"] * rows["item_id"] < _N_USERS, 0.3, 0.1)
    random = np.random.default_rng(1)
    rows["click"] = (random.random(n_rows) < chances).astype(int)
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, f"{name}.parquet") for name in ("clicks", "views")]
        rows.to_parquet(files[0])
        _visits(n_events, seed=2).assign(seconds_spent=random.exponential(30, n_events)).to_parquet(files[1])
        return stage_cost(files[0], label="click", join_many=files[1])


def _visits(size: int, seed: int) -> pd.DataFrame:
    random = np.random.default_rng(seed)

    def long_tailed(n_keys: int) -> Array:
        return (n_keys ** random.random(size)).astype(np.int64)

    seconds = np.sort(random.integers(_N_DAYS * _SECONDS_IN_A_DAY, size=size))
    times = pd.to_datetime(seconds, unit="s", origin="2024-01-01")
    return pd.DataFrame({"time": times, "user_id": long_tailed(_N_USERS), "item_id": long_tailed(_N_ITEMS)})


def beside_featuretools(seconds: float, *, times_differ: bool) -> dict[str, Cost]:
    """The households' purchases, for as many of the groceries' training rows as it finishes in `seconds`.

    Its work grows with the distinct times, and those rows have only twelve unless `times_differ`.
    We get a few held-out rows besides, since preparing needs them.
    """
    columns = ["sent_at", "household_id", "redeemed"]
    train, *held_out = (
        pd.read_parquet(sample("groceries") / f"{part}.parquet", columns=columns) for part in PARTS
    )
    if times_differ:
        train["sent_at"] += pd.to_timedelta(np.arange(len(train)), unit="s")
        train = train.sample(frac=1, random_state=0)
    with tempfile.TemporaryDirectory() as scratch:
        folder, purchases = Path(scratch, "coupons"), Path(scratch, "purchases.parquet")
        folder.mkdir()
        pd.read_parquet(grocery_table("purchases")).drop(columns="product_id").to_parquet(purchases)
        train.to_parquet(folder / "train.parquet", index=False)
        script = Path(__file__).with_name("run_featuretools.py")
        command = [_FEATURETOOLS_PYTHON, script, folder / "train.parquet", purchases, str(seconds)]
        theirs = json.loads(subprocess.check_output(command))
        parts = [
            train[: theirs["n_rows"]],
            *(rows.sample(_HELD_OUT_ROWS, random_state=0) for rows in held_out),
        ]
        for part, rows in zip(PARTS, parts, strict=True):
            rows.sort_values("sent_at").to_parquet(folder / f"{part}.parquet", index=False)
        return {"theirs": theirs, "ours": stage_cost(folder, label="redeemed", join_many=purchases)}
