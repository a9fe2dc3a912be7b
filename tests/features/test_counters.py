import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoctr.features import counters, tallies
from autoctr.features.counters import Counters, Events
from autoctr.features.target_encoding import Outcomes
from autoctr.features.timeline import TimedParts, Timeline
from autoctr.rows import Rows
from autoctr.schema import Column

HALF_LIVES = np.array([2.0, 5, 11, 30, 90])
SEEDS = st.integers(0, 10**6)


def timeline(delay, period=10, **more):
    column = Column(name="time", role="time")
    return Timeline(
        column=column, half_lives=HALF_LIVES.tolist(), delay=delay, period=period, n_crosses=0, **more
    )


def learn(timeline, past, keys, events):
    return past.replay(keys, events, timeline.training(events))


def fitted(timeline, keys, times, labels, sizes):
    rows = Rows((), labels)
    outcomes = Outcomes(rows[: sizes[0]], seed=0, timed=TimedParts.of(timeline, times, rows, sizes))
    return Counters(timeline.half_lives).fit(outcomes, keys)


def log_of(seed, n_rows=80, n_values=6):
    random = np.random.default_rng(seed)
    keys = random.integers(n_values, size=n_rows).astype(np.uint64)
    return (
        keys,
        random.integers(100, size=n_rows).astype(float),
        random.integers(2, size=n_rows, dtype=np.uint8),
    )


def by_formula(key, is_known, keys, times, labels, gap=0):
    is_of_key = is_known & (keys == key)
    if not is_of_key.any():
        return [*np.zeros(10), np.log1p(gap / 2) / 4, 0]
    now = times[is_known].max()
    weights = 2 ** (-np.abs(now - times) / HALF_LIVES[:, None])
    rate = (weights[-1] @ (labels * is_known) + 0.5) / (weights[-1] @ is_known + 1)
    counts, clicks = weights @ is_of_key, weights @ (is_of_key * labels)
    odds = (clicks + 2) / (counts * rate + 2) * (counts * (1 - rate) + 2) / (counts - clicks + 2)
    age, since = min(now + gap - times[is_of_key].min(), 45), now + gap - times[is_of_key].max()
    return [*np.log1p(counts) / 4, *np.log(odds), np.log1p(age / 2) / 4, (1 + since / 2) ** -0.25]


@given(SEEDS, st.sampled_from([0.5, 1, 7, 200]))
def test_a_row_knows_exactly_the_outcomes_from_a_delay_before_it(seed, delay):
    keys, times, labels = log_of(seed)
    found = learn(timeline(delay), Counters(HALF_LIVES), keys, Events.of(times, labels))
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
        learn(timeline(delay, period=10 / 3), Counters(HALF_LIVES), keys, Events.of(times, is_of_key))
        for is_of_key in (labels, labels ^ is_later)
    )
    np.testing.assert_equal(before[times <= cut], after[times <= cut])


def test_a_frozen_past_is_the_same_for_all_later_rows_and_stale_in_training():
    keys, times, labels = log_of(0, n_rows=300)
    times = np.sort(times)
    past, signals = fitted(timeline(None), keys, times, labels, [200, 100])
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
    at_once, in_parts = Counters(HALF_LIVES), Counters(HALF_LIVES)
    at_once.add(keys, events)
    for part in np.array_split(np.arange(len(keys)), 7):
        in_parts.add(keys[part], events[part])
    np.testing.assert_allclose(in_parts.apply(keys), at_once.apply(keys), atol=2e-3)


@given(SEEDS, st.integers(1, 79))
def test_two_pasts_add_up_to_one_that_took_in_all(seed, cut):
    keys, times, labels = log_of(seed, n_values=30)
    events = Events.of(times, labels)
    whole, first, rest = (Counters(HALF_LIVES) for _ in range(3))
    for past, rows in ((whole, slice(None)), (first, slice(cut)), (rest, slice(cut, None))):
        past.add(keys[rows], events[rows])
    np.testing.assert_allclose((first + rest).apply(keys), whole.apply(keys), atol=2e-3)


