"""`compare` and `evaluate` know which rows a model has learned from, and what it has observed."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import autoctr
from autoctr.schema import Schema
from autoctr.tasks.ranking_metrics import auc
from benchmarks.generated_logs import news_log
from tests.support import click_log, command
from tests.trained import NET, stored_model

pytestmark = pytest.mark.filterwarnings("ignore::autoctr.DriftWarning")
NEWS = news_log(n_requests=3000, n_days=12, seed=0).frame
DAYS = (NEWS["time"] - pd.Timestamp("2026-03-02")).dt.days
LIVE = {"given": Schema(feedback_delay="10m"), "request": "request_id"}


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    return stored_model(click_log(1000), tmp_path_factory.mktemp("old") / "model")


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    return stored_model(click_log(seed=1), tmp_path_factory.mktemp("new") / "model", metric="auc")


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    return stored_model(NEWS[DAYS < 6], tmp_path_factory.mktemp("live") / "model", **LIVE)


@pytest.mark.parametrize(("n_learned", "seed", "side"), [(4000, 1, "new"), (300, 1, "new"), (1000, 0, "old")])
def test_compare_refuses_rows_that_either_side_has_learned_from(n_learned, seed, side, old, new, tmp_path):
    learned = click_log(1000 if side == "old" else 4000, seed)[:n_learned]
    rows = pd.concat([learned, click_log(2000, seed=2)]).sample(frac=1, random_state=0)
    rows[rows.columns[::-1]].assign(extra=1).to_csv(tmp_path / "rows.csv.gz")
    with pytest.raises(autoctr.InputError, match=rf"{side}\d/model has learned from about \d+% of these"):
        autoctr.compare(old, autoctr.export(new, tmp_path / "new0" / "model"), tmp_path / "rows.csv.gz")


def test_compare_decides_by_the_metric_that_chose_the_new_model(old, new):
    rows = click_log(seed=2)
    found = autoctr.compare(old, new, rows)
    assert (found.metric, found.verdict) == ("auc", "better")
    assert autoctr.compare(old, new, rows, metric="logloss").metric == "logloss"


def test_evaluate_scores_only_the_rows_that_are_new(new):
    log = click_log(seed=1)
    evaluation = autoctr.evaluate(new, log)
    assert evaluation.rows == pytest.approx(400, abs=10)
    assert evaluation.rows + evaluation.rows_left_out == 4000
    assert evaluation.auc < auc(log["click"].to_numpy(), autoctr.load(new).predict(log)) - 0.01
    with pytest.raises(autoctr.InputError, match="Use rows that it has not seen"):
        autoctr.evaluate(new, log[:100])


def test_a_log_of_few_values_is_told_from_fresh_rows_that_all_repeat_it(tmp_path):
    log, fresh = (click_log(seed=seed)[["click", "user", "ad"]] for seed in (0, 1))
    model = stored_model(log, tmp_path / "model")
    assert autoctr.evaluate(model, fresh).rows == 4000
    with pytest.raises(autoctr.InputError, match="has learned from about"):
        autoctr.evaluate(model, log)


@pytest.mark.parametrize("number", [1, 2])
def test_a_model_with_no_record_knows_its_rows_by_its_tallies_or_from_the_cache(number, tmp_path):
    with zipfile.ZipFile(Path(__file__).parents[1] / "compatibility" / f"format-{number}.zip") as archive:
        archive.extractall(tmp_path)
    log = pd.read_csv(tmp_path / "log.csv")
    fresh = log.assign(click=log["click"].sample(frac=1, random_state=0).to_numpy())
    assert autoctr.evaluate(tmp_path / "exported", fresh).rows == len(log)
    with pytest.raises(autoctr.InputError, match="exported has learned from about"):
        autoctr.compare("refitted", tmp_path / "exported", log)
    with pytest.raises(autoctr.InputError, match="has learned from about"):
        autoctr.evaluate(autoctr.export("finished", tmp_path / "again"), log[:25])


def test_the_same_weights_tie_however_much_more_they_have_observed(live, tmp_path):
    NEWS[DAYS.between(6, 9)].to_csv(tmp_path / "since.csv", index=False)
    fed = shutil.copytree(live, tmp_path / "fed")
    command("observe", fed, tmp_path / "since.csv")
    for other in (fed, autoctr.export(fed, tmp_path / "exported"), autoctr.load(fed)):
        assert autoctr.compare(live, other, NEWS[DAYS == 10]).gains["logloss"].gain == 0
        assert autoctr.compare(other, live, NEWS[DAYS == 7]).gains["logloss"].gain == 0
    with pytest.raises(autoctr.InputError, match=r"knows outcomes .* Use rows from after 2026-03-11 23"):
        autoctr.evaluate(fed, NEWS[DAYS == 7])


def test_live_models_that_share_no_past_must_have_been_fed_alike(live, tmp_path):
    later = stored_model(NEWS[DAYS.between(5, 8)], tmp_path / "later", **LIVE)
    earlier = shutil.copytree(live, tmp_path / "earlier")
    with pytest.raises(autoctr.InputError, match=f"autoctr observe {earlier} FILE"):
        autoctr.compare(earlier, later, NEWS[DAYS == 10])
    NEWS[(DAYS > 4) & (NEWS["time"] <= autoctr.load(later).latest_outcome)].to_csv(tmp_path / "between.csv")
    command("observe", earlier, tmp_path / "between.csv")
    assert autoctr.compare(earlier, later, NEWS[DAYS == 10]).rows == (DAYS == 10).sum()


def test_a_stale_model_is_evaluated_as_it_predicts_and_its_age_is_told(live, tmp_path):
    model, rows = autoctr.load(live), NEWS[DAYS == 11]
    assert model.latest_outcome.day == 6
    with pytest.warns(autoctr.StaleWarning, match="7 days before these rows"):
        predicted = model.predict(rows)
    rows.to_csv(tmp_path / "rows.csv", index=False)
    found = json.loads(command("evaluate", live, tmp_path / "rows.csv", "--json"))
    assert found["auc"] == pytest.approx(auc(rows["click"].to_numpy(), predicted))
    assert found["auc"] < found["replayed"]["auc"] == autoctr.evaluate(model, rows, replay=True).auc
    assert "7 days before the newest row" in " ".join(
        command("evaluate", live, tmp_path / "rows.csv").split()
    )


@pytest.mark.parametrize("n_days_fed", [0, 5])
def test_an_explanation_s_base_is_typical_of_the_rows_as_they_are_now_scored(n_days_fed, live):
    model = autoctr.load(live)
    start = NEWS.index[DAYS == 11][0]
    model.observe(NEWS[10 - 1.2 * n_days_fed < DAYS].loc[: start - 1])
    parts = model.explain(NEWS.loc[start : start + 150])
    logits = parts.sum(axis=1)
    assert abs(logits.mean() - parts["(base)"].mean()) < 0.5 * logits.std()
    assert np.mean(parts["article_id"] > 0.01) < 0.7


def test_sampled_rows_are_asked_about_and_then_scored_as_all_traffic(tmp_path):
    def sampled(rows):
        return rows[(rows["click"] == 1) | (rows.index % 5 == 0)]

    model = stored_model(sampled(click_log(6000)), tmp_path / "model", NET, negative_rate=0.2)
    rows = click_log(8000, seed=1)
    whole = autoctr.evaluate(model, rows)
    for judge in (autoctr.evaluate, lambda *arguments: autoctr.compare(model, *arguments)):
        with pytest.raises(autoctr.InputError, match=r"pass --negative-rate 0\.2; if they are all traffic"):
            judge(model, sampled(rows))
    thinned = autoctr.evaluate(model, sampled(rows), negative_rate=0.2)
    assert thinned.logloss == pytest.approx(whole.logloss, abs=0.02)
    assert thinned.predicted_over_observed == pytest.approx(whole.predicted_over_observed, abs=0.04)
    compared = autoctr.compare(model, model, sampled(rows), negative_rate=0.2)
    assert compared.new_scores["logloss"] == pytest.approx(thinned.logloss)


@pytest.mark.parametrize(
    "rewritten", [lambda times: times - pd.Timedelta("1h"), lambda times: times.dt.floor("D")]
)
def test_learned_rows_are_known_however_their_times_are_written(rewritten, tmp_path):
    log = click_log().assign(time=pd.date_range("2026-01-01", periods=4000, freq="7min"))
    model = stored_model(log, tmp_path / "model")
    with pytest.raises(autoctr.InputError, match="has learned from"):
        autoctr.compare(model, model, log[:3000].assign(time=rewritten(log["time"])))
