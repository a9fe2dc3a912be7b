"""Data and stand-ins that many tests share."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from autoctr.api.home import search_names
from autoctr.api.show import show
from autoctr.cli.main import app
from autoctr.dataset.preparing import data_key, prepare, prepared_folder
from autoctr.dataset.roles.inference import Roles, infer_schema
from autoctr.io.sources.source import find_source, store_frame
from autoctr.schema import PLAIN
from autoctr.tasks.binary import BINARY
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.record.manifest import Manifest, Terms, Trainer
from autoctr.tuning.space.settings import TrialSettings

QUICK_SPACE = """
parameters:
  model: [lr, deepfm]
  mlp.width: 16
  epochs: 3
  learning_rate: {low: 0.01, high: 0.05, log: true}
  l2: 0.0001
"""


def click_log(n_rows=4000, seed=0):
    """One column of each role. `user` and `ad` matter together; `site`, `price` and `tags` matter alone."""
    random = np.random.default_rng(seed)
    user, ad, site = (
        random.integers(6, size=n_rows),
        random.integers(6, size=n_rows),
        random.integers(30, size=n_rows),
    )
    price = random.lognormal(size=n_rows).round(2)
    tags = [
        "|".join(random.choice(list("abcdef"), random.integers(1, 4), replace=False)) for _ in range(n_rows)
    ]
    logits = np.where((user + ad) % 2, 1.2, -1.2) + (site % 3 - 1) - 0.5 * np.log(price + 0.01)
    logits += [0.8 * ("a" in cell) - 0.8 for cell in tags]
    return pd.DataFrame(
        {
            "click": (random.random(n_rows) < 1 / (1 + np.exp(-logits))).astype(int),
            "user": [f"u{value}" for value in user],
            "ad": ad,
            "site": [f"s{value}" for value in site],
            "price": price,
            "tags": tags,
        }
    )


def taste_log(n_rows=8000, seed=0):
    """Users mostly meet the items of their own taste, one of eight, and click on half of those tastes."""
    random = np.random.default_rng(seed)
    users, items = random.integers(800, size=n_rows), random.integers(160, size=n_rows)
    items = np.where(random.random(n_rows) < 0.5, items - items % 8 + users % 8, items)
    return pd.DataFrame(
        {
            "click": (random.random(n_rows) < np.where(users % 2, 0.72, 0.28)).astype(int),
            "user": [f"u{value}" for value in users],
            "item": [f"i{value}" for value in items],
            "device": random.choice(["phone", "desk"], n_rows),
        }
    )


def shop_log(n_rows=4000, seed=0):
    """Sixty items on six shelves. A click is likely if the item is from the shelf of the row's history."""
    random = np.random.default_rng(seed)
    shelves, items = random.integers(6, size=n_rows), random.integers(60, size=n_rows)
    items = np.where(random.random(n_rows) < 0.4, shelves * 10 + items % 10, items)
    histories = [10 * shelf + random.integers(10, size=random.integers(1, 8)) for shelf in shelves]
    return pd.DataFrame(
        {
            "click": (random.logistic(size=n_rows) < np.where(items // 10 == shelves, 2, -2)).astype(int),
            "user": [f"u{user}" for user in random.integers(40, size=n_rows)],
            "item": [f"i{item}" for item in items],
            "history": ["|".join(f"i{item}" for item in history) for history in histories],
        }
    )


def timed_log(n_rows, seed=0):
    """Ten days by the hour. Users and sites have click rates of their own, and pages do not."""
    random = np.random.default_rng(seed)
    users, sites, pages = (random.integers(size, size=n_rows) for size in (n_rows // 60, 6, 40))
    logits = 1.5 * random.normal(size=n_rows // 60)[users] + np.linspace(-1.5, 1, 6)[sites]
    frame = pd.DataFrame({"user": users, "site": sites, "page": pages}).astype(str).radd("v")
    times = pd.Timestamp("2026-01-01") + pd.to_timedelta(np.arange(n_rows) * 240 // n_rows, "h")
    return frame.assign(time=times, click=(random.logistic(size=n_rows) < logits).astype(int))


def outcome_log(n_rows=4000, seed=0):
    """`click_log` with a label of each other kind. Nothing is bought without a click."""
    random = np.random.default_rng([seed, 1])
    frame = click_log(n_rows, seed)
    site = frame["site"].str[1:].astype(int)
    bought = frame["click"] * (random.logistic(size=n_rows) < np.where(frame["ad"] < 3, 0.5, -2))
    spend = (random.random(n_rows) < 0.6) * random.lognormal(3 + site % 4 / 2, 0.5).round(2)
    shelves = (2.5 * (site.to_numpy()[:, None] % 3 == range(3)) + random.gumbel(size=(n_rows, 3))).argmax(
        axis=1
    )
    return frame.assign(bought=bought, spend=spend, shelf=np.array(["Books", "toys", "=food"])[shelves])


def prepare_data(data, folder, seed=0, parse_options=PLAIN, **options):
    path = store_frame(data, folder) if isinstance(data, pd.DataFrame) else data
    source = find_source(str(path), folder, parse_options)
    schema = infer_schema(source.splits["train"], Roles(**options))
    return prepare(source, schema, seed, prepared_folder(folder / "cache", data_key(source, schema, seed)))


def write_splits(folder, **frames):
    folder.mkdir()
    for split, frame in frames.items():
        frame.to_csv(folder / f"{split}.csv", index=False)
    return folder


def request_log(n_requests=1500, size=2, seed=0, appeal=0.0):
    """Each request shows `size` ads and gets one click. With no `appeal`, it falls on a random one."""
    random = np.random.default_rng(seed)
    ads = random.integers(20, size=(n_requests, size))
    clicked = (appeal * (ads % 2) + random.gumbel(size=ads.shape)).argmax(axis=1)
    return pd.DataFrame(
        {
            "click": (clicked[:, None] == np.arange(size)).ravel().astype(int),
            "x7": np.repeat([f"r{seed}-{number}" for number in range(n_requests)], size),
            "user": np.repeat(random.integers(n_requests // 5, size=n_requests), size),
            "ad": ads.ravel(),
        }
    )


def spec_and_recipe(data, model, **parameters):
    """Auto models get two pairs and a triple."""
    settings = TrialSettings.from_parameters(
        {"model": model, "mlp.width": 16, "learning_rate": 0.02} | parameters
    )
    spec = settings.network(data, Findings())
    return spec.with_tuples(
        [(0, 1), (1, 2), (0, 1, 2)] if model in ("autofm", "autodeepfm") else []
    ), settings.recipe


def real_data(name):
    if not os.environ.get("AUTOCTR_DATA"):
        pytest.skip("AUTOCTR_DATA is not set")
    return Path(os.environ["AUTOCTR_DATA"]) / name


def mlflow_runs(home, name, uri=None):
    """A search's parent runs, and its trial runs in order of their numbers."""
    from mlflow import MlflowClient

    client = MlflowClient(uri or f"sqlite:///{home}/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name(f"autoctr: {name}").experiment_id])
    trials = [run for run in runs if "mlflow.parentRunId" in run.data.tags]
    parents = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    return client, parents, sorted(trials, key=lambda run: int(run.data.tags["autoctr.trial"]))


def manifest_for(prepared, space, budget):
    problem = Terms(files={}, columns=prepared.encoder.schema, space=space, metric="logloss", seed=0)
    return Manifest(
        id="abc",
        name="clicks",
        created_at=1.7e9,
        data="clicks.csv",
        data_key="",
        problem=problem,
        budget=budget,
        time_limit=None,
        trainer=Trainer(),
        storage=None,
    )


LONG_SPACE = """
plugins: [tests.paced_block]
parameters:
  model: [deepfm + paced]
  mlp.width: 16
  mlp.dropout: 0.1
  batch_size: 128
  epochs: 8
  learning_rate: {low: 0.001, high: 0.003}
  l2: 0.001
"""


def trials_of(name):
    return show(name).trials if name in search_names() else ()


def is_mid_trial(name, n_finished=0, n_running=1):
    """Whether enough trials have ended, and enough others are in the first half of their run."""
    trials = trials_of(name)
    running = [trial for trial in trials if trial.state == "running" and 1 <= len(trial.curve) <= 4]
    return len(running) >= n_running and sum(trial.state != "running" for trial in trials) >= n_finished


def assert_same_rows(ours, theirs):
    np.testing.assert_equal(ours.labels, theirs.labels)
    for field, other in zip(ours.fields, theirs.fields, strict=True):
        np.testing.assert_equal(field.ids, other.ids)
        np.testing.assert_equal(field.signals, other.signals)


def command(*words, status=0, input=None):
    """Runs a command in this process, and returns what it printed."""
    done = CliRunner().invoke(app, list(map(str, words)), input, catch_exceptions=False)
    assert done.exit_code == status
    return done.stdout


def log_loss(labels, logits):
    return float(np.mean(BINARY.row_losses(labels, logits.astype(np.float64))))
