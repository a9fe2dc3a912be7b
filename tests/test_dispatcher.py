"""The graph gives what the encoder would, warns as it would, and leaves to it what it cannot do."""

import json
import random
import shutil
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import autoctr
from autoctr import dispatcher
from autoctr.api.data_options import DataOptions
from autoctr.api.model import Model
from autoctr.api.reading import read_data
from autoctr.config import lacking_install
from autoctr.dataset.preparing import prepare
from autoctr.dispatcher import Dispatcher
from autoctr.monitoring.drift import DriftMonitor
from autoctr.runtime.plan import ScoringPlan, load_plan
from autoctr.tuning.model_writer import save_models
from autoctr.tuning.observer import Observer
from autoctr.values.table import as_table
from tests.brief_model import brief_model
from tests.server.conftest import stored_live  # noqa: F401
from tests.server.serving import ASKED, NEXT, records
from tests.support import click_log
from tests.visits import model, model_folder, visits  # noqa: F401

# ruff: noqa: F811
SCORE_AND_LIST_MODULES = """
import json, os, sys, autoctr
model, rows = autoctr.load(sys.argv[1]), json.load(sys.stdin)
scores = [model.predict(rows).tolist(), model.rank(rows[0], {"city": ["oslo", None]}).tolist()]
print(json.dumps([scores, list(sys.modules)]))
"""
FORMS = {
    "frame": lambda rows: rows,
    "nullable frame": lambda rows: rows.convert_dtypes().astype({"city": "category"}),
    "records": lambda rows: rows.to_dict("records"),
    "sparse records": lambda rows: [
        {k: v for k, v in row.items() if v == v} for row in rows.to_dict("records")
    ],
    "lists": lambda rows: rows.rename(columns=str.upper).to_dict("list"),
    "arrays": lambda rows: {name: rows[name].to_numpy() for name in rows},
}


def by_encoder(plan, rows):
    return plan.predict_batches(DriftMonitor(plan).encode(as_table(rows)))


def with_warnings(function, *arguments):
    with warnings.catch_warnings(record=True, action="always") as caught:
        return function(*arguments), sorted(str(warning.message) for warning in caught)


def assert_as_encoder(loaded, plan, rows):
    (found, said), (expected, to_say) = (
        with_warnings(loaded.predict, rows),
        with_warnings(by_encoder, plan, rows),
    )
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    assert said == to_say
    return said


def refuse(cause):
    raise lacking_install(cause)


@pytest.fixture
def graph_only(monkeypatch):
    """Loads a model that cannot turn to its plan."""
    monkeypatch.setattr("autoctr.dispatcher.require_parser", refuse)
    monkeypatch.setattr("autoctr.dispatcher.require_full_install", refuse)
    return autoctr.load


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("n_rows", [3, 700])
def test_plain_rows_need_only_the_graph(form, n_rows, graph_only, model_folder, visits):
    assert_as_encoder(graph_only(model_folder), load_plan(model_folder), form(visits(n_rows, seed=1)))


@pytest.mark.parametrize(
    "spoilt",
    [
        {"user_id": lambda rows: "u" + rows["user_id"].astype(str)},
        {"device": "phone", "age": None},
        {"city": lambda rows: rows["city"].where(rows.index % 2 == 0)},
        {"tags": ""},
        {"tags": lambda rows: "x" + rows["tags"].str.replace("|", "|x")},
    ],
)
def test_the_graph_warns_of_drift_as_the_encoder_does(spoilt, graph_only, model_folder, visits):
    assert assert_as_encoder(
        graph_only(model_folder), load_plan(model_folder), visits(150, 1).assign(**spoilt)
    )


