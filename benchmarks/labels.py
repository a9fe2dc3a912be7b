"""Several labels in one model, beside one CatBoost model and one search of ours for each label."""

import argparse
import os
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import autoctr
from autoctr.api.data_options import DataOptions
from autoctr.api.reading import Reading, read_data
from autoctr.rows import Rows
from autoctr.tasks.ranking_metrics import auc
from autoctr.tasks.task import Array
from autoctr.training.metrics import FinalScores, final_scores
from autoctr.tuning.observer import Observer
from autoctr.tuning.trials.footprints import milliseconds
from benchmarks.cache import ALL_CODE, OUT, measured, print_table
from benchmarks.derived_tables import derived_folder
from benchmarks.label_scoring import scoring_times
from benchmarks.peers import PEER_CODE, splits_from
from benchmarks.tables import prepared_from

LABELS = {
    "census": ["high_income", "never_married"],
    "kuairand": ["is_click", "is_like", "play_time_ms"],
    "movielens-genre": ["genre"],
}
SHOWN = ("auc", "accuracy", "logloss", "deviance", "rmse", "predicted_over_observed")
FUNNEL_ROWS = 200_000
FUNNEL_SPACE = {
    "parameters": {
        "model": "deepfm",
        "mlp.width": 64,
        "rates": False,
        "batch_size": 1024,
        "epochs": {"low": 3, "high": 8},
        "learning_rate": {"low": 0.003, "high": 0.02, "log": True},
        "l2": {"low": 0.00001, "high": 0.003, "log": True},
        "side_weight": 1,
    }
}
_TIMED_ROWS = 10_000


def options_of(table: str, labels: list[str]) -> tuple[Path, dict[str, Any]]:
    """No outcome is an input, whether it is among the labels or not."""
    drop = [name for name in LABELS[table] if name not in labels]
    if table == "movielens-genre":
        return derived_folder(table), {"label": labels}
    folder = Path(os.environ["AUTOCTR_DATA"]) / table
    if table == "census":
        return folder, {"label": labels, "drop": drop}
    return folder, {
        "label": labels,
        "drop": [*drop, "long_view"],
        "join": sorted(folder.glob("tables/*.csv.gz")),
    }


def reading_of(table: str, labels: list[str]) -> Reading:
    folder, options = options_of(table, labels)
    return read_data(folder, DataOptions(**options), Observer())


def timed_rows(table: str) -> pd.DataFrame:
    [file] = options_of(table, LABELS[table])[0].glob("test.*")
    return (pd.read_parquet if file.suffix == ".parquet" else pd.read_csv)(file)[:_TIMED_ROWS]


def shown(scores: FinalScores) -> dict[str, float]:
    return scores.model_dump(include=set(SHOWN), exclude_none=True)


def ours(table: str, labels: list[str], seed: int, budget: int) -> dict[str, Any]:
    folder, options = options_of(table, labels)
    started = time.time()
    result = autoctr.search(
        folder, name=f"{table}-{'-'.join(labels)}-{seed}", budget=budget, seed=seed, **options
    )
    seconds = time.time() - started
    rows = timed_rows(table)
    models = {choice: autoctr.load(result.name, choice) for choice in ("winner", "single")}
    return {
        "scores": {
            name: shown(scores) for name, scores in {labels[0]: result.test, **result.test.labels}.items()
        },
        "seconds": seconds,
        "ms": {choice: milliseconds(partial(model.predict, rows)) for choice, model in models.items()},
    }


def catboost(table: str, label: str) -> dict[str, Any]:
    """Its defaults, with our loss. It stops by the validation rows, and then learns from them too."""
    from catboost import CatBoost

    started = time.time()
    reading = reading_of(table, [label])
    train, valid, test = splits_from(reading.source, reading.schema)
    task = reading.schema.label.predicted_as
    unit = float(train.labels.mean()) if task.kind == "amount" else 1
    loss = {"binary": "Logloss", "amount": "Tweedie:variance_power=1.5", "class": "MultiClass"}[task.kind]
    settings = {"loss_function": loss, "cat_features": train.categories, "verbose": False}
    settings["allow_writing_files"] = False
    first = CatBoost(settings).fit(
        train.frame,
        train.labels / unit,
        eval_set=(valid.frame, valid.labels / unit),
        early_stopping_rounds=200,
    )
    # Asked for few trees, CatBoost would lower these defaults, and so stop crossing categories.
    kept = ("max_ctr_complexity", "leaf_estimation_iterations", "learning_rate")
    settings |= {name: first.get_all_params()[name] for name in kept} | {"iterations": first.tree_count_}
    known = train + valid
    logits = CatBoost(settings).fit(known.frame, known.labels / unit).predict(test.frame, "RawFormulaVal")
    scores = final_scores(Rows((), test.labels, task=task), logits + np.log(unit))
    return {"scores": {label: shown(scores)}, "seconds": time.time() - started}


