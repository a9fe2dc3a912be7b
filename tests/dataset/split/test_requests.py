"""Requests that no one column names, and logs that only look as if they had some."""

import numpy as np
import pandas as pd
import pytest

from tests.support import prepare_data

N_REQUESTS = 1500


def visits(seed, size=4):
    """The rows of a visit follow each other, share a city and a page, and are clicked alike."""
    random = np.random.default_rng(seed)
    visit = np.arange(N_REQUESTS).repeat(size)
    columns = {
        "city": random.integers(60, size=N_REQUESTS)[visit],
        "page": random.integers(60, size=N_REQUESTS)[visit],
        "ad": random.integers(50, size=len(visit)),
        "click": random.logistic(size=len(visit)) < random.normal(0, 3, N_REQUESTS)[visit],
    }
    return pd.DataFrame(columns)


def sampled_negatives(seed):
    return visits(seed, size=2).assign(click=[1, 0] * N_REQUESTS).sample(frac=1, random_state=seed)


def independent(seed, n_values=30):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.integers(n_values, size=(6000, 3)), columns=["user", "page", "ad"])
    return frame.assign(age=frame["user"] % 7, click=random.random(6000) < 0.3)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("make", [visits, sampled_negatives])
def test_rows_that_share_several_columns_stay_together(make, seed, tmp_path):
    prepared = prepare_data(make(seed), tmp_path)
    facts = prepared.facts
    [note] = [note for note in facts.notes if "one request" in note]
    assert ("'city'" in note, "'page'" in note, "'ad'" in note) == (True, True, False)
    parts = np.repeat([0, 1, 2], [facts.n_train, facts.n_valid, facts.n_test])
    assert pd.Series(parts).groupby(prepared.rows.units).nunique().max() == 1
    assert [fitted.field.name for fitted in prepared.encoder.fields] == ["city", "page", "ad"]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("order", "n_values"), [([], 30), (["user"], 600), (["user", "page"], 30), (["click"], 30)]
)
def test_a_sorted_or_ordinary_log_has_no_requests(order, n_values, seed, tmp_path):
    prepared = prepare_data(independent(seed, n_values).sort_values(order, kind="stable"), tmp_path)
    assert prepared.rows.units is None


def test_a_column_that_may_mark_sessions_stops_a_search(tmp_path):
    frame = visits(0, size=8)[["ad", "click"]].assign(c7=np.arange(N_REQUESTS).repeat(8))
    frame = frame.sample(frac=1, random_state=0)
    (objection,) = prepare_data(frame, tmp_path).facts.objections
    assert "--request c7" in objection
    assert "--role c7=category" in objection
    for answer in ({"request": "c7"}, {"others": {"c7": "category"}}):
        assert prepare_data(frame, tmp_path, **answer).facts.objections == ()
    as_users = prepare_data(frame.rename(columns={"c7": "user"}), tmp_path)
    assert as_users.facts.objections == as_users.facts.warnings == ()
    as_sessions = prepare_data(frame.rename(columns={"c7": "session_id"}), tmp_path)
    assert as_sessions.facts.ranked_within == "session_id"
