"""What each part of the default search adds, on validation rows. One search runs on each core."""

import multiprocessing
import statistics
import tempfile
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch

from autoctr.training.metrics import scores
from autoctr.training.run import RunOptions
from autoctr.tuning.baseline import BaselineGrid, tune_baseline
from autoctr.tuning.finishing.ensemble import ensemble_weights
from autoctr.tuning.interactions.stage import finding_interactions
from autoctr.tuning.observer import Observer
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.record.manifest import Manifest, Terms, Trainer
from autoctr.tuning.record.record import Record
from autoctr.tuning.record.trials import TrialFiles
from autoctr.tuning.space.parameter import Parameter
from autoctr.tuning.space.space import Space
from autoctr.tuning.trials.finalists import finalists
from autoctr.tuning.trials.pruning import agreement
from autoctr.tuning.trials.setup import SearchSetup
from autoctr.tuning.trials.study import Study
from autoctr.tuning.trials.trial import run_trial
from autoctr.tuning.workers import Workers
from benchmarks.cache import measured, print_table
from benchmarks.tables import known

TABLES = ("criteo", "frappe")
SEEDS = (0, 1)
BUDGET = 20
DEFAULT = Space.read("default")


def with_parameters(**entries: Any) -> Space:
    given = {name: Parameter.model_validate(Parameter.long_form(entry)) for name, entry in entries.items()}
    return DEFAULT.replace(parameters=DEFAULT.parameters | given)


SPACES = {
    "default": DEFAULT,
    "no portfolio": DEFAULT.replace(start=()),
    "plain TPE": DEFAULT.replace(strategy=DEFAULT.strategy.replace(sampler="tpe")),
    "random search": DEFAULT.replace(strategy=DEFAULT.strategy.replace(sampler="random")),
    "no pruning": DEFAULT.replace(strategy=DEFAULT.strategy.replace(prune=False)),
    "no crosses": with_parameters(n_crosses=0),
    "no click rates": with_parameters(rates=False),
    "row-wise decay": with_parameters(l2=0, row_decay={"low": 0.1, "high": 30, "log": True}),
}


def opened(folder: str, table: str, space: Space, seed: int) -> tuple[Record, Manifest]:
    schema = known(table).encoder.schema
    content = space.model_dump(mode="json", exclude_defaults=True)
    problem = Terms(files={}, columns=schema, space=content, metric="logloss", seed=seed)
    blanks = dict.fromkeys(["id", "name", "data", "data_key"], "") | dict.fromkeys(["time_limit", "storage"])
    manifest = Manifest(**blanks, created_at=0, problem=problem, budget=BUDGET, trainer=Trainer())
    record = Record(Path(folder))
    record.save(manifest)
    return record, manifest


def first_stage(table: str) -> dict[str, Any]:
    data = known(table).dataset
    with tempfile.TemporaryDirectory() as folder:
        record, _ = opened(folder, table, DEFAULT, seed=0)
        baseline = tune_baseline(data, data, Workers(), record.trials, RunOptions(), BaselineGrid())
        with finding_interactions(
            DEFAULT.interactions, data, baseline, record, Workers(), RunOptions(), Observer()
        ):
            pass
        return record.findings().model_dump(mode="json")


def findings_of(table: str) -> Findings:
    return Findings.model_validate(measured(f"ablation-findings-{table}", partial(first_stage, table)))


def search(seed: int, table: str, variant: str) -> dict[str, Any]:
    findings = findings_of(table)
    prepared = known(table).with_crosses(findings.crosses.offered)
    data = prepared.dataset
    with tempfile.TemporaryDirectory() as folder:
        record, manifest = opened(folder, table, SPACES[variant], seed)
        study = Study(record, SearchSetup.of(manifest, prepared, findings))
        while plan := study.next_plan():
            all(
                study.on_trial_event(plan.number, event)
                for event in run_trial(plan, data, record.trials, RunOptions())
            )
        best = finalists(study.trials, "logloss")
        logits = np.stack([TrialFiles(record.trials, trial.number).valid_logits() for trial in best])
    return {
        "ensemble": dict(scores(data.valid, ensemble_weights(logits, data.valid, "logloss") @ logits)),
        "single": dict(best[0].scores),
        "seconds": sum(trial.curve[-1].seconds for trial in study.trials if trial.curve),
        "agreement": [agreement(study.trials, validation, "logloss") for validation in (1, 2, 4, 6)],
    }


def measured_search(seed: int, table: str, variant: str) -> dict[str, Any]:
    return measured(
        f"ablation-{table}-{variant}-{seed}".replace(" ", "-"), partial(search, seed, table, variant)
    )


def main() -> None:
    cases = list(product(SEEDS, TABLES, SPACES))
    with multiprocessing.get_context("spawn").Pool(initializer=torch.set_num_threads, initargs=[1]) as pool:
        pool.map(findings_of, TABLES)
        results = dict(zip(cases, pool.starmap(measured_search, cases, chunksize=1), strict=True))

    def cells(variant: str, model: str = "ensemble") -> list[str]:
        runs = [[results[seed, table, variant] for seed in SEEDS] for table in TABLES]
        return [
            text
            for seeds in runs
            for text in (
                " ".join(f"{run[model]['logloss']:.4f}" for run in seeds),
                f"{statistics.mean(run[model]['auc'] for run in seeds):.4f}",
                f"{statistics.mean(run['seconds'] for run in seeds):.0f}",
            )
        ]

    headings = [heading for table in TABLES for heading in (f"{table}: log loss", "AUC", "seconds")]
    rows = [*([variant, *cells(variant)] for variant in SPACES), ["no ensemble", *cells("default", "single")]]
    print_table(f"Validation scores at a budget of {BUDGET}", ["", *headings], rows)
    rows = [
        [t, *(f"{r:.2f}" for r in np.mean([results[s, t, "no pruning"]["agreement"] for s in SEEDS], axis=0))]
        for t in TABLES
    ]
    print_table(
        "Rank correlation with the final score, after this share of a trial",
        ["", "1/8", "1/4", "1/2", "3/4"],
        rows,
    )


if __name__ == "__main__":
    main()
