"""Stores the samples of a new format: `python -m tests.compatibility.store_samples`.

`format-N.zip` holds every kind of field, block and history encoder, `kinds-N.zip` every other kind of
search, and `features-N.zip` built features. A released zip is never made again.
"""

import os
import shutil
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

import autoctr
from autoctr.cluster.session import ray_session
from autoctr.tuning.record.manifest import FORMAT
from tests.grocer import grocer
from tests.offers import WHOLE_REQUESTS, offers
from tests.processes import Command
from tests.retrieval import ITEMS, OPTIONS, event_log
from tests.services import IN_PROCESS
from tests.support import click_log, is_mid_trial, outcome_log, shop_log

N_ROWS = 1500
MODELS = {
    "sum": "autodeepfm",
    "mean": "ffm + fwfm + kfm",
    "recent": "nifm + afm + fm",
    "din": "ipnn + pin + cross",
    "dien": "fibinet + ccpm + cin",
    "transformer": "autoint + masknet + finalmlp",
}
SMALL = {"embedding_size": 4, "mlp.width": 8, "mask.width": 8, "mask.hidden": 4, "streams.width": 8}
EVERY_BLOCK = {
    "interactions": {"autofis": {}, "crosses": {"max_crosses": 2, "evaluations": 40}},
    "strategy": {"prune": False},
    "parameters": SMALL
    | {"model": list(MODELS.values()), "history.encoder": list(MODELS), "numbers": "piecewise"}
    | {"mlp.norm": "batch", "n_crosses": 2, "n_pairs": 4, "n_triples": 2, "learning_rate": 0.02},
    "start": [{"model": model, "history.encoder": encoder} for encoder, model in MODELS.items()],
}
SLOW = {"parameters": SMALL | {"batch_size": 32, "epochs": 12, "averaging": 0.9, "row_decay": 0.1}}
SCHEMA = {"columns": [{"name": "item", "role": "category", "vectors": "items.csv"}]}
NOT_STORED = ("*.lock", "driver.id", "report.html", "mlflow.db*", "artifacts", "ray")


def log(seed=0, start="2026-01-01"):
    shop = shop_log(N_ROWS, seed=seed)
    times = pd.date_range(start, periods=N_ROWS, freq="17min")
    return click_log(N_ROWS, seed=seed).assign(item=shop["item"], history=shop["history"], time=times)


def write_inputs():
    log().to_csv("log.csv", index=False)
    vectors = pd.DataFrame(np.eye(6).repeat(10, axis=0), index=[f"i{item}" for item in range(60)])
    vectors.add_prefix("shelf").to_csv("items.csv", index_label="item")
    for name, content in {"every-block": EVERY_BLOCK, "slow": SLOW, "schema": SCHEMA}.items():
        Path(f"{name}.yaml").write_text(yaml.safe_dump(content))


def store_searches():
    write_inputs()
    autoctr.search("log.csv", name="finished", space="every-block.yaml", schema="schema.yaml", budget=6)
    autoctr.export("finished", "exported", choice="single")
    autoctr.refit("finished", log(seed=1, start="2026-01-20"), name="refitted", choice="single", warm=True)
    options = ["--name", "killed", "--space", "slow.yaml", "--schema", "schema.yaml", "--budget", 3]
    with Command("search", "log.csv", *options) as search:
        search.wait_until(lambda: is_mid_trial("killed", n_finished=1), "a trial is halfway")


def space_of(*trials, **fixed):
    """A space whose first trials are these."""
    choices = {name: [trial[name] for trial in trials if name in trial] for trial in trials for name in trial}
    return {
        "strategy": {"prune": False},
        "parameters": {"embedding_size": 4} | fixed | choices,
        "start": trials,
    }


