"""Learns the default space's first trials from validation rows, and judges them with each table left out."""

import multiprocessing
import time
from collections.abc import Sequence
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch

from autoctr.config import Value
from autoctr.host import keep_freed_memory
from autoctr.rows import Dataset, sample_of
from autoctr.training.metrics import loss
from autoctr.training.run import RunOptions
from autoctr.tuning.finishing.ensemble import ensemble_weights
from autoctr.tuning.record.summary import Blend
from autoctr.tuning.sizing import MAX_MEMBERS
from autoctr.tuning.space.settings import TrialSettings, applies
from autoctr.tuning.space.space import STAGE_OF, Space
from autoctr.tuning.trials.finalists import RunningEnsemble
from benchmarks.ablation import findings_of
from benchmarks.cache import measured, print_table
from benchmarks.tables import QUALITY_TABLES, known

MAX_ROWS = 70_000
N_OPENING = 3
"""These first recipes need no interactions, so a search runs them while it looks for those."""
SIZES = (5, 10, 15)
N_RANDOM_PORTFOLIOS = 20
PRICE_OF_TIME = 0.05
"""The per cent of log loss that is worth as much as the training time of the pool's mean recipe."""

Recipe = dict[str, Value]


@cache
def pool() -> list[Recipe]:
    recipes = Space.read(Path(__file__).with_name("portfolio_pool.yaml")).start
    return [{name: value for name, value in recipe.items() if applies(name, recipe)} for recipe in recipes]


@cache
def data_of(table: str) -> Dataset:
    return known(table).with_crosses(findings_of(table).crosses.offered).dataset


def train(table: str, number: int) -> dict[str, Any]:
    data = data_of(table)
    settings = TrialSettings.from_parameters(pool()[number])
    settings = settings.replace(n_crosses=min(settings.n_crosses, data.n_crosses))
    started = time.process_time()
    learner = settings.learner(data, findings_of(table))
    run = learner.run_on(sample_of(data.train, MAX_ROWS), data.valid, RunOptions(number))
    run.finish()
    return {"logits": run.valid_logits().round(4).tolist(), "seconds": time.process_time() - started}


def trained(table: str, number: int) -> dict[str, Any]:
    return measured(f"portfolio-{table}-{number}", partial(train, table, number))


class Outcomes:
    """What ensembles of the pool's recipes score on one table's validation rows."""

    def __init__(self, table: str) -> None:
        runs = [trained(table, number) for number in range(len(pool()))]
        logits = np.array([run["logits"] for run in runs])
        seconds = np.array([run["seconds"] for run in runs])
        self.prices = PRICE_OF_TIME * seconds / seconds.mean()
        rows = known(table).dataset.valid
        self._ensemble = RunningEnsemble(rows, "logloss", MAX_MEMBERS, logits.__getitem__)
        self._of_pool = loss(rows, ensemble_weights(logits, rows, "logloss") @ logits, "logloss")
        self._blend = cache(self._blend_of)

    def regret(self, recipes: Sequence[int]) -> float:
        """How many per cent these recipes' running ensemble loses more than the whole pool's ensemble."""
        return 100 * (self._blend(tuple(recipes)).loss / self._of_pool - 1)

    def _blend_of(self, recipes: tuple[int, ...]) -> Blend:
        return self._ensemble.joined(self._blend(recipes[:-1]).weights if recipes[:-1] else {}, recipes[-1])


def may_follow(chosen: Sequence[int]) -> list[int]:
    """The pool's first recipe, which is the quickest, always opens."""
    left = [number for number in range(len(pool())) if number not in chosen]
    if len(chosen) < N_OPENING:
        left = [number for number in left if not any(map(pool()[number].get, STAGE_OF))]
    return left if chosen else [0]


def random_portfolio(random: np.random.Generator) -> list[int]:
    chosen: list[int] = []
    while len(chosen) < max(SIZES):
        chosen.append(int(random.choice(may_follow(chosen))))
    return chosen


def greedy_portfolio(tables: Sequence[Outcomes]) -> list[int]:
    """Keep adding the recipe that most lowers the mean regret, as in TabRepo, less the price of its time."""
    chosen: list[int] = []
    while len(chosen) < max(SIZES):
        regrets = {
            recipe: np.mean([table.regret([*chosen, recipe]) + table.prices[recipe] for table in tables])
            for recipe in may_follow(chosen)
        }
        chosen.append(min(regrets, key=regrets.__getitem__))
    return chosen


def start_worker() -> None:
    torch.set_num_threads(1)
    keep_freed_memory()


def main() -> None:
    numbers = range(len(pool()))
    with multiprocessing.get_context("spawn").Pool(initializer=start_worker) as workers:
        workers.map(findings_of, QUALITY_TABLES)
        workers.starmap(trained, product(QUALITY_TABLES, numbers), chunksize=1)
    tables = {name: Outcomes(name) for name in QUALITY_TABLES}
    random = np.random.default_rng(0)
    shuffled = [random_portfolio(random) for _ in range(N_RANDOM_PORTFOLIOS)]
    rows = []
    for name, table in tables.items():
        # Tables that share their rows are left out together.
        others = [rest for other, rest in tables.items() if other.split("-")[0] != name.split("-")[0]]
        learned = greedy_portfolio(others)
        regrets = [table.regret(learned[:size]) for size in SIZES]
        regrets += [np.mean([table.regret(order[:size]) for order in shuffled]) for size in SIZES]
        rows.append([name, *(f"{regret:.2f}" for regret in regrets)])
    headings = [f"{size} {how}" for how in ("learned", "at random") for size in SIZES]
    print_table(
        "Per cent of validation log loss above the whole pool's ensemble", ["left out", *headings], rows
    )
    print("\nThe portfolio of all tables:")
    for number in greedy_portfolio(list(tables.values())):
        print(f"  - {pool()[number]}")


if __name__ == "__main__":
    main()