def scoring(table: str) -> dict[str, list[float]]:
    readings = (reading_of(table, labels) for labels in (LABELS[table][:1], LABELS[table]))
    one, several = (prepared_from(reading.source, reading.schema) for reading in readings)
    return scoring_times(one, several, timed_rows(table))


def funnel_log(seed: int) -> list[pd.DataFrame]:
    """A tenth of the rows are clicked, and a twentieth of those bought. The same traits drive both."""
    random = np.random.default_rng(seed)
    sizes = {"user": 1500, "item": 800, "site": 30, "slot": 8}
    ids = {name: random.integers(size, size=FUNNEL_ROWS) for name, size in sizes.items()}
    traits = sum(random.normal(size=(size, 3))[ids[name]] for name, size in sizes.items()) / 2
    click = random.logistic(size=FUNNEL_ROWS) < traits @ [1.2, 0.5, 0] - 2.8
    bought = click & (random.logistic(size=FUNNEL_ROWS) < traits @ [0.5, 0.9, 0.4] - 4.2)
    frame = pd.DataFrame(
        {f"{name}_id": values for name, values in ids.items()} | {"click": click, "bought": bought}
    )
    tenth = FUNNEL_ROWS // 10
    return [frame[: 6 * tenth], frame[6 * tenth : 7 * tenth], frame[7 * tenth :]]


def funnel(seed: int) -> dict[str, list[float]]:
    """ESMM beside a model of the clicked rows alone. Both take the chance of a click from the first."""
    train, valid, test = funnel_log(seed)
    search = partial(autoctr.search, budget=6, space=FUNNEL_SPACE, seed=seed)
    both = search(train, valid=valid, label=["bought", "click"], name=f"esmm-{seed}").predict(test)
    train, valid = (frame[frame["click"]] for frame in (train, valid))
    alone = search(train, valid=valid, label="bought", drop="click", name=f"clicked-{seed}").predict(test)
    bought, clicked = test["bought"].to_numpy(), test["click"].to_numpy()

    def scores(given_click: Array) -> list[float]:
        overall = given_click * both["click"].to_numpy()
        losses = -np.log(np.where(bought, overall, 1 - overall))
        return [auc(bought[clicked], given_click[clicked]), auc(bought, overall), losses.mean()]

    return {"ESMM": scores((both["bought"] / both["click"]).to_numpy()), "clicked rows alone": scores(alone)}


def cases(table: str, seeds: int, budget: int) -> dict[tuple[str, str], Callable[[], Any]]:
    labels = LABELS[table]
    found: dict[tuple[str, str], Callable[[], Any]] = {}
    for seed in range(seeds):
        found["one model", f"{budget}-{seed}"] = partial(ours, table, labels, seed, budget)
        for label in labels if len(labels) > 1 else ():
            found["a search each", f"{label}-{budget}-{seed}"] = partial(ours, table, [label], seed, budget)
    return found | {("CatBoost", label): partial(catboost, table, label) for label in labels}


def print_scores(table: str, seeds: int, budget: int, only: str | None) -> None:
    found = defaultdict(list)
    for (who, case), measure in cases(table, seeds, budget).items():
        if only in (None, who):
            code = (*PEER_CODE, "benchmarks/labels.py") if who == "CatBoost" else ALL_CODE
            run = measured(f"labels-{table}-{who}-{case}", measure, code)
            for label, scores in run["scores"].items():
                found[label, who].append(scores | {"seconds": run["seconds"]} | run.get("ms", {}))
    means = pd.DataFrame({key: pd.DataFrame(runs).mean() for key, runs in sorted(found.items())}).T
    cells = means.round(4).astype(object).fillna("").to_numpy()
    rows = [[*key, *row] for key, row in zip(means.index, cells, strict=True)]
    print_table(f"{table} (winner and single: ms for {_TIMED_ROWS:,} rows)", ["label", "model", *means], rows)


def print_funnel(seeds: int) -> None:
    runs = [measured(f"funnel-{seed}", partial(funnel, seed)) for seed in range(seeds)]
    rows = [[name, *np.mean([run[name] for run in runs], axis=0).round(5)] for name in runs[0]]
    print_table("funnel", ["model", "AUC on clicked rows", "AUC on all", "log loss on all"], rows)


def print_scoring() -> None:
    times = measured("labels-scoring", partial(scoring, "kuairand"))
    rows = [
        [name, f"{one:.0f}", f"{three:.0f}", f"{three / one:.2f}"] for name, (one, three) in times.items()
    ]
    print_table(f"kuairand: ms for {_TIMED_ROWS:,} rows", ["model", "one label", "three", "ratio"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*LABELS, "funnel", "scoring"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--budget", type=int, default=12)
    parser.add_argument("--only", help="one model, a search each or CatBoost")
    arguments = parser.parse_args()
    os.environ["AUTOCTR_HOME"] = str(OUT / "labels-home")
    for part in arguments.parts:
        if part == "funnel":
            print_funnel(arguments.seeds)
        elif part == "scoring":
            print_scoring()
        else:
            print_scores(part, arguments.seeds, arguments.budget, arguments.only)


if __name__ == "__main__":
    main()
