"""The search for features, beside hand-made ones and its targets. Name parts to run only those."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from autoctr.api.data_options import DataOptions
from autoctr.api.show import show
from autoctr.tasks.task import Array
from benchmarks import feature_peers, real_logs
from benchmarks.cache import OUT, measured, print_table
from benchmarks.feature_costs import (
    Cost,
    beside_featuretools,
    compile_kernels,
    on_generated_events,
    stage_cost,
)
from benchmarks.real_logs import CLICKED, SHOWN, grocery_table, sample
from benchmarks.tables import LABELS, place_of

BUDGET = 12
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
N_EVENTS = (1_500_000, 15_000_000)
FEATURETOOLS_SECONDS = 60
FLAT_TABLES = ("avazu", "criteo", "movielens", "census", "kuairand-clicks")
HOME = OUT / "features-home"


def command_cost(*arguments: object) -> dict[str, float]:
    """The wall time and the peak resident memory of one command's process, start-up included."""
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "autoctr", *map(str, arguments)], stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{arguments} failed")
    return {"seconds": time.perf_counter() - started, "gigabytes": usage.ru_maxrss * 1024 / 1e9}


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    beside: str
    least: float | None = None
    most: float | None = None
    form: str = ".3f"

    @property
    def cells(self) -> list[str]:
        target = verdict = ""
        if self.least is not None:
            target, verdict = (
                f"at least {self.least:{self.form}}",
                "yes" if self.value >= self.least else "NO",
            )
        if self.most is not None:
            target, verdict = f"at most {self.most:{self.form}}", "yes" if self.value <= self.most else "NO"
        return [self.name, f"{self.value:{self.form}}", target, verdict, self.beside]


@dataclass(frozen=True)
class Log:
    name: str
    folder: Path
    flags: Sequence[str]
    score: Callable[[Array], float]
    peer: Callable[[], Array]
    predict_flags: Sequence[str] = ()

    def by_hand(self) -> dict[str, float]:
        def run() -> dict[str, float]:
            started = time.perf_counter()
            predictions = self.peer()
            return {"seconds": time.perf_counter() - started, "score": self.score(predictions)}

        return measured(f"features-peer-{self.name}", run, feature_peers.PEER_CODE)

    def search(self) -> dict[str, Any]:
        """Through the commands, with nothing cached."""
        home = fresh_home(self.name)
        searched = command_cost("search", self.folder, "--name", self.name, "--budget", BUDGET, *self.flags)
        output = home / "predictions.parquet"
        command_cost("predict", self.name, self.folder / "test.parquet", "-o", output, *self.predict_flags)
        return {
            "seconds": searched["seconds"],
            "score": self.score(pd.read_parquet(output)["probability"].to_numpy()),
            "summary": show(self.name).model_dump(mode="json"),
        }

    def figure(self, metric: str, least: float) -> Figure:
        peer, ours = self.by_hand(), measured(f"features-{self.name}", self.search)
        n_kept = len(ours["summary"]["rows"]["features"])
        beside = f"by hand {peer['score']:.3f}; our search took {ours['seconds']:.0f} s and kept {n_kept}"
        return Figure(f"{self.name}: {metric}", ours["score"], beside, least)


def fresh_home(name: str) -> Path:
    home = HOME / name
    shutil.rmtree(home, ignore_errors=True)
    os.environ["AUTOCTR_HOME"] = str(home)
    return home


def groceries_flags(*, with_events: bool) -> list[str]:
    flags = ["--label=redeemed"]
    flags += [f"--join={grocery_table(name)}" for name in ("campaigns", "households")]
    if with_events:
        flags += [f"--join={grocery_table('products')}"]
        flags += [f"--join-many={grocery_table(name)}" for name in ("purchases", "coupon_products")]
    return flags


def building() -> Iterator[Figure]:
    def inspections() -> list[Cost]:
        costs = []
        for with_events in (True, True, False):  # The first compiles the kernels.
            fresh_home("building")
            flags = groceries_flags(with_events=with_events)
            costs.append(command_cost("inspect", sample("groceries"), *flags))
        return costs[1:]

    whole, plain = measured("features-building", inspections)
    beside = f"inspect takes {whole['seconds']:.1f} s, and {plain['seconds']:.1f} without --join-many"
    seconds = whole["seconds"] - plain["seconds"]
    yield Figure("groceries: seconds to build features", seconds, beside, most=30, form=".1f")
    beside = f"{plain['gigabytes']:.2f} without --join-many"
    yield Figure("groceries: peak GB of inspect", whole["gigabytes"], beside, most=2, form=".2f")


def groceries_log() -> Log:
    flags = groceries_flags(with_events=True)
    return Log("groceries", sample("groceries"), flags, real_logs.groceries_score, feature_peers.groceries)


