"""A model with features from other tables, wherever a model is used."""

import shutil

import numpy as np
import pandas as pd
import pytest

import autoctr
from autoctr.errors import InputError
from autoctr.runtime.onnx_graph import run_onnx
from autoctr.tasks.ranking_metrics import auc
from autoctr.values.table import as_table
from tests.grocer import SPACE, at, grocer
from tests.support import command

pytestmark = pytest.mark.filterwarnings("ignore::autoctr.DriftWarning", "ignore::autoctr.StaleWarning")
WHOLE = grocer(n_rows=5000)
CUT = at(170)
LATER = WHOLE.log[WHOLE.log["sent_at"] >= CUT]
NEWER = WHOLE.purchases[WHOLE.purchases["bought_at"] >= CUT]
TOMORROW = LATER.assign(sent_at=at(201))


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grocer")
    tables = grocer(n_rows=5000)
    tables.log, tables.purchases = tables.log.drop(LATER.index), tables.purchases.drop(NEWER.index)
    log, options = tables.write(folder / "tables")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTOCTR_HOME", str(folder / "home"))
        return folder, autoctr.search(log, name="shop", space=SPACE, budget=1, **options), tables


@pytest.fixture
def shop(searched, home):
    shutil.copytree(searched[0] / "home", home)
    return autoctr.load("shop")


def test_the_model_scores_its_test_rows_as_the_search_did(searched, shop):
    _, result, tables = searched
    test = tables.log[-result.rows.n_test :]
    assert result.test.auc > 0.75 > 0.65 > result.baseline.test.auc
    assert auc(test["redeemed"].to_numpy(), shop.predict(test)) == pytest.approx(result.test.auc, abs=1e-6)
    assert autoctr.evaluate("shop", test).logloss == pytest.approx(result.test.logloss, abs=1e-6)


def test_a_copy_with_no_table_serves_later_rows_and_refuses_those_that_would_see_their_future(
    searched, shop, tmp_path
):
    folder, _, tables = searched
    old = tables.log[-300:]
    expected = shop.predict(old)
    copy = autoctr.export("shop", tmp_path / "copy")
    moved = (folder / "tables").rename(folder / "moved")
    try:
        np.testing.assert_equal(autoctr.load(copy).predict(TOMORROW), shop.predict(TOMORROW))
        with pytest.raises(
            InputError, match=r"older than the model's latest event from purchases.csv.*--join-many"
        ):
            autoctr.load(copy).predict(old)
        np.testing.assert_equal(autoctr.load(copy, join_many=moved / "purchases.csv").predict(old), expected)
    finally:
        moved.rename(folder / "tables")


def test_a_newer_table_may_be_whole_or_only_the_new_events_and_no_row_sees_its_future(searched, shop):
    rows = pd.concat([searched[2].log[-100:], LATER])
    whole = autoctr.load("shop", join_many=WHOLE.purchases)
    added = autoctr.load("shop", join_many=NEWER)
    for some in (rows, LATER, TOMORROW):
        np.testing.assert_allclose(added.predict(some), whole.predict(some), atol=1e-6)
    assert (whole.predict(LATER) != shop.predict(LATER)).any()
    early = LATER[LATER["sent_at"] <= at(185)]
    shorter = autoctr.load("shop", join_many=NEWER[NEWER["bought_at"] < at(185)])
    np.testing.assert_allclose(shorter.predict(early), whole.predict(early), atol=1e-6)


def test_a_whole_table_replaces_the_events_held_so_that_old_ones_can_be_corrected(shop):
    corrected = WHOLE.purchases.assign(household_id=WHOLE.purchases["household_id"].replace({7: 8, 8: 7}))
    counts = []
    for events, household in ((WHOLE.purchases, 7), (corrected, 8)):
        encoder = autoctr.load("shop", join_many=events).plan.encoder
        rows = as_table(TOMORROW.assign(household_id=household))
        counts.append(encoder.built_values(encoder.read_inputs(rows), {}))
    np.testing.assert_equal(*counts)


