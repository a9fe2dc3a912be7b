"""Retrieval on Amazon Beauty, TDM's beam and tree, and how both kinds of search scale with the catalogue."""

import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

import autoctr
from autoctr.api.data_options import DataOptions
from autoctr.api.reading import read_data
from autoctr.config import Value
from autoctr.dataset.preparing import prepare
from autoctr.host import keep_freed_memory
from autoctr.models.batch import Feed
from autoctr.reporting.tables import family_table, shipped_table
from autoctr.rows import Dataset, sample_of
from autoctr.training.metrics import scores
from autoctr.training.run import RunOptions
from autoctr.tuning.observer import Observer
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.space.settings import TrialSettings
from autoctr.tuning.space.space import Space
from autoctr.tuning.trials.footprints import milliseconds
from benchmarks.cache import OUT, measured, print_table

EVENTS = {"task": "retrieval", "user": "user_id", "item": "item_id", "order": "step"}
TDM = next(trial for trial in Space.read("retrieval").start if trial["model"] == "tdm") | {"batch_size": 1024}
TREES = {
    "random": {"retrieval.tree": "random", "retrieval.reclusterings": 0},
    "random, then re-clustered": {"retrieval.tree": "random", "retrieval.reclusterings": 1},
    "learned, then re-clustered": {},
}
CATALOGUES = (10_000, 100_000, 1_000_000)
_BEAM_USERS = 4000
_WATCHED_USERS = 200


def beauty_file() -> Path:
    return Path(os.environ["AUTOCTR_DATA"]) / "beauty-events" / "events.csv.gz"


def beauty() -> dict[str, Any]:
    started = time.time()
    result = autoctr.search(beauty_file(), **EVENTS, name="beauty", budget=20)
    return {
        "seconds": time.time() - started,
        "tables": [shipped_table(result), family_table(result)],
        "test": result.test.model_dump(),
    }


def dataset_of(events: Any, folder: str) -> Dataset:
    reading = read_data(events, DataOptions(**EVENTS), Observer())
    return prepare(reading.source, reading.schema, 0, Path(folder) / "data").dataset


def trained(data: Dataset, parameters: dict[str, Value]) -> Any:
    torch.set_num_threads(1)
    keep_freed_memory()
    learner = TrialSettings.from_parameters(parameters).learner(data, Findings())
    run = learner.run_on(
        data.train, data.valid[:_WATCHED_USERS], RunOptions(metric="ndcg", last_validation=8)
    )
    run.finish()
    return run.network


@torch.no_grad()
def tree(name: str) -> list[float]:
    """Validation recall with the default beam, and with every leaf scored."""
    with tempfile.TemporaryDirectory() as folder:
        data = dataset_of(beauty_file(), folder)
        with torch.enable_grad():
            network = trained(data, TDM | TREES[name])
        rows = sample_of(data.valid, _BEAM_USERS)
        batch = Feed(rows, network.spec).take(slice(None))
        return [
            scores(rows, network.top(batch, 10, beam).ids.numpy()).recall for beam in (None, 2**network.depth)
        ]


def catalogue(n_items: int) -> dict[str, float]:
    """Every item has two events, and each user takes ten items from one shelf of a hundred."""
    random = np.random.default_rng(0)
    shelves = np.arange(n_items).reshape(-1, 100)
    items = np.concatenate([random.permuted(shelves, axis=1).ravel() for _ in range(2)])
    events = pd.DataFrame(
        {"user_id": np.arange(len(items)) // 10, "item_id": items, "step": np.arange(len(items)) % 10}
    )
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        data = dataset_of(events, folder)
        brief = TDM | {"epochs": 0.2, "embedding_size": 32, "batch_size": 2048}
        for name, parameters in {"TDM": brief, "exact": brief | {"model": "two_towers"}}.items():
            network = trained(data, parameters)
            feed = Feed(data.valid, network.spec)
            with torch.no_grad():
                for n_users in (1, 100):
                    found[f"{name}, {n_users} at once"] = (
                        milliseconds(partial(network.top, feed.take(slice(n_users)), 10)) / n_users
                    )
    return found | {"peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9}


def apart(function: Any, argument: Any) -> Any:
    """In a process of its own, whose peak memory is then the case's."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, argument).result()


def main(parts: list[str]) -> None:
    os.environ["AUTOCTR_HOME"] = str(OUT / "retrieval-home")
    if "scale" in parts:
        runs = {size: measured(f"catalogue-{size}", partial(apart, catalogue, size)) for size in CATALOGUES}
        rows = [[f"{size:,}", *(f"{value:.2f}" for value in run.values())] for size, run in runs.items()]
        print_table("ms for a user's top ten, on one core", ["items", *runs[CATALOGUES[0]]], rows)
    if "trees" in parts:
        recalls = {name: measured(f"tree-{name}", partial(tree, name)) for name in TREES}
        rows = [
            [name, f"{beam:.4f}", f"{whole:.4f}", f"{beam / whole:.0%}"]
            for name, (beam, whole) in recalls.items()
        ]
        print_table("TDM's validation recall", ["tree", "beam", "every leaf", "kept"], rows)
    if "beauty" in parts:
        run = measured("beauty-events", beauty)
        for headings, rows in run["tables"]:
            print_table(
                f"Beauty: 20 trials in {run['seconds']:.0f} s",
                [heading.lstrip(">") for heading in headings],
                rows,
            )


if __name__ == "__main__":
    main(sys.argv[1:] or ["scale", "trees", "beauty"])