def headlines_log(encoder: str | None) -> Log:
    flags = [
        "--label=clicks",
        "--impressions=impressions",
        *([f"--text-encoder={encoder}"] if encoder else []),
    ]
    name, peer = "headlines-encoded" if encoder else "headlines", partial(feature_peers.headlines, encoder)
    return Log(name, sample("headlines"), flags, real_logs.headlines_score, peer)


def news_log() -> Log:
    flags = [f"--shown={SHOWN}", f"--label={CLICKED}", f"--join-many={sample('news') / 'history.parquet'}"]
    flags += ["--whole-requests", f"--feedback-delay={feature_peers.FEEDBACK_DELAY // 60}m"]
    return Log("news", real_logs.news_folder(), flags, real_logs.news_score, feature_peers.news, ["--replay"])


def groceries() -> Iterator[Figure]:
    yield groceries_log().figure("AUC", 0.945)


def headlines() -> Iterator[Figure]:
    yield headlines_log(None).figure("clear pairs in order", 0.67)


def encoder() -> Iterator[Figure]:
    yield headlines_log(ENCODER).figure("clear pairs in order", 0.74)


def news() -> Iterator[Figure]:
    log = news_log()
    yield log.figure("AUC within requests", log.by_hand()["score"] + 0.01)


def timed(case: str, measure: Callable[[], Any]) -> Any:
    def compiled_first() -> Any:
        fresh_home("costs")
        compile_kernels()
        return measure()

    return measured(f"features-{case}", compiled_first)


def describe(run: Cost) -> str:
    return "{n_built} built in {building:.1f} s, and {n_kept} chosen in {choosing:.1f} s".format(**run)


def scaling() -> Iterator[Figure]:
    few, many = (timed(f"events-{size}", partial(on_generated_events, size)) for size in N_EVENTS)
    beside = "; ".join(
        f"{size:,} events: {describe(run)}" for size, run in zip(N_EVENTS, (few, many), strict=True)
    )
    ratio = many["building"] / few["building"]
    yield Figure("ten times the events: times as long to build", ratio, beside, most=12, form=".1f")


def featuretools() -> Iterator[Figure]:
    for times, times_differ in (("distinct", True), ("shared", False)):
        measure = partial(beside_featuretools, FEATURETOOLS_SECONDS, times_differ=times_differ)
        sides = timed(f"featuretools-{times}", measure)
        theirs, ours = sides["theirs"], sides["ours"]
        beside = (
            f"{theirs['n_rows']:,} rows: its {theirs['n_built']} features in {theirs['seconds']:.1f} s, "
            f"our {describe(ours)}"
        )
        name = f"rows with {times} times: times as fast as Featuretools"
        yield Figure(name, theirs["seconds"] / ours["building"], beside, least=10, form=".1f")


def flat_cost(table: str) -> Cost:
    if table != "kuairand-clicks":
        return stage_cost(place_of(table), label=LABELS.get(table))
    folder = sample("kuairand")
    options: DataOptions = {
        "drop": ["long_view", "is_like", "play_time_ms"],
        "join": [folder / "tables" / f"{name}.csv.gz" for name in ("users", "videos")],
    }
    return stage_cost(folder, label=LABELS[table], **options)


def flat() -> Iterator[Figure]:
    """A table that keeps no feature has the trials that it would have had, and so loses nothing."""
    for table in FLAT_TABLES:
        run = timed(f"flat-{table}", partial(flat_cost, table))
        beside = f"{run['n_kept']} of {run['n_built']} kept"
        if searches := sorted(OUT.glob(f"quality-{table}-50-*.json"), key=lambda path: path.stat().st_mtime):
            whole = json.loads(searches[-1].read_text())["seconds"]
            beside += f"; {run['seconds']:.1f} s beside {whole:.0f} s for `bench-quality`'s latest search"
            yield Figure(f"{table}: share of a search", run["seconds"] / whole, beside, most=0.1, form=".1%")
        else:
            yield Figure(f"{table}: seconds", run["seconds"], f"{beside}; no search was timed", form=".1f")


# `building` goes first, since a child's peak memory starts from its parent's.
PARTS = {
    part.__name__: part
    for part in (building, groceries, headlines, encoder, news, scaling, featuretools, flat)
}


def main(names: Sequence[str]) -> None:
    if unknown := set(names) - PARTS.keys():
        raise SystemExit(f"unknown part {min(unknown)!r}; choose from {', '.join(PARTS)}")
    rows = [figure.cells for name, part in PARTS.items() if name in names or not names for figure in part()]
    print_table("Features", ["", "autoctr", "target", "met", "beside"], rows)


if __name__ == "__main__":
    main(sys.argv[1:])
