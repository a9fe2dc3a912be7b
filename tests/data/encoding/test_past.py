import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoctr.data.encoding import past as past_module
from autoctr.data.encoding.past import Events, Past
from autoctr.data.encoding.timeline import TimedParts, Timeline
from autoctr.data.schema import Column

HALF_LIVES = np.array([2.0, 5, 11, 30, 90])
SEEDS = st.integers(0, 10**6)


def timeline(delay, period=10):
    column = Column(name="time", role="time")
    return Timeline(column=column, half_lives=HALF_LIVES.tolist(), delay=delay, period=period, n_crosses=0)


def log_of(seed, n_rows=80, n_values=6):
    random = np.random.default_rng(seed)
    keys = random.integers(n_values, size=n_rows).astype(np.uint64)
    return (
        keys,
        random.integers(100, size=n_rows).astype(float),
        random.integers(2, size=n_rows, dtype=np.uint8),
    )


def by_formula(key, is_known, keys, times, labels):
    own = is_known & (keys == key)
    if not own.any():
        return np.zeros(12)
    now = times[is_known].max()
    weights = 2 ** (-np.abs(now - times) / HALF_LIVES[:, None])
    rate = (weights[-1] @ (labels * is_known) + 0.5) / (weights[-1] @ is_known + 1)
    counts, clicks = weights @ own, weights @ (own * labels)
    odds = (clicks + 2) / (counts * rate + 2) * (counts * (1 - rate) + 2) / (counts - clicks + 2)
    age, since = min(now - times[own].min(), 45), now - times[own].max()
    return [*np.log1p(counts) / 4, *np.log(odds), np.log1p(age / 2) / 4, (1 + since / 2) ** -0.25]


@given(SEEDS, st.sampled_from([0.5, 1, 7, 200]))
def test_a_row_knows_exactly_the_outcomes_from_a_delay_before_it(seed, delay):
    keys, times, labels = log_of(seed)
    found = timeline(delay).learn(Past(HALF_LIVES), keys, Events.of(times, labels))
    expected = [
        by_formula(key, times <= time - delay, keys, times, labels)
        for key, time in zip(keys, times, strict=True)
    ]
    np.testing.assert_allclose(found, expected, atol=2e-3)


@given(SEEDS, st.sampled_from([None, 3]), st.integers(0, 99))
def test_later_rows_change_no_earlier_signal(seed, delay, cut):
    keys, times, labels = log_of(seed)
    is_later = times >= cut
    before, after = (
        timeline(delay, period=10 / 3).learn(Past(HALF_LIVES), keys, Events.of(times, own))
        for own in (labels, labels ^ is_later)
    )
    np.testing.assert_equal(before[times <= cut], after[times <= cut])


def test_a_frozen_past_is_the_same_for_all_later_rows_and_stale_in_training():
    keys, times, labels = log_of(0, n_rows=300)
    times = np.sort(times)
    events = Events.of(times, labels)
    past, signals = TimedParts(timeline(None), [events[:200], events[200:]]).fit(keys)
    is_training = np.arange(300) < 200
    assert past.latest == times[199]
    np.testing.assert_allclose(
        signals[200:], [by_formula(key, is_training, keys, times, labels) for key in keys[200:]], atol=2e-3
    )
    is_stale = times < times[199] - 10
    np.testing.assert_allclose(signals[199], by_formula(keys[199], is_stale, keys, times, labels), atol=2e-3)


@given(SEEDS)
def test_outcomes_that_come_late_count_as_if_they_had_come_in_order(seed):
    keys, times, labels = log_of(seed)
    events = Events.of(times, labels)
    at_once, in_parts = Past(HALF_LIVES), Past(HALF_LIVES)
    at_once.add(keys, events)
    for part in np.array_split(np.arange(len(keys)), 7):
        in_parts.add(keys[part], events[part])
    np.testing.assert_allclose(in_parts.read(keys), at_once.read(keys), atol=2e-3)


def test_a_row_with_no_time_adds_nothing_and_knows_only_the_start():
    keys, times, labels = log_of(1)
    times[::5] = np.nan
    is_timed = ~np.isnan(times)
    found = timeline(1).learn(Past(HALF_LIVES), keys, Events.of(times, labels))
    without = timeline(1).learn(
        Past(HALF_LIVES), keys[is_timed], Events.of(times[is_timed], labels[is_timed])
    )
    np.testing.assert_equal(found[is_timed], without)
    assert not found[~is_timed].any()


@pytest.mark.parametrize("chunk_rows", [7, 1000])
def test_a_full_past_forgets_the_oldest_values_however_rows_arrive(monkeypatch, chunk_rows):
    monkeypatch.setattr(past_module, "MAX_VALUES", 16)
    keys, times, labels = log_of(2, n_rows=400, n_values=60)
    events = Events.of(times, labels)
    whole = Past(HALF_LIVES)
    expected = timeline(1).learn(whole, keys, events)
    monkeypatch.setattr(past_module, "_CHUNK_ROWS", chunk_rows)
    np.testing.assert_equal(timeline(1).learn(Past(HALF_LIVES), keys, events), expected)
    assert 8 <= len(whole) <= 16
    assert whole.read(keys[events.order[-4:]])[:, 0].all()
    assert np.count_nonzero(whole.read(np.arange(60, dtype=np.uint64))[:, -1]) == len(whole)
