"""Whole searches on logs with requests and positions, judged by later rows."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import autoctr
from autoctr.api.home import search_names
from tests.support import command


def requests_log(strength, week, n_requests=2500):
    """Each request shows two ads and gets one click, more often in the first slot."""
    random = np.random.default_rng(week)
    ads = random.integers(30, size=(n_requests, 2))
    utilities = strength * (ads % 3 + np.array([0.7, 0])) + random.gumbel(size=ads.shape)
    columns = {
        "c1": [f"{week}-{row // 2}" for row in range(ads.size)],
        "user": random.integers(n_requests // 3, size=n_requests).repeat(2),
        "ad": ads.ravel(),
        "slot": np.tile([1, 2], n_requests),
        "click": (utilities == utilities.max(axis=1, keepdims=True)).ravel().astype(int),
    }
    return pd.DataFrame(columns).sample(frac=1, random_state=week)


def test_one_random_click_a_request_teaches_nothing(quick_space):
    result = autoctr.search(requests_log(0, week=0), name="noise", budget=2, space=quick_space)
    assert (result.comparison.verdict, result.interactions) == ("nothing learned", ())
    assert result.rows.ranked_within == "c1"


def test_the_reported_scores_are_those_of_later_requests(quick_space, tmp_path):
    log = requests_log(1, week=0, n_requests=25_000)
    result = autoctr.search(log, name="ads", position="slot", metric="mrr", budget=2, space=quick_space)
    later = requests_log(1, week=1, n_requests=20_000)
    low, high = result.test.intervals["auc"]
    probabilities = autoctr.load("ads").predict(later[["user", "ad"]].assign(user=later["user"] % 800))
    assert 0.65 < low < roc_auc_score(later["click"], probabilities) < high
    assert probabilities.mean() == pytest.approx(0.5, abs=0.02)
    assert result.test.with_position.mrr > result.test.mrr
    assert result.test.with_position.logloss < result.test.logloss

    later.to_csv(tmp_path / "later.csv", index=False)
    scores = json.loads(command("evaluate", "ads", tmp_path / "later.csv", "--json"))
    low, high = result.test.intervals["mrr"]
    assert (scores["n_groups"], low < scores["mrr"] < high) == (20_000, True)


def test_a_ranking_metric_needs_groups(log_file):
    with pytest.raises(autoctr.InputError, match=r"--request .* --group"):
        autoctr.search(log_file, metric="ndcg")
    assert not search_names()
