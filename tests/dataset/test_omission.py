"""`refit --drop`: what goes with a column, and that the rest stays as it was."""

import numpy as np
import pandas as pd
import pytest

import autoctr
from autoctr.dataset.omission import Omission
from autoctr.runtime.plan import Part, ScoringPlan
from autoctr.schema import Schema
from autoctr.training.run import RunOptions
from autoctr.tuning.finishing.retrain import on_new_data
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.space.settings import TrialSettings
from autoctr.values.table import as_table
from tests.support import click_log, command, shop_log
from tests.trained import NET, TREES, stored_model

pytestmark = pytest.mark.filterwarnings("ignore::autoctr.DriftWarning")


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return stored_model(click_log(), tmp_path_factory.mktemp("plain") / "plain")


def names_of(encoder, places):
    return [encoder.fields[place].field.name for place in places]


def test_the_other_fields_and_crosses_keep_their_rows_and_a_net_its_other_pairs(prepared, tmp_path):
    places = {fitted.field.name: place for place, fitted in enumerate(prepared.encoder.fields)}
    tuples = [(places["user"], places["ad"]), (places["site"], places["price"])]
    whole = prepared.with_crosses(tuples)
    omission = Omission.of(["ad"], whole.encoder, None)
    lean, kept = omission.prepared(whole, tmp_path / "data"), omission.kept_fields(whole.encoder)
    assert names_of(whole.encoder, set(range(len(whole.encoder.fields))) - set(kept)) == ["ad", "user x ad"]
    for place, field in zip(kept, lean.rows.fields, strict=True):
        np.testing.assert_array_equal(field.ids, whole.rows.fields[place].ids)
        np.testing.assert_array_equal(field.signals, whole.rows.fields[place].signals)
    rows = click_log(50, seed=1)
    [before] = whole.encoder.encode(as_table(rows), labelled=False)
    [after] = lean.encoder.encode(as_table(rows.drop(columns="ad")), labelled=False)
    assert [field.ids.tolist() for field in after.fields] == [before.fields[n].ids.tolist() for n in kept]

    data, parameters = whole.dataset, NET | {"n_crosses": 2, "n_pairs": 2, "epochs": 1}
    learner = (
        TrialSettings.from_parameters(parameters).learner(data, Findings()).with_tuples(lambda _: tuples)
    )
    run = learner.run_on(data.train, data.valid, RunOptions())
    run.finish()
    old = ScoringPlan(whole.encoder, [Part(1, run.predictor, parameters)])
    new = on_new_data(old, lean, False, RunOptions(), lambda _: None, kept)
    assert [names_of(new.encoder, pair) for pair in new.predictors[0].network.spec.pairs] == [
        ["site", "price"]
    ]
    assert [names_of(new.encoder, cross) for cross in new.encoder.crosses] == [["site", "price"]]


def test_new_rows_are_compared_if_they_have_the_columns_and_learned_from_if_not(plain, tmp_path):
    rows = click_log(seed=1)
    refit = autoctr.refit(plain, rows, drop="user,price")
    assert (refit.dropped, refit.comparison.verdict) == (("user", "price"), "worse")
    lacking = rows.drop(columns=["user", "price"])
    lacking.to_csv(tmp_path / "new.csv", index=False)
    said = command(
        "refit", plain, tmp_path / "new.csv", "--drop", "user", "--drop", "price", "--name", "lean"
    )
    assert "needs columns that are not in the held-out rows" in said
    assert autoctr.evaluate("lean", click_log(seed=2).drop(columns=["user", "price"])).auc > 0.6


def test_a_refit_is_compared_on_its_own_test_rows_unless_it_is_warm(plain):
    parent = autoctr.refit(plain, click_log(seed=1))
    refit = autoctr.refit(parent.name, drop="site")
    assert refit.comparison.old_scores["logloss"] == pytest.approx(parent.test.logloss)
    with pytest.raises(autoctr.InputError, match="is a warm refit"):
        autoctr.refit(autoctr.refit(plain, click_log(seed=1), warm=True).name, drop="site")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"drop": "prize"}, "did you mean 'price'"),
        ({"drop": "click"}, "none of the model's inputs"),
        ({"drop": ","}, "names no column"),
        ({"drop": "user,ad,site,price,tags"}, "no column to learn from"),
        ({"drop": "ad", "warm": True}, "leave out --warm"),
        ({"drop": "ad"}, "name the data to train on"),
    ],
)
def test_what_cannot_be_done_is_refused(options, message, plain):
    with pytest.raises(autoctr.InputError, match=message):
        autoctr.refit(plain, **options)


@pytest.mark.parametrize(("drop", "too"), [("item", ("history",)), ("history", ())])
def test_a_history_goes_with_the_column_whose_values_it_holds(drop, too, tmp_path):
    given = Schema(columns=[{"name": "history", "role": "history", "of": "item"}])
    refit = autoctr.refit(
        stored_model(shop_log(1000), tmp_path / "old", NET, given=given), shop_log(1000, 1), drop=drop
    )
    assert refit.dropped_too == too
    assert len(autoctr.load(refit.name).predict(shop_log(5).drop(columns=[drop, *too]))) == 5


def test_a_derived_feature_goes_with_its_column(tmp_path):
    dear = {"name": "dear", "kind": "above_median", "of": ["price"], "plugin": "tests.plugin_features"}
    old = stored_model(click_log(1000), tmp_path / "old", given=Schema(derived=[dear]))
    rows, probabilities = click_log(5), autoctr.load(old).predict(click_log(5))
    logits = autoctr.load(old).explain(rows).sum(axis=1)
    np.testing.assert_allclose(logits, np.log(probabilities / (1 - probabilities)), atol=1e-5)
    refit = autoctr.refit(old, click_log(1000, 1), drop="price")
    assert refit.dropped_too == ("dear",)
    assert len(autoctr.load(refit.name).predict(rows.drop(columns="price"))) == 5


@pytest.mark.parametrize("past", [False, True])
def test_a_dropped_time_still_splits_the_rows(past, tmp_path):
    def timed(seed):
        return click_log(seed=seed).assign(time=pd.date_range(f"202{seed}-01-01", periods=4000, freq="7min"))

    old = stored_model(timed(0), tmp_path / "old", TREES | {"past": past})
    refit = autoctr.refit(old, timed(1), drop="time")
    assert refit.rows.split_kind == autoctr.refit(refit.name, timed(2)).rows.split_kind == "time"
    assert len(autoctr.load(refit.name).predict(click_log(5))) == 5


@pytest.mark.slow
def test_the_columns_that_are_joined_on_a_key_go_with_it():
    sites = pd.DataFrame({"site": [f"s{n}" for n in range(30)], "lift": np.arange(30) % 3 - 1.5})
    space = {"parameters": TREES, "start": [TREES]}
    autoctr.search(click_log(2000), join=sites, space=space, budget=1, name="shop")
    refit = autoctr.refit("shop", drop="site")
    assert refit.dropped_too == ("lift",)
    assert len(autoctr.load(refit.name).predict(click_log(5).drop(columns="site"))) == 5
    assert len(autoctr.load(autoctr.refit("shop", drop="lift").name).predict(click_log(5))) == 5
