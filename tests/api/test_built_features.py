"""What a search that has built features says of them, how it explains them, and how it does without some."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import autoctr
from autoctr.reporting.tables import feature_table
from tests.purchases import offers_and_purchases, search_offers
from tests.support import command

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::autoctr.DriftWarning", "ignore::autoctr.StaleWarning"),
]
OFFERS, PURCHASES = offers_and_purchases()
MATCH = "by this user of this brand"


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("offers")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTOCTR_HOME", str(folder / "home"))
        search_offers(folder, "offers", whole_requests=True, feedback_delay="1h")
    return folder


@pytest.fixture
def result(searched, home):
    shutil.copytree(searched / "home", home)
    return autoctr.show("offers")


def test_every_kept_feature_is_named_with_its_saving(result, searched):
    assert MATCH in result.features[0].name
    options = ["--join-many", searched / "purchases.parquet", "--request", "request_id", "--whole-requests"]
    inspected = command("inspect", searched / "offers.parquet", *options, "--feedback-delay", "1h")
    assert "by 'user_id', 'brand_id', alone and in pairs" in inspected
    page = autoctr.report("offers").read_text()
    shown = [" ".join(text.split()) for text in (inspected, command("show", "offers", "--all"))]
    for name, saved in feature_table(result.features).rows:
        assert all(f"{name} {saved}" in text for text in shown if len(name) < 100)
        assert all(name in html for html in (page, result._repr_html_()))
    assert result.features[0].name in repr(result)
    assert result.features[0].name in command("show", "offers")
    stored = json.loads(command("show", "offers", "--json"))["rows"]["features"]
    assert result.frame("features").to_numpy().tolist() == [list(found.values()) for found in stored]


def test_a_column_is_as_important_as_what_is_built_from_it(result):
    importances = result.diagnostics.importances
    assert importances.keys() <= set(OFFERS)
    assert importances["user_id"] > 0.05 > 5 * importances["noise"]
    [single] = result.choices["single"].members
    n_read = min(result.trials[single.trial].params["n_features"], len(result.features))
    assert f"{n_read} built features" in result.diagnostics.diagram.inputs


def test_built_features_are_explained_as_of_each_row_s_time_and_in_whole_requests(result, tmp_path):
    model = autoctr.load("offers")
    rows = pd.concat([OFFERS[3000:3030], OFFERS[-30:]]).sample(frac=1, random_state=0)
    parts, probabilities = model.explain(rows), model.predict(rows)
    np.testing.assert_allclose(parts.sum(axis=1), np.log(probabilities / (1 - probabilities)), atol=1e-5)
    assert {feature.name for feature in result.features} < set(parts)
    pairs = rows.reset_index().merge(PURCHASES, on=["user_id", "brand_id"], suffixes=("", "_bought"))
    is_recent = (pairs["time"] - pairs["time_bought"]).between(pd.Timedelta("1s"), pd.Timedelta("10D"))
    has_bought = pd.Series(rows.index.isin(pairs["index"][is_recent]), rows.index)
    assert parts.filter(like=MATCH).sum(axis=1).corr(has_bought) > 0.8
    assert model.explain(rows[:0]).shape == (0, parts.shape[1])

    rows.to_csv(tmp_path / "rows.csv", index=False)
    command("predict", "offers", tmp_path / "rows.csv", "--explain", "-o", tmp_path / "out.csv")
    written = pd.read_csv(tmp_path / "out.csv").filter(like="logit.")
    assert list(written) == [f"logit.{name}" for name in parts]
    np.testing.assert_allclose(written, parts, atol=1e-5)


def test_noise_can_go_and_the_lean_model_goes_on_to_learn_from_all_rows(result):
    assert "'noise' can go" in command("refit", "offers", "--drop", "Noise", "--name", "lean")
    lean = autoctr.show("lean")
    assert lean.refit.comparison.old_scores["logloss"] == pytest.approx(result.test.logloss)
    rows = OFFERS.drop(columns="noise")
    with pytest.raises(autoctr.InputError, match="has learned from"):
        autoctr.evaluate("lean", rows[: result.rows.n_train + result.rows.n_valid][-300:])
    test = rows[-result.rows.n_test :]
    assert autoctr.evaluate("lean", test, replay=True).logloss == pytest.approx(lean.test.logloss, abs=1e-3)
    assert autoctr.load(autoctr.refit("lean").name).predict(test).shape == (len(test),)


@pytest.mark.parametrize(("drop", "gone"), [("brand_id", "this brand"), ("purchases", "purchases")])
def test_all_that_reads_a_dropped_input_goes_and_the_loss_is_told(drop, gone, result):
    refit = autoctr.refit("offers", drop=drop)
    assert refit.comparison.verdict == "worse"
    assert set(refit.dropped_too) == {found.name for found in result.features if gone in found.name}
    model, rows = autoctr.load(refit.name), OFFERS[-300:].drop(columns=drop, errors="ignore")
    assert not [name for name in model.explain(rows[:3]) if gone in name or drop in name]
    model.observe(rows)
    assert model.latest_outcome == rows["time"].max()


def test_a_feature_goes_by_its_name_and_requests_need_not_be_whole_once_dropped(result):
    name = next(found.name for found in result.features if "," in found.name and "request" not in found.name)
    refit = autoctr.refit("offers", OFFERS, drop=[name, "request_id"])
    assert refit.dropped == (name, "request_id")
    model, rows = autoctr.load(refit.name), OFFERS[-6:].drop(columns="request_id")
    assert name not in model.explain(rows)
    assert model.predict(rows[:1]) == pytest.approx(model.predict(rows)[:1], abs=1e-6)


def test_what_the_old_model_has_observed_is_kept_and_not_counted_again(result, tmp_path):
    OFFERS[-600:].to_csv(tmp_path / "since.csv", index=False)
    command("observe", "offers", tmp_path / "since.csv")
    model = autoctr.load(autoctr.refit("offers", drop="user_id").name)
    assert model.latest_outcome == OFFERS["time"].max()
    rows = OFFERS[-30:].assign(time=OFFERS["time"].max() + pd.Timedelta("2h"))
    before = model.predict(rows)
    model.observe(OFFERS[-600:])
    np.testing.assert_allclose(model.predict(rows), before, atol=1e-6)


def test_the_time_of_events_cannot_go(result):
    with pytest.raises(autoctr.InputError, match="'time' cannot be dropped"):
        autoctr.refit("offers", drop="time")
