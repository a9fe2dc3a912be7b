"""A user's own feature, from the schema to an exported model."""

import subprocess
import sys

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import autoctr
from autoctr.dataset.fitting import Predecessor
from autoctr.dataset.prepared import extended
from autoctr.dataset.preparing import prepare
from autoctr.errors import InputError
from autoctr.features.encoder import Encoder
from autoctr.features.feature import FEATURES, Feature
from autoctr.io.sources.source import find_source, store_frame
from autoctr.schema import Schema
from autoctr.values.table import as_table
from tests.support import assert_same_rows, prepare_data, write_splits

PLUGIN = "tests.plugin_features"
MARGIN = {"name": "margin", "kind": "ratio", "of": ["Price", "cost"], "plugin": PLUGIN}
DEAR = {"name": "dear", "kind": "above_median", "of": ["price"], "plugin": PLUGIN}
SPACE = {
    "parameters": {"model": ["lr", "trees"], "epochs": 3, "learning_rate": 0.05},
    "start": [{"model": "lr"}, {"model": "trees"}],
}


def margin_log(n_rows=2000, seed=0):
    """Only the ratio matters, and the columns vary far more than it does."""
    random = np.random.default_rng(seed)
    cost, margin = random.lognormal(sigma=3, size=n_rows), random.lognormal(sigma=0.05, size=n_rows)
    clicks = random.logistic(size=n_rows) < 60 * np.log(margin)
    site = random.choice(["a", "b", "c"], n_rows)
    return pd.DataFrame({"click": clicks.astype(int), "site": site, "price": cost * margin, "cost": cost})


def with_derived(data, folder, *derived, **settings):
    return prepare_data(data, folder, given=Schema(derived=derived, **settings))


@pytest.mark.slow
def test_a_search_learns_from_it_and_a_fresh_process_predicts_as_its_export_does(tmp_path):
    result = autoctr.search(margin_log(), name="margins", schema={"derived": [MARGIN]}, space=SPACE, budget=2)
    assert [trial.scores.auc > 0.85 for trial in result.trials] == [True, True]
    model, rows = autoctr.load("margins"), margin_log(50, seed=1)
    assert next(iter(model.plan.importances)) == "margin"
    expected = model.predict(rows)
    np.testing.assert_allclose(model.rank(rows[:1][["cost"]], rows[["site", "price"]])[0], expected[0], 1e-5)

    folder = autoctr.export("margins", tmp_path / "out", format="onnx")
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    np.testing.assert_allclose(session.run(None, model.onnx_inputs(rows))[0], expected, atol=1e-4)
    rows.to_parquet(tmp_path / "rows.parquet")
    code = "import sys, autoctr; print(*autoctr.load(sys.argv[1]).predict(sys.argv[2]))"
    printed = subprocess.check_output(
        [sys.executable, "-c", code, folder, tmp_path / "rows.parquet"], text=True
    )
    np.testing.assert_allclose(np.array(printed.split(), float), expected, atol=1e-6)


def test_it_learns_from_training_rows_alone_and_is_stored_crossed_and_extended(tmp_path):
    train, valid, test = margin_log(600), margin_log(200, seed=1), margin_log(200, seed=2)
    test.loc[:1, "cost"] = [0, np.nan]
    splits = write_splits(tmp_path / "set", train=train, valid=valid, test=test)
    prepared = with_derived(splits, tmp_path, MARGIN, DEAR).with_crosses([(0, 4)])
    assert [(counts.name, counts.is_number) for counts in prepared.dataset.counts[3:]] == [
        ("margin", True),
        ("dear", False),
        ("site x dear", False),
    ]
    assert prepared.encoder.fields[4].derived.feature.arrays["median"] == pytest.approx(
        train["price"].median()
    )
    assert prepared.test.fields[3].ids[0] == prepared.test.fields[3].ids[1]
    for rows in (prepared, extended(prepared, 800, tmp_path / "extended")):
        rows.encoder.save(tmp_path)
        [served] = Encoder.load(tmp_path).encode(as_table(test), labelled=True)
        assert_same_rows(served, rows.test)


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_warm_refit_keeps_what_it_has_learned_and_a_cold_one_learns_anew(tmp_path, is_warm):
    old = with_derived(margin_log(500), tmp_path, DEAR).encoder
    dearer = margin_log(500).assign(price=lambda frame: 100 * frame["price"])
    source = find_source(str(store_frame(dearer, tmp_path)), tmp_path)
    new = prepare(source, old.schema, 0, tmp_path / "refit", Predecessor(old, is_warm)).encoder
    before, after = (encoder.fields[-1].derived.feature.arrays["median"] for encoder in (old, new))
    assert after == pytest.approx(before if is_warm else 100 * before)