def test_a_file_is_scored_and_judged_batch_by_batch(model_folder, visits, tmp_path, monkeypatch):
    rows = visits(900, seed=1)
    rows.loc[300:599, "user_id"] = None
    rows = rows.astype({"user_id": "Int64"}).assign(
        city=rows["city"].where(rows.index < 600, "x" + rows.index.astype(str))
    )
    for start in range(0, 900, 300):
        rows[start : start + 300].to_parquet(tmp_path / f"part-{start}.parquet")
    monkeypatch.setattr("autoctr.runtime.graph_batches.MAX_ROWS", 0)
    loaded = autoctr.load(model_folder)
    found, said = with_warnings(loaded.predict, tmp_path)
    expected, to_say = with_warnings(by_encoder, load_plan(model_folder), rows)
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    assert said == to_say != []
    assert "plan" not in vars(loaded.dispatcher)


def test_the_command_scores_a_file_without_torch(model, model_folder, visits, tmp_path):
    visits(30).to_csv(tmp_path / "rows.csv", index=False)
    arguments = ["predict", model_folder, tmp_path / "rows.csv", "-o", tmp_path / "out.parquet"]
    command = [sys.executable, "-X", "importtime", "-m", "autoctr", *arguments]
    assert " torch\n" not in subprocess.run(command, check=True, capture_output=True, text=True).stderr
    found = pd.read_parquet(tmp_path / "out.parquet")["probability"]
    np.testing.assert_allclose(found, by_encoder(model.plan, visits(30)), rtol=1e-5)


def test_a_graph_of_another_version_is_compiled_anew(model, model_folder, visits, monkeypatch):
    monkeypatch.setattr("autoctr.engine.scorer._VERSION", 0)
    monkeypatch.setattr(Dispatcher, "_by_encoder", None)
    loaded = autoctr.load(model_folder)
    assert "plan" in vars(loaded.dispatcher)
    np.testing.assert_allclose(loaded.predict(visits(5)), by_encoder(model.plan, visits(5)), rtol=1e-5)


def test_any_columns_may_be_the_context(graph_only, model_folder, visits):
    loaded, rows, draw = graph_only(model_folder), visits(7, seed=2), random.Random(0)
    for _ in range(20):
        shared = draw.sample(list(rows), draw.randrange(1, rows.shape[1]))
        context = rows.to_dict("records")[0]
        expected, _ = with_warnings(loaded.predict, rows.assign(**{name: context[name] for name in shared}))
        np.testing.assert_array_equal(loaded.rank(context, rows.drop(columns=shared)), expected)


def test_side_tables_drift_as_for_the_encoder_and_a_rows_own_value_counts(tmp_path):
    log = click_log(2000)
    ads = pd.DataFrame({"ad": log["ad"].unique()})
    ads = ads.assign(brand=[f"b{ad % 4}" for ad in ads["ad"]], size=ads["ad"] % 7 + 0.5)
    ads.to_csv(tmp_path / "ads.csv", index=False)
    log.to_csv(tmp_path / "log.csv", index=False)
    reading = read_data(tmp_path / "log.csv", DataOptions(join=f"{tmp_path / 'ads.csv'}:ad"), Observer())
    prepared = prepare(reading.source, reading.schema, 0, tmp_path / "data")
    save_models(folder := tmp_path / "model", {"winner": brief_model(prepared).plan}, prepared.examples)
    loaded, plan, rows = autoctr.load(folder), load_plan(folder), log[:100].drop(columns="click")
    assert not assert_as_encoder(loaded, plan, rows)
    assert "no match in ads.csv" in assert_as_encoder(loaded, plan, rows.assign(ad=rows.index + 9000))[0]
    assert "plan" not in vars(loaded.dispatcher)
    assert_as_encoder(loaded, plan, own := rows[:5].assign(brand="b0", size=3.5))
    assert np.abs(loaded.predict(own) - loaded.predict(rows[:5])).max() > 1e-4