@given(SEEDS)
def test_some_training_requests_find_the_feed_stopped_and_read_as_a_stale_model_would(seed):
    keys, times, labels = log_of(seed, n_rows=200, n_values=40)
    events = Events.of(times, labels)
    live = timeline(1, max_gap=20)
    schedule = live.training(events, units=times)
    found = Counters(HALF_LIVES).replay(keys, events, schedule)
    n_known = schedule.n_known[np.argsort(schedule.asked)]
    n_due = (times <= times[:, None] - 1).sum(axis=1)
    assert (n_known <= n_due).all()
    assert 0.03 < (n_known < n_due).mean() < 0.4
    for row in np.flatnonzero(n_known):
        latest = np.sort(times)[n_known[row] - 1]
        assert (n_known[times == times[row]] == n_known[row]).all()
        gap = min(times[row] - 1 - latest, 20)
        expected = by_formula(keys[row], times <= latest, keys, times, labels, gap)
        np.testing.assert_allclose(found[row], expected, atol=2e-3)


@pytest.mark.parametrize(
    ("step", "delay", "n_steps_back"), [(3600, 600, 2), (3600, 3600, 2), (86_400, 600, 1), (60, 600, 11)]
)
def test_rounded_times_do_not_shorten_the_delay(step, delay, n_steps_back):
    times = np.repeat(np.arange(40.0), 5) * step
    live = Timeline.fit(Column(name="time", role="time"), times, times[:0], delay, 0)
    events = Events.of(times, np.zeros(len(times)))
    assert live.training(events).n_known[-1] == 5 * (40 - n_steps_back)


@pytest.mark.parametrize("years", [-50, 1])
@pytest.mark.parametrize("row", [799, 850])
def test_one_mistyped_time_in_a_log_changes_no_other_row(row, years):
    keys, times, labels = log_of(3, n_rows=1000)
    times = 1.7e9 + 5000 * np.sort(times + np.linspace(0, 1, 1000))
    found = []
    for time in (np.nan, times[row] + years * 365 * 86_400):
        times[row] = time
        live = Timeline.fit(Column(name="time", role="time"), times[:800], times[800:900], 600, 0)
        past, signals = fitted(live, keys, times, labels, [800, 100, 100])
        found.append((live.half_lives, past.latest, np.delete(signals, row, axis=0)))
    np.testing.assert_equal(*found)


def test_a_row_with_no_time_adds_nothing_and_knows_only_the_start():
    keys, times, labels = log_of(1)
    times[::5] = np.nan
    is_timed = ~np.isnan(times)
    found = learn(timeline(1), Counters(HALF_LIVES), keys, Events.of(times, labels))
    without = learn(
        timeline(1), Counters(HALF_LIVES), keys[is_timed], Events.of(times[is_timed], labels[is_timed])
    )
    np.testing.assert_equal(found[is_timed], without)
    assert not found[~is_timed].any()


@pytest.mark.parametrize("chunk_rows", [7, 1000])
def test_a_full_past_forgets_the_oldest_values_however_rows_arrive(monkeypatch, chunk_rows):
    monkeypatch.setattr(counters, "MAX_VALUES", 16)
    keys, times, labels = log_of(2, n_rows=400, n_values=60)
    events = Events.of(times, labels)
    whole = Counters(HALF_LIVES)
    expected = learn(timeline(1), whole, keys, events)
    monkeypatch.setattr(tallies, "_CHUNK_ROWS", chunk_rows)
    np.testing.assert_equal(learn(timeline(1), Counters(HALF_LIVES), keys, events), expected)
    assert 8 <= len(whole) <= 16
    assert whole.apply(keys[events.order[-4:]])[:, 0].all()
    assert np.count_nonzero(whole.apply(np.arange(60, dtype=np.uint64))[:, -1]) == len(whole)


@pytest.mark.parametrize("settings", [{}, {"delay": 3}, {"delay": 3, "max_gap": 20}])
def test_rows_that_share_their_signals_get_those_that_each_would_alone(monkeypatch, settings):
    keys, times, labels = log_of(0, n_rows=3000, n_values=200)
    times = np.where(np.arange(3000) % 500 == 7, np.nan, np.sort(times))
    monkeypatch.setattr("autoctr.features.counters.MAX_VALUES", 64)
    found = []
    for n_rows in (1, 3000):
        monkeypatch.setattr("autoctr.features.past._MIN_ROWS_A_TURN", n_rows)
        found.append(fitted(timeline(**{"delay": None} | settings), keys, times, labels, [2400, 300, 300]))
    (counters, coded), (expected_counters, expected) = found
    np.testing.assert_equal(np.asarray(coded), expected)
    np.testing.assert_equal(counters.arrays, expected_counters.arrays)
    assert len(coded.table) < len(keys)