def store_kinds():
    outcomes = outcome_log(N_ROWS)
    labels = ["click", "bought", "spend", "shelf"]
    small = {"mlp.width": 8, "learning_rate": 0.02, "trees.max_trees": 10}
    net_and_trees = [{"model": "deepfm"}, {"model": "trees"}]

    def search(name, data, trials, fixed=small, **options):
        autoctr.search(data, name=name, space=space_of(*trials, **fixed), budget=len(trials), **options)

    ways = {"bottom": "tweedie", "mmoe": "ziln", "ple": "squared"}
    nets = [{"model": "deepfm", "sharing": sharing, "amount_loss": loss} for sharing, loss in ways.items()]
    with ray_session():
        search("several", outcomes, [*nets, {"model": "trees"}], small | {"expert_width": 0}, label=labels)
        search("small-experts", outcomes, nets[1:], small | {"expert_width": 4}, label=labels)
        # Twenty trials are the fewest whose finalists are cross-validated.
        rates = small | {"learning_rate": {"low": 0.01, "high": 0.03}}
        autoctr.search(click_log(N_ROWS), name="folds", space=space_of(*net_and_trees, **rates), budget=20)
        for name, label in {"amount": "spend", "class": "shelf"}.items():
            search(name, outcomes, net_and_trees, label=label, drop=sorted(set(labels) - {label}))
        timed = click_log(N_ROWS).assign(time=pd.date_range("2026-01-01", periods=N_ROWS, freq="17min"))
        ads = pd.DataFrame({"ad": range(10), "brand": list("abcde") * 2})
        search("live", timed, net_and_trees, join=ads, feedback_delay="1h")
        families = [{"model": model} for model in ("two_towers", "sasrec", "tdm")]
        brief = {"learning_rate": 0.03, "epochs": 1, "retrieval.negatives": 64, "retrieval.beam": 32}
        search("retrieval", event_log(), families, brief, **OPTIONS, order="step", join=ITEMS)


def store_features():
    """Each search has the rows that it scored, and no table of events is left."""
    tables = grocer(n_rows=2500, n_events=6000)
    random = np.random.default_rng(0)
    n_rows = len(tables.log)
    days_left = random.uniform(0, 9, n_rows) + 4 * tables.log["redeemed"]
    tables.log["expires_at"] = (tables.log["sent_at"] + pd.to_timedelta(days_left, unit="D")).dt.floor("s")
    data, options = tables.write(Path("tables").resolve())
    requests = offers(700)
    words = random.choice([f"word{number}" for number in range(40)], (len(requests), 7))
    words[:, 0] = np.where(random.random(len(requests)) < 0.2 + 0.5 * requests["click"], "free", "paid")
    requests["title"] = list(map(" ".join, words))
    space = space_of({"model": "deepfm"}, {"model": "trees"}, **{"mlp.width": 8, "trees.max_trees": 20})
    with IN_PROCESS.in_use():
        autoctr.search(data, name="events", space=space, budget=2, **options)
        autoctr.search(
            requests, name="requests", space=space, budget=2, roles={"title": "text"}, **WHOLE_REQUESTS
        )
    shutil.rmtree("tables")
    shift = pd.Timedelta("20D")
    later = tables.log[-100:].assign(
        sent_at=lambda rows: rows["sent_at"] + shift, expires_at=lambda rows: rows["expires_at"] + shift
    )
    for name, rows in {"events": later, "requests": requests[-100:]}.items():
        rows.assign(expected=autoctr.load(name).predict(rows)).to_parquet(f"{name}.parquet", index=False)


def store(target, write):
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["AUTOCTR_HOME"] = f"{scratch}/home"
        write()
        shutil.copytree(scratch, kept := Path("kept"), ignore=shutil.ignore_patterns(*NOT_STORED, "kept"))
        with zipfile.ZipFile(target, "x", zipfile.ZIP_DEFLATED) as archive:
            for file in sorted(filter(Path.is_file, kept.rglob("*"))):
                archive.write(file, file.relative_to(kept))


if __name__ == "__main__":
    folder = Path(__file__).parent.resolve()
    for kind, write in {"format": store_searches, "kinds": store_kinds, "features": store_features}.items():
        if not (target := folder / f"{kind}-{FORMAT}.zip").exists():
            store(target, write)
