"""How fast a model scores raw rows, and what the light net gives up for its speed."""

import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

import autoctr
from autoctr.api.home import search_folder
from autoctr.api.model import Model
from autoctr.config import Value
from autoctr.dataset.prepared import Prepared
from autoctr.runtime.plan import Part, ScoringPlan
from autoctr.training.loop import Training
from autoctr.training.metrics import scores
from autoctr.training.run import RunOptions
from autoctr.tuning.finishing.clicks import models_so_far
from autoctr.tuning.finishing.distilled import train_distilled
from autoctr.tuning.model_writer import save_models
from autoctr.tuning.observer import Observer
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.record.manifest import Manifest
from autoctr.tuning.record.record import Record
from autoctr.tuning.space.settings import TrialSettings
from autoctr.tuning.trials.footprints import milliseconds as least_milliseconds
from benchmarks.cache import OUT, measured, print_table
from benchmarks.scale import cost, log_of
from benchmarks.tables import known, place_of, source_and_schema

CROSSES = [("site_id", "C17"), ("app_id", "C17"), ("site_domain", "device_model"), ("device_ip", "C14")]
DEEPFM: dict[str, Value] = {
    "model": "deepfm",
    "mlp.width": 128,
    "min_count": 1,
    "n_crosses": len(CROSSES),
    "batch_size": 4096,
}
N_ROWS = 2_000_000
SEEDS = range(3)


def deepfm(table: str) -> Model:
    """Train a DeepFM briefly, since its time does not depend on its weights."""
    prepared = known(table)
    names = [counts.name for counts in prepared.dataset.counts]
    prepared = prepared.with_crosses([tuple(map(names.index, cross)) for cross in CROSSES])
    data = prepared.dataset
    settings = TrialSettings.from_parameters(DEEPFM | {"epochs": 0.05})
    training = Training(
        settings.network(data, Findings()), settings.recipe, data.train, data.valid[:2000], RunOptions()
    )
    training.finish()
    plan = ScoringPlan(prepared.encoder, [Part(1, training.predictor, {})])
    save_models(OUT / "deepfm", {"winner": plan}, prepared.examples)
    return Model(plan)


def milliseconds(model: Model, frame: pd.DataFrame, n_rows: int = 100) -> float:
    """Return the median CPU time from a frame to probabilities, on other rows each time."""
    times = []
    for start in range(0, len(frame) - n_rows + 1, n_rows):
        rows = frame[start : start + n_rows]
        started = time.thread_time()
        model.predict(rows)
        times.append(time.thread_time() - started)
    return 1000 * statistics.median(times)


def rows_per_second(model: Model, frame: pd.DataFrame, n_rows: int, n_threads: int) -> float:
    """Return the wall-clock rate at which threads that share the model score batches of this size."""
    batches = [frame[start : start + n_rows] for start in range(0, len(frame) - n_rows + 1, n_rows)]

    def score_all(_: int) -> None:
        for batch in batches:
            model.predict(batch)

    started = time.perf_counter()
    with ThreadPoolExecutor(n_threads) as pool:
        list(pool.map(score_all, range(n_threads)))
    return n_threads * len(batches) * n_rows / (time.perf_counter() - started)


def threads() -> dict[int, list[float]]:
    """Return the median rate of one thread and of two for each batch size. They take turns."""
    model = deepfm("avazu")
    frame = raw_rows("avazu")
    return {
        n_rows: np.median(
            [[rows_per_second(model, frame, n_rows, n) for n in (1, 2)] for _ in range(7)], axis=0
        ).tolist()
        for n_rows in (100, 1000, 3000, 10_000)
    }


def raw_rows(table: str) -> pd.DataFrame:
    """Return the first training rows as pandas reads them."""
    return pd.read_csv(source_and_schema(table)[0].splits["train"].title, nrows=30_000)


def latency(table: str) -> dict[str, float]:
    model = deepfm(table)
    return {
        "ids": len(model.plan.parts[0].predictor.network.embedding.table),
        "ms": milliseconds(model, raw_rows(table)),
    }


def light_net() -> dict[str, Any]:
    class Keeper(Observer):
        def prepared(self, data: Prepared) -> None:
            self.data = data

    os.environ["AUTOCTR_HOME"] = str(OUT / "serving-home")
    keeper = Keeper()
    summary = autoctr.search(place_of("avazu"), budget=12, _observer=keeper)
    record = Record(search_folder("avazu"))
    manifest = record.read(Manifest)
    # The light net's teacher is the winner from before the validation rows were learned.
    winner = models_so_far(record, summary, manifest, keeper.data)["winner"]
    parameters = autoctr.load("avazu", "light").plan.parts[0].parameters
    frame = raw_rows("avazu")
    prepared = keeper.data.with_crosses(record.findings().crosses.offered)
    torch.set_num_threads(1)

    def test_loss(model: ScoringPlan) -> float:
        return scores(prepared.test, model.logits(prepared.test)).logloss

    def trained(teacher: ScoringPlan | None, seed: int) -> ScoringPlan:
        predictor = train_distilled(prepared.dataset, parameters, teacher, RunOptions(seed))
        return ScoringPlan(prepared.encoder, [Part(1, predictor, {})])

    def timed(model: ScoringPlan) -> list[float]:
        encoded = prepared.rows[:100]
        return [
            *(milliseconds(Model(model), frame[: 20 * n], n) for n in (100, 1000)),
            least_milliseconds(lambda: model.logits(encoded)),
        ]

    lights = [trained(winner, seed) for seed in SEEDS]
    # In turns, since a machine's speed drifts.
    turns = np.min([[timed(winner), timed(lights[0])] for _ in range(5)], axis=0).tolist()
    times = dict(zip(("winner", "light"), turns, strict=True))
    return {
        f"ensemble of {len(winner.parts)}": [*times["winner"], [test_loss(winner)]],
        "light net": [*times["light"], list(map(test_loss, lights))],
        "the same net, trained alone": [*times["light"], [test_loss(trained(None, seed)) for seed in SEEDS]],
    }


def main() -> None:
    torch.set_num_threads(1)
    log = log_of(N_ROWS)
    tables = {"Avazu's sample": "avazu", "generated": str(log)}
    times = {
        title: measured(f"latency-{place}", partial(latency, table))
        for place, (title, table) in enumerate(tables.items())
    }
    print_table(
        "100 raw rows on one core",
        ["log", "ids", "ms"],
        [[title, f"{t['ids']:,}", f"{t['ms']:.1f}"] for title, t in times.items()],
    )
    rates = [
        [n_rows, *(f"{rate:,.0f}" for rate in pair)] for n_rows, pair in measured("threads", threads).items()
    ]
    print_table("Rows a second from one shared model", ["rows in a call", "one thread", "two threads"], rates)
    predict = partial(cost, "-m", "autoctr", "predict", OUT / "deepfm", log, "-o", OUT / "probabilities.csv")
    seconds = measured("predict-deepfm", predict)["seconds"]
    print(f"\n`predict`: {N_ROWS / seconds:,.0f} rows a second, start-up included")
    rows = [
        [name, *(f"{ms:.2f}" for ms in spans), " ".join(f"{loss:.4f}" for loss in losses)]
        for name, (*spans, losses) in measured("light-net", light_net).items()
    ]
    print_table(
        "The light net", ["model", "ms for 100 rows", "for 1,000", "for 100 encoded", "test log loss"], rows
    )


if __name__ == "__main__":
    main()