def test_rows_that_need_the_full_parser_still_go_to_the_graph(model, visits, monkeypatch):
    rows = visits(10, seed=1)
    expected = model.predict(rows)
    monkeypatch.setattr(Dispatcher, "_by_encoder", None)
    printed = rows.assign(tags=rows["tags"].str.split("|").astype(str))
    for odd in (printed, pa.table(rows)):
        np.testing.assert_array_equal(model.predict(odd), expected)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"age": "1,5"}, "no plain number in row 1 of the column 'age'"),
        ({"user_id": 7.3e18}, "lost digits in row 1 of the column 'user_id'"),
        ({"userid": 1}, "unknown column 'userid'; did you mean 'user_id'"),
    ],
)
def test_without_the_full_parser_odd_rows_are_refused(change, cause, graph_only, model_folder, visits):
    with pytest.raises(autoctr.InputError, match=f"{cause}.*full install"):
        graph_only(model_folder).predict(visits(1).to_dict("records")[0] | change)


def test_a_stored_model_scores_and_ranks_without_torch_or_arrow(model, model_folder, visits):
    rows = visits(3, seed=1)
    command = [sys.executable, "-c", SCORE_AND_LIST_MODULES, model_folder]
    printed = subprocess.check_output(command, input=rows.to_json(orient="records"), text=True)
    (scores, ranked), modules = json.loads(printed)
    assert not {"torch", "pandas", "pyarrow", "numba", "onnx", "scipy"} & set(modules)
    np.testing.assert_allclose(scores, by_encoder(model.plan, rows), rtol=1e-5)
    candidates = rows.iloc[[0, 0]].assign(city=["oslo", None])
    np.testing.assert_allclose(ranked, by_encoder(model.plan, candidates), rtol=1e-5)


@pytest.mark.parametrize("spoil", [shutil.rmtree, lambda folder: (folder / "encoder.json").write_text("{}")])
def test_a_loaded_model_outlasts_its_folder(spoil, model, model_folder, visits, tmp_path):
    loaded = autoctr.load(shutil.copytree(model_folder, tmp_path / "model"))
    spoil(tmp_path / "model")
    np.testing.assert_array_equal(by_encoder(loaded.plan, visits(5)), by_encoder(model.plan, visits(5)))


def test_rare_outcomes_keep_their_digits(model, visits):
    plan = ScoringPlan(model.plan.encoder, model.plan.parts, model.plan.calibration.replace(shift=-25.0))
    np.testing.assert_allclose(Model(plan).predict(visits(9)), by_encoder(plan, visits(9)), rtol=1e-5)


def test_a_model_whose_graph_is_wrong_or_fails_is_scored_by_its_members(model, visits, monkeypatch, caplog):
    from autoctr import compiling

    other = ScoringPlan(model.plan.encoder, [part.weighted(2) for part in model.plan.parts])
    graph = compiling.compile_logits(other)
    for compile_logits in (lambda *arguments: graph, None):
        monkeypatch.setattr(compiling, "compile_logits", compile_logits)
        np.testing.assert_array_equal(Model(model.plan).predict(visits(9)), by_encoder(model.plan, visits(9)))
    assert [record.levelname for record in caplog.records if record.exc_info] == ["WARNING"] * 2


def test_a_model_that_is_too_large_for_a_graph_passes_quietly(model, monkeypatch, caplog):
    from autoctr.compiling import compiled

    monkeypatch.setattr("autoctr.runtime.compiler.builder._MAX_BYTES", 1)
    assert (compiled(model.plan), caplog.records) == (None, [])


def test_what_is_observed_counts_at_once_and_soon_reaches_the_graph(stored_live, monkeypatch):
    monkeypatch.setattr(dispatcher, "_CALLS_BEFORE_REFRESH", 1)
    live, rows = autoctr.load(stored_live), records(ASKED)
    assert any("latest outcome" in said for said in assert_as_encoder(live, load_plan(stored_live), rows))
    before, _ = with_warnings(live.predict, rows)
    live.observe(NEXT)
    assert np.abs(with_warnings(live.predict, rows)[0] - before).max() > 1e-3
    monkeypatch.setattr(Dispatcher, "_by_encoder", None)
    assert_as_encoder(live, live.plan, rows)
