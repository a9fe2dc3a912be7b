"""Retrieval, from the search to recommendations in the order of a click model."""

import re

import numpy as np
import pandas as pd
import pytest

import autoctr
from tests.retrieval import ITEMS, OPTIONS, event_log
from tests.services import fill_in_mlflow
from tests.support import command, mlflow_runs

SPACE = {
    "parameters": {
        "model": ["two_towers", "sasrec", "tdm"],
        "embedding_size": 16,
        "learning_rate": 0.03,
        "batch_size": 256,
        "retrieval.negatives": 64,
        "retrieval.beam": 32,
        "retrieval.reclusterings": 0,
        "epochs": 2,
    },
    "start": [{"model": "two_towers"}, {"model": "tdm"}, {"model": "sasrec"}],
}
LOG = event_log()
NEW = event_log(40, seed=1)


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    home = tmp_path_factory.mktemp("retrieval")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTOCTR_HOME", str(home))
        autoctr.search(LOG, **OPTIONS, order="step", join=ITEMS, name="shop", budget=2, space=SPACE)
        return home, autoctr.resume("shop", budget=3)


@pytest.fixture
def shop(searched, monkeypatch):
    monkeypatch.setenv("AUTOCTR_HOME", str(searched[0]))
    return searched[1]


def test_the_test_score_is_what_recommend_gives_for_each_users_last_event(shop):
    last = LOG.groupby("user").tail(1)
    top = autoctr.load("shop").recommend(LOG.drop(last.index).sample(frac=1, random_state=0))
    ranks = top.merge(last, on=["user", "item"])["rank"]
    assert len(ranks) / len(last) == pytest.approx(shop.test.recall, abs=0.005)
    assert (1 / np.log2(1 + ranks)).sum() / len(last) == pytest.approx(shop.test.ndcg, abs=0.005)
    assert shop.test.recall > 0.8 > 0.07 > shop.choices["popularity"].test.recall
    assert shop.test.coverage == pytest.approx(top["item"].nunique() / len(ITEMS), abs=0.02)


def test_seen_items_are_left_out_and_strangers_get_the_popular_ones(shop):
    events = pd.concat([NEW, pd.DataFrame({"user": ["stranger"], "item": ["unknown"], "step": [0]})])
    model = autoctr.load("shop", "single")
    top = model.recommend(events, k=12)
    assert list(top) == ["user", "rank", "item", "score"]
    assert top.groupby("user").size().eq(12).all()
    assert top.merge(NEW, on=["user", "item"]).empty
    assert not model.recommend(events, 12, keep_seen=True).merge(NEW, on=["user", "item"]).empty
    stranger = top[top["user"] == "stranger"]
    counts = LOG.drop(LOG.groupby("user").tail(1).index)["item"].value_counts()
    assert counts[stranger["item"]].tolist() == counts[:12].tolist()
    assert stranger["score"].isna().all()
    assert model.recommend(NEW[:0]).empty


def test_the_command_and_an_export_give_the_same_lists(shop, tmp_path):
    NEW.to_csv(tmp_path / "events.csv", index=False, sep=";")
    expected = autoctr.load("shop").recommend(NEW, k=3)
    command(
        "recommend",
        autoctr.export("shop", tmp_path / "folder"),
        tmp_path / "events.csv",
        "-k",
        3,
        "-o",
        tmp_path / "top.csv",
    )
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "top.csv"), expected)


@pytest.mark.slow
def test_mlflow_shows_recall_and_gives_the_same_lists(shop, searched, tmp_path):
    import mlflow

    fill_in_mlflow("shop")
    _, [parent], trials = mlflow_runs(searched[0], "shop")
    assert (parent.data.metrics["test_recall"], len(trials)) == (shop.test.recall, 3)
    expected = autoctr.load("shop").recommend(NEW, k=3)
    served = mlflow.pyfunc.load_model(str(autoctr.export("shop", tmp_path / "mlflow", format="mlflow")))
    assert served.predict(NEW).query("rank <= 3")["item"].tolist() == expected["item"].tolist()


def test_an_outside_index_of_the_vectors_finds_the_same_items(shop, tmp_path):
    folder = autoctr.export("shop", tmp_path / "single", choice="single")
    model = autoctr.load(folder)
    items = pd.read_parquet(folder / "item_vectors.parquet")
    assert sorted(items["item"]) == sorted(ITEMS["item"])
    if shop.choices["single"].members[0].model != "tdm":
        products = np.stack(model.user_vectors(NEW)["vector"]) @ np.stack(items["vector"]).T
        best = model.recommend(NEW, 1, keep_seen=True)
        assert items["item"][products.argmax(axis=1)].tolist() == best["item"].tolist()
        np.testing.assert_allclose(products.max(axis=1), best["score"], rtol=1e-4)


def test_a_click_model_orders_the_candidates(shop, tmp_path, quick_space):
    clicks = LOG.assign(click=lambda log: log["item"].str[1:].astype(int) % 3 == 0, device="phone")
    clicks.loc[::2, "device"] = "desk"
    options = {"drop": "user", "join": ITEMS, "roles": {"item": "category"}}
    autoctr.search(clicks.drop(columns="step"), name="ranker", budget=1, space=quick_space, **options)
    NEW.assign(device="desk").to_csv(tmp_path / "events.csv", index=False)
    command("recommend", "shop", tmp_path / "events.csv", "--rank-with", "ranker", "-o", tmp_path / "top.csv")
    top = pd.read_csv(tmp_path / "top.csv")
    assert (top["item"].str[1:].astype(int) % 3 == 0).all()
    np.testing.assert_allclose(
        top["score"], autoctr.load("ranker").predict(top.assign(device="desk")), rtol=1e-5
    )
    NEW.to_csv(tmp_path / "events.csv", index=False)
    with pytest.raises(autoctr.InputError, match="reads 'device'"):
        command("recommend", "shop", tmp_path / "events.csv", "--rank-with", "ranker")


def test_the_terminal_and_the_report_show_recall(shop):
    for page in (
        command("show", "shop"),
        command("show", "shop", "--all"),
        autoctr.report("shop").read_text(),
    ):
        assert all(word in page for word in ("recall@10", "tdm", "sasrec", "co-occurrence"))
        assert not re.search(r"\bNone\b|\bnan\b|log loss|\bLR\b", page)


def test_what_only_suits_a_click_model_says_so(shop, tmp_path):
    for use in (
        shop.predict,
        lambda rows: autoctr.evaluate("shop", rows),
        lambda rows: autoctr.refit("shop", rows),
    ):
        with pytest.raises(autoctr.InputError, match="use `recommend`"):
            use(NEW)
    with pytest.raises(autoctr.InputError, match="no ONNX"):
        autoctr.export("shop", tmp_path / "onnx", format="onnx")
    with pytest.raises(autoctr.InputError, match="does not suit the task"):
        autoctr.search(LOG, **OPTIONS, space="autofis")