def test_observed_events_count_once_and_last(shop, tmp_path):
    expected = autoctr.load("shop", join_many=NEWER).predict(TOMORROW)
    for part in (NEWER[:900], NEWER[600:], NEWER):
        shop.observe(part)
    np.testing.assert_allclose(shop.predict(TOMORROW), expected, atol=1e-6)
    np.testing.assert_allclose(
        autoctr.load(autoctr.export(shop, tmp_path / "copy")).predict(TOMORROW), expected, atol=1e-6
    )
    NEWER.to_csv(tmp_path / "new.csv", index=False)
    assert f"has taken in {len(NEWER):,} rows" in command("observe", "shop", tmp_path / "new.csv")
    assert "has taken in 0 rows" in command("observe", "shop", tmp_path / "new.csv")
    np.testing.assert_allclose(autoctr.load("shop").predict(TOMORROW), expected, atol=1e-6)
    with pytest.raises(InputError, match="takes in only events"):
        shop.observe(LATER)


def test_a_coupon_that_training_never_saw_is_scored_by_its_products(shop):
    renamed = WHOLE.coupon_products.assign(coupon_id=WHOLE.coupon_products["coupon_id"] + 1000)
    rows = TOMORROW.assign(coupon_id=TOMORROW["coupon_id"] + 1000)
    labels = rows["redeemed"].to_numpy()
    assert auc(labels, autoctr.load("shop", join_many=renamed).predict(rows)) > 0.75
    assert auc(labels, shop.predict(rows)) < 0.6


def test_rank_gives_what_predict_does(shop):
    context, coupons = {"sent_at": at(201), "household_id": 7}, pd.DataFrame({"coupon_id": range(50)})
    np.testing.assert_allclose(shop.rank(context, coupons), shop.predict(coupons.assign(**context)))


@pytest.mark.parametrize("warm", [False, True])
def test_a_refit_builds_the_same_features_from_newer_events(shop, warm):
    result = autoctr.refit("shop", LATER if warm else WHOLE.log, join_many=NEWER, warm=warm)
    assert (result.valid.auc + result.test.auc) / 2 > 0.7
    graph = autoctr.load(result.name).plan.encoder.graph
    assert graph.outputs == shop.plan.encoder.graph.outputs
    assert graph.latest_of(graph.event_tables[0]) == NEWER["bought_at"].max().timestamp()


def test_rows_long_after_the_latest_event_get_a_warning(shop):
    with pytest.warns(autoctr.StaleWarning, match="latest event from purchases.csv"):
        shop.predict(LATER.assign(sent_at=at(600)))
    late = LATER.assign(sent_at=LATER["sent_at"] + pd.Timedelta("400D"))
    assert "latest event from purchases.csv" in " ".join(autoctr.refit("shop", late).rows.warnings)


def test_a_refit_reads_what_has_been_added_to_the_file_of_events(searched, shop):
    file = searched[0] / "tables" / "purchases.csv"
    before = file.read_bytes()
    try:
        WHOLE.purchases.to_csv(file, index=False)
        graph = autoctr.load(autoctr.refit("shop", WHOLE.log).name).plan.encoder.graph
    finally:
        file.write_bytes(before)
    assert graph.latest_of(graph.event_tables[0]) == NEWER["bought_at"].max().timestamp()


def test_a_refit_on_held_out_rows_keeps_the_observed_events(shop, tmp_path):
    NEWER.to_csv(tmp_path / "new.csv", index=False)
    command("observe", "shop", tmp_path / "new.csv")
    graph = autoctr.load(autoctr.refit("shop").name).plan.encoder.graph
    assert graph.latest_of(graph.event_tables[0]) == NEWER["bought_at"].max().timestamp()


def test_a_search_goes_on_with_its_features_once_its_rows_are_gone(searched, shop, home):
    shutil.rmtree(home / "cache")
    resumed = autoctr.resume("shop", budget=2)
    assert resumed.rows.features == searched[1].rows.features
    assert resumed.test.auc > 0.75


def test_the_onnx_graph_takes_built_features(shop, tmp_path):
    folder = autoctr.export("shop", tmp_path / "graph", format="onnx")
    expected = shop.plan.predict_table(as_table(TOMORROW))
    np.testing.assert_allclose(run_onnx(folder, shop.onnx_inputs(TOMORROW)), expected, atol=1e-5)
    np.testing.assert_allclose(shop.predict(TOMORROW), expected, atol=1e-5)
    assert (folder / "scorer-winner.onnx").exists()


def test_on_noise_the_verdict_is_that_nothing_was_learned(tmp_path):
    log, options = grocer(is_noise=True).write(tmp_path / "tables")
    result = autoctr.search(log, space=SPACE, budget=1, **options)
    assert not result.rows.features
    assert result.comparison.verdict == "nothing learned"
