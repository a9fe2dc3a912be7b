import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoctr.features.target_encoding import Outcomes, periods_of
from autoctr.rows import RATE, Rows
from tests.support import click_log, prepare_data


def outcomes(labels, weights, seed, periods=None, **arrays):
    return Outcomes(Rows((), labels, weights, **arrays), seed, periods)


def rates(outcomes, ids):
    return outcomes.rates(ids, np.zeros((ids.max() + 1, 2)))


def telling_ids(seed):
    random = np.random.default_rng(seed)
    ids = random.integers(1, 12, 200)
    return ids, (random.random(200) < 0.1 + 0.8 * (ids % 2)).astype(np.uint8)


@given(st.integers(0, 199), st.integers(0, 99))
def test_a_rows_rate_does_not_depend_on_its_own_label(row, seed):
    ids, labels = telling_ids(seed)
    _, before = rates(outcomes(labels, None, seed), ids)
    labels[row] ^= 1
    _, after = rates(outcomes(labels, None, seed), ids)
    assert before[row] == after[row]
    assert (before != after).any()


@given(st.integers(0, 199), st.integers(0, 99))
def test_in_time_order_a_label_reaches_only_strictly_later_rows(row, seed):
    ids, labels = telling_ids(seed)
    times = np.random.default_rng(seed + 1).integers(20, size=200).astype(float)
    _, before = rates(outcomes(labels, None, seed, periods_of(times)), ids)
    labels[row] ^= 1
    _, after = rates(outcomes(labels, None, seed, periods_of(times)), ids)
    assert (before == after)[times <= times[row]].all()
    assert (before != after)[(times > times[row]) & (ids == ids[row])].all()


@pytest.mark.parametrize("periods", [None, np.arange(200, dtype=np.uint16) % 50])
def test_a_rate_is_the_smoothed_log_odds_of_weighted_rows(periods):
    ids, labels = np.repeat([1, 2], 100), np.array([1] * 80 + [0] * 20 + [1] * 20 + [0] * 80, np.uint8)
    by_id, _ = rates(outcomes(labels, np.full(200, 2, np.float32), 0, periods), ids)
    np.testing.assert_allclose(by_id, [0, np.log(162.5 / 42.5), np.log(42.5 / 162.5)], rtol=1e-6)


def test_a_backward_rate_is_dropped_even_where_validation_rows_agree():
    """Each request has one click in two rows, and most held-out rows have their rival in training."""
    order = np.random.default_rng(0).permutation(4000)
    ids, labels = 1 + order // 2, (order % 2).astype(np.uint8)
    by_id, by_row = rates(outcomes(labels[:3000], None, 0), ids)
    assert not by_id.any()
    assert not by_row.any()


@given(st.integers(0, 199), st.integers(0, 99))
def test_a_label_reaches_no_rate_of_its_own_request(row, seed):
    ids, labels = telling_ids(seed)
    units = np.random.default_rng(seed).permutation(200) // 5
    _, before = rates(outcomes(labels, None, seed, units=units), ids)
    labels[row] ^= 1
    _, after = rates(outcomes(labels, None, seed, units=units), ids)
    assert (before == after)[units == units[row]].all()
    assert (before != after).any()


def test_a_split_by_time_gives_the_first_rows_no_rates(tmp_path):
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(4000)[::-1] // 100, "D")
    site = prepare_data(click_log().assign(time=times), tmp_path).dataset.train.fields[2]
    assert not site.signals[-100:, RATE].any()
    assert site.signals[:100, RATE].all()


@pytest.mark.parametrize("is_a_code", [False, True])
def test_a_number_also_gets_its_exact_value_only_where_that_says_more_than_its_bucket(is_a_code, tmp_path):
    random = np.random.default_rng(0)
    amounts = random.integers(300, size=8000)
    logits = random.normal(size=300)[amounts] if is_a_code else amounts / 100 - 1.5
    frame = pd.DataFrame({"click": random.logistic(size=8000) < logits, "amount": amounts})
    names = [counts.name for counts in prepare_data(frame, tmp_path).dataset.counts]
    assert names == (["amount", "amount.exact"] if is_a_code else ["amount"])
