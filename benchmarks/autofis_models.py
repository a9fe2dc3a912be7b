"""FM against AutoFM, and DeepFM against AutoDeepFM. Settings are chosen on validation rows."""

import math
import statistics
import time
import timeit
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from autoctr.models.batch import Feed
from autoctr.models.network import Network, score
from autoctr.models.spec import NetworkSpec
from autoctr.rows import FieldTuple
from autoctr.training.loop import Training
from autoctr.training.metrics import scores
from autoctr.training.recipe import Recipe
from autoctr.training.run import RunOptions
from autoctr.tuning.interactions.autofis import search_gates
from autoctr.tuning.interactions.settings import AutoFisSettings
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.space.settings import TrialSettings
from benchmarks.cache import measured, print_table
from benchmarks.tables import known

TABLES = ("avazu", "criteo", "frappe")
MODELS = ("fm", "autofm", "deepfm", "autodeepfm")
PENALTIES = (3e-4, 1e-3, 3e-3, 1e-2, 3e-2)
THRESHOLDS = (0.7, 1.0, 1.4)
FIXED = {"epochs": 6, "learning_rate": 0.005, "mlp.dropout": 0.2, "mlp.norm": "batch"}

prepared_table = cache(known)


@cache
def open_pairs(table: str, model: str, threshold: float, seed: int) -> list[FieldTuple]:
    data = prepared_table(table).dataset
    spec = TrialSettings.from_parameters(FIXED | {"model": model}).network(data, Findings())
    searches, _ = search_gates(spec, data, AutoFisSettings(order=2, threshold=threshold), RunOptions(seed))
    return sorted(searches[0].open_tuples)


def spec_and_recipe(
    table: str, model: str, l2: float, threshold: float | None, seed: int
) -> tuple[NetworkSpec, Recipe]:
    settings = TrialSettings.from_parameters(FIXED | {"model": model, "l2": l2})
    spec = settings.network(prepared_table(table).dataset, Findings())
    return spec.with_tuples(open_pairs(table, model, threshold, seed) if threshold else []), settings.recipe


def train(table: str, model: str, l2: float, threshold: float | None, seed: int) -> Training:
    data = prepared_table(table).dataset
    training = Training(
        *spec_and_recipe(table, model, l2, threshold, seed), data.train, data.valid, RunOptions(seed)
    )
    training.finish()
    return training


def share_kept(table: str, model: str, threshold: float | None, seed: int) -> float:
    n_pairs = math.comb(len(prepared_table(table).dataset.counts), 2)
    return len(open_pairs(table, model, threshold, seed)) / n_pairs if threshold else 1


def best_settings(table: str, model: str, seeds: Sequence[int]) -> tuple[float, float | None]:
    """The best on validation rows; for an Auto model, among those that keep at most half of the pairs."""
    thresholds = THRESHOLDS if model.startswith("auto") else (None,)
    grid = [(l2, threshold) for l2 in PENALTIES for threshold in thresholds]
    grid.sort(key=lambda point: train(table, model, *point, seed=0).best.scores.logloss)
    return next(
        (l2, t) for l2, t in grid if not t or all(share_kept(table, model, t, s) <= 0.5 for s in seeds)
    )


def on_test_rows(table: str, model: str, l2: float, threshold: float | None, seed: int) -> dict[str, float]:
    network = train(table, model, l2, threshold, seed).network
    test = prepared_table(table).test
    logits = score(network, Feed(test, network.spec)).numpy()
    return dict(scores(test, logits)) | {"kept": share_kept(table, model, threshold, seed)}


def microseconds_a_row(table: str, model: str, l2: float, threshold: float | None) -> float:
    spec, _ = spec_and_recipe(table, model, l2, threshold, seed=0)
    scoring = partial(score, Network(spec).eval(), feed := Feed(prepared_table(table).test, spec))
    return 1e6 * min(timeit.repeat(scoring, timer=time.process_time, number=1, repeat=5)) / len(feed)


def compare(seeds: Sequence[int]) -> None:
    rows: list[list[Any]] = []
    for table in TABLES:
        for model in MODELS:
            chosen = measured(f"settings-{table}-{model}", partial(best_settings, table, model, seeds))
            runs = [
                measured(f"test-{table}-{model}-{seed}", partial(on_test_rows, table, model, *chosen, seed))
                for seed in seeds
            ]
            micros = measured(f"time-{table}-{model}", partial(microseconds_a_row, table, model, *chosen))
            mean = {key: statistics.mean(run[key] for run in runs) for key in runs[0]}
            auc = f"{mean['auc']:.4f} ± {statistics.stdev(run['auc'] for run in runs):.4f}"
            rows.append([table, model, auc, f"{mean['logloss']:.4f}", f"{mean['kept']:.0%}", f"{micros:.1f}"])
    headings = ["table", "model", "test AUC", "log loss", "pairs kept", "µs a row"]
    print_table("Auto models beside their parents", headings, rows)
