"""Features of a row's request, and of the log's own showings."""

import shutil

import numpy as np
import pandas as pd
import pytest

import autoctr
from autoctr.errors import InputError
from autoctr.values import table
from tests.grocer import SPACE
from tests.mappers import Nodes
from tests.offers import WHOLE_REQUESTS, offers
from tests.support import command

pytestmark = pytest.mark.filterwarnings("ignore::autoctr.DriftWarning", "ignore::autoctr.StaleWarning")


LOG = offers()


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    home = tmp_path_factory.mktemp("offers")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTOCTR_HOME", str(home))
        return home, autoctr.search(LOG, name="offers", space=SPACE, budget=1, **WHOLE_REQUESTS)


@pytest.fixture
def model(searched, home):
    shutil.copytree(searched[0], home)
    return autoctr.load("offers")


@pytest.fixture
def test_rows(searched):
    return LOG[-searched[1].rows.n_test :]


def test_a_price_is_ranked_in_its_request_and_showings_count_before_their_outcomes(searched):
    names = " | ".join(feature.name for feature in searched[1].rows.features[:8])
    assert "rank in the request of price" in names or "price, less its mean in the request" in names
    assert "showings to this user of this item" in names


def test_a_replay_gives_the_searchs_test_score(searched, model, test_rows):
    evaluation = autoctr.evaluate("offers", test_rows, replay=True)
    assert evaluation.replayed.logloss == pytest.approx(searched[1].test.logloss, abs=1e-6)


def test_no_request_is_cut_between_a_clusters_tasks(model, test_rows, monkeypatch):
    expected = pd.Series(model.predict(test_rows), test_rows.index)
    scattered, nodes = test_rows.sample(frac=1, random_state=0), Nodes()
    monkeypatch.setattr("autoctr.runtime.graph_batches.BATCH_ROWS", 50)
    [(_, found)] = model.dispatcher.batches(table.as_table(scattered).with_mapper(nodes))
    np.testing.assert_allclose(found, expected[scattered.index], atol=1e-6)
    assert nodes.names.count("_score") > 10


def test_a_request_is_scored_whole_however_its_rows_lie_among_batches(
    model, test_rows, monkeypatch, tmp_path
):
    expected = pd.Series(model.predict(test_rows), test_rows.index)
    scattered = test_rows.sample(frac=1, random_state=0)
    monkeypatch.setattr(table, "BATCH_ROWS", 100)
    np.testing.assert_allclose(model.predict(scattered), expected[scattered.index], atol=1e-6)
    (tmp_path / "parts").mkdir()
    for number, start in enumerate(range(0, len(scattered), 250)):
        scattered[start : start + 250].to_parquet(tmp_path / "parts" / f"{number}.parquet", index=False)
    np.testing.assert_allclose(model.predict(tmp_path / "parts"), expected[scattered.index], atol=1e-6)


def test_rank_takes_its_candidates_as_one_request_and_predict_needs_the_column(model, test_rows):
    request = test_rows[test_rows["request_id"] == test_rows["request_id"].iloc[0]]
    ranked = model.rank(request[["shown_at", "user_id"]][:1], request[["item_id", "price"]])
    np.testing.assert_allclose(ranked, model.predict(request))
    with pytest.raises(InputError, match="has no column 'request_id'"):
        model.predict(request.drop(columns="request_id"))


def test_showings_are_observed_with_no_label_and_not_again_with_their_outcomes(model, test_rows, tmp_path):
    fed, later = test_rows[:400], test_rows[400:420]
    before, twin = model.predict(later), autoctr.load("offers")
    model.observe(fed.drop(columns="click"))
    assert model.latest_outcome == twin.latest_outcome
    assert (model.predict(later) != before).any()
    for one in (model, twin):
        one.observe(fed)
    np.testing.assert_allclose(model.predict(later), twin.predict(later))
    for rows in (fed.drop(columns="click"), fed):
        rows.to_csv(tmp_path / "fed.csv", index=False)
        assert "has taken in 400 rows" in command("observe", "offers", tmp_path / "fed.csv")
    np.testing.assert_allclose(autoctr.load("offers").predict(later), twin.predict(later), atol=1e-6)


@pytest.mark.parametrize("warm", [False, True])
def test_a_refit_keeps_them(searched, model, warm):
    later = offers(1200, seed=1)
    later = later.assign(
        shown_at=later["shown_at"] + pd.Timedelta("2D"), request_id=later["request_id"] + 10_000
    )
    assert autoctr.refit("offers", later, warm=warm).test.auc > searched[1].test.auc - 0.05


def test_requests_are_not_read_unless_asked_for_and_inspect_suggests_it():
    facts = autoctr.inspect(LOG, request="request_id").facts
    assert not facts.features
    assert "pass --whole-requests" in " ".join(facts.notes)
    with pytest.raises(InputError, match="name it with --request"):
        autoctr.inspect(LOG[["item_id", "price", "click"]], whole_requests=True)