def test_a_constant_column_that_it_reads_stays_an_input(tmp_path):
    frame = margin_log(300).assign(cost=2.5)
    prepared = with_derived(frame, tmp_path, MARGIN, columns=[{"name": "cost", "role": "number"}])
    [served] = prepared.encoder.encode(as_table(frame), labelled=False)
    assert len(np.unique(served.fields[-1].ids)) > 2


def test_a_live_model_counts_its_values(tmp_path):
    frame = margin_log(2000).assign(time=pd.date_range("2026-01-01", periods=2000, freq="10min"))
    encoder = with_derived(frame.drop(columns="site"), tmp_path, DEAR, feedback_delay="1h").encoder
    assert [encoder.fields[index].field.name for index in encoder.counters] == ["dear"]
    assert [column.name for column in encoder.counted_columns] == ["price"]
    [served] = encoder.encode(as_table(frame[-5:]), labelled=False)
    assert served.fields[-1].past[:, 0].all()


@pytest.fixture
def plugin_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield tmp_path / "my_features.py"
    sys.modules.pop("my_features", None)
    FEATURES.pop("mine", None)


MINE = {"name": "mine", "kind": "mine", "of": ["price"], "plugin": "my_features"}
CODE = """
import autoctr

class Mine(autoctr.Feature, kind="mine"):
    reads = ("number",)

    def apply(self, values):
        return {}
"""


def test_rows_are_prepared_anew_when_its_code_changes(plugin_file, tmp_path):
    folders = []
    for formula in ("values", "-values"):
        plugin_file.write_text(CODE.format(formula))
        folders.append(with_derived(margin_log(300), tmp_path, MINE).folder)
    assert folders[0] != folders[1]


@pytest.mark.parametrize("formula", ["values[1:]", "values.astype(str)"])
def test_it_must_give_one_number_for_each_row(plugin_file, tmp_path, formula):
    plugin_file.write_text(CODE.format(formula))
    with pytest.raises(InputError, match="'mine' must give one float or integer for each of 300 rows"):
        with_derived(margin_log(300), tmp_path, MINE)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kind": "ration"}, "unknown feature 'ration'; did you mean 'ratio'"),
        ({"kind": "hour"}, "cannot be of the kind 'hour'"),
        ({"plugin": "absent_features"}, "cannot import the plug-in 'absent_features'"),
        ({"plugin": None}, f"needs `plugin: {PLUGIN}`"),
        ({"name": "Site"}, "has the name of a column"),
        ({"of": ["price"]}, r"reads 2 column\(s\), and its `of` names 1"),
        ({"of": ["price", "cots"]}, "'cots' not found; did you mean 'cost'"),
        (
            {"of": ["price", "site"]},
            "reads a number, but 'site' has the role category; pass --role site=number",
        ),
        ({"of": ["price", "click"]}, "'click' has the role label"),
    ],
)
def test_a_mistake_in_the_schema_is_named(tmp_path, change, message):
    __import__(PLUGIN)
    with pytest.raises(InputError, match=message):
        with_derived(margin_log(300), tmp_path, MARGIN | change)


def test_a_kind_of_ours_cannot_be_taken():
    with pytest.raises(InputError, match=r"'hour' is already defined in autoctr\.features\.numbers"):
        type("Hour", (Feature,), {}, kind="hour")
