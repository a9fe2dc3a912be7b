"""Logs with an order in time, and labels whose rate changes along it."""

import numpy as np
import pandas as pd
import pytest

from autoctr.dataset.checks.rate_steps import objection_to_rate
from autoctr.dataset.split.time_column import Clock
from autoctr.errors import InputError
from autoctr.rows import Rows
from autoctr.schema import Column
from tests.dataset.advice import advised, prepared_with
from tests.support import write_splits

START = pd.Timestamp("2024-03-01")
N_ROWS = 2000
random = np.random.default_rng(0)
DAYS = random.uniform(0, 28, N_ROWS)
PLAIN = pd.DataFrame({"ad": random.integers(20, size=N_ROWS), "click": random.random(N_ROWS) < 0.2})


def dates(days):
    return (START + pd.to_timedelta(np.asarray(days, float), "D")).floor("s")


def assert_test_rows_are_newest(prepared):
    n_earlier = prepared.facts.n_train + prepared.facts.n_valid
    assert (prepared.facts.split_kind, prepared.facts.objections) == ("time", ())
    assert np.nanmax(prepared.times[:n_earlier]) < prepared.times[n_earlier:].min()


@pytest.mark.parametrize(
    "frame",
    [
        PLAIN.assign(when=dates(DAYS), click=np.isin(np.argsort(DAYS).argsort(), [9, 400, 900, 1300, 1700])),
        PLAIN.assign(when=dates(DAYS // 14)),
        PLAIN.assign(when=dates(DAYS // 10)),
        PLAIN.assign(when=dates(DAYS // 13.95)),
        PLAIN.assign(when=dates(np.where(np.arange(N_ROWS) % 3, DAYS, np.nan))),
        PLAIN.assign(start_time=dates(DAYS)),
    ],
    ids=["rare clicks", "two days", "three days", "a sliver of a third", "missing times", "a start"],
)
def test_the_newest_rows_are_held_out(frame, tmp_path):
    assert_test_rows_are_newest(prepared_with(frame, tmp_path))


def test_a_mistyped_year_does_not_hide_that_given_files_are_in_order(tmp_path):
    frame = PLAIN.assign(when=dates(np.append(400, np.sort(DAYS)[1:])))
    folder = write_splits(tmp_path / "set", train=frame[:1500], valid=frame[1500:])
    assert prepared_with(folder, tmp_path).is_split_by_time


def test_one_huge_amount_does_not_shuffle_the_rows(tmp_path):
    spend = np.append(1e9, random.lognormal(size=N_ROWS - 1))
    frame = PLAIN.assign(when=dates(DAYS), click=spend)
    assert_test_rows_are_newest(prepared_with(frame, tmp_path, task="amount", trust_rate=True))


def test_rows_with_no_time_train_unless_their_ids_are_as_new_as_the_held_out_rows(tmp_path):
    frame = PLAIN.assign(ad=(DAYS * 2).astype(int), when=dates(np.where(np.arange(N_ROWS) % 5, DAYS, np.nan)))
    facts = prepared_with(frame, tmp_path).facts
    assert (facts.parts[2].unseen_share, facts.n_train) == (1, pytest.approx(0.8 * N_ROWS, abs=20))


@pytest.mark.parametrize(
    ("key", "name", "is_order"),
    [
        ("campaign", "start_date", True),
        ("campaign", "launched", True),
        ("campaign", "created_at", True),
        ("user", "signup_date", False),
        ("user", "created_at", False),
        ("user", "subscription_start", False),
        ("item", "release_date", False),
        ("product", "launch_date", False),
    ],
)
def test_a_campaigns_date_in_a_side_table_orders_rows_and_a_users_does_not(key, name, is_order, tmp_path):
    side = pd.DataFrame({key: range(56), name: dates(random.permutation(56))})
    prepared = prepared_with(PLAIN.assign(**{key: (2 * DAYS).astype(int)}), tmp_path, join={key: side})
    expected = (
        f"by time ({name})" if is_order else f"at random ({name} belongs to each {key}, not to the event)"
    )
    assert (prepared.facts.split, prepared.times) == (expected, None)


def test_a_campaigns_start_cannot_time_its_outcomes(tmp_path):
    frame = PLAIN.assign(campaign=DAYS.astype(int), start_date=dates(DAYS.astype(int)))
    with pytest.raises(InputError, match="the date and time of each event"):
        prepared_with(frame, tmp_path, feedback_delay="1h")


def test_a_count_of_days_orders_rows_and_a_weekday_does_not(tmp_path):
    assert prepared_with(PLAIN.assign(day=DAYS.astype(int)), tmp_path).facts.split == "by time (day)"
    assert prepared_with(PLAIN.assign(day=DAYS.astype(int) % 7), tmp_path).facts.split == "at random"


@pytest.mark.parametrize(
    ("frame", "why"),
    [
        (PLAIN.assign(when=dates(DAYS > 0.1)), "nearly all rows have the same when"),
        (
            PLAIN.assign(when=dates(DAYS), click=np.argsort(DAYS).argsort() < 4),
            "every cut by when leaves a part with one value of click",
        ),
    ],
)
def test_where_the_newest_rows_cannot_be_held_out_only_the_user_shuffles(frame, why, tmp_path):
    facts = prepared_with(frame, tmp_path).facts
    assert why in facts.objections[0]
    [by] = advised(facts, "--split-by")
    assert prepared_with(frame, tmp_path, split_by=by).facts.objections == ()


def late_log(mean_delay, n_rows=20_000):
    """A tenth of the rows convert, but the log ends before all of them have."""
    random = np.random.default_rng(1)
    days = np.sort(random.uniform(0, 28, n_rows))
    has_arrived = days + random.exponential(mean_delay, n_rows) < 28
    columns = {"when": dates(days), "ad": random.integers(20, size=n_rows)}
    return pd.DataFrame(columns).assign(click=has_arrived & (random.random(n_rows) < 0.1))


@pytest.mark.parametrize(("mean_delay", "options"), [(1, {}), (4, {}), (3, {"split_by": "ad"})])
def test_late_labels_stop_a_search_and_the_advised_gap_gives_the_true_rate(mean_delay, options, tmp_path):
    log = late_log(mean_delay)
    [gap] = advised(prepared_with(log, tmp_path, **options).facts, "--split-gap")
    facts = prepared_with(log, tmp_path, split_gap=gap, **options).facts
    assert facts.objections == ()
    assert [part.click_rate for part in facts.parts] == pytest.approx([0.1] * 3, rel=0.2)


def test_a_gap_serves_files_that_are_split_already_and_a_real_fall_can_be_trusted(tmp_path):
    log = late_log(1)
    folder = write_splits(tmp_path / "set", train=log[:12_000], valid=log[12_000:])
    [gap] = advised(prepared_with(folder, tmp_path).facts, "--split-gap")
    facts = prepared_with(folder, tmp_path, split_gap=gap).facts
    assert (facts.n_train, facts.objections) == (12_000, ())
    assert prepared_with(folder, tmp_path, trust_rate=True).facts.objections == ()


def test_files_are_split_anew_if_the_gap_takes_the_test_file(tmp_path):
    log = late_log(3)
    folder = write_splits(tmp_path / "set", train=log[:16_000], valid=log[16_000:18_000], test=log[18_000:])
    [gap] = advised(prepared_with(folder, tmp_path).facts, "--split-gap")
    assert_test_rows_are_newest(prepared_with(folder, tmp_path, split_gap=gap))


COURSES = {
    "flat": (lambda days, random: 1, False),
    "weekends": (lambda days, random: np.where(days % 7 >= 5, 0.55, 1), False),
    "drift": (lambda days, random: 1.4 - days / 40, False),
    "swinging days": (lambda days, random: random.lognormal(0, 0.2, 28)[days.astype(int)], False),
    "nights": (lambda days, random: 1 + 0.6 * np.sin(2 * np.pi * days), False),
    "sampled from the middle on": (lambda days, random: np.where(days < 14, 1, 4), True),
    "sampled at first": (lambda days, random: np.where(days < 6, 4, 1), True),
    "three days late": (lambda days, random: days < 25, True),
    "halved": (lambda days, random: np.where(days < 23, 1, 0.5), True),
}


@pytest.mark.parametrize("course", COURSES)
def test_a_step_in_the_rate_is_told_from_its_ordinary_swing(course):
    factor, is_step = COURSES[course]
    for seed in range(10):
        random = np.random.default_rng(seed)
        days = random.uniform(0, 28, 40_000)
        rows = Rows((), (random.random(len(days)) < 0.04 * factor(days, random)).astype(np.uint8))
        clock = Clock(Column(name="when", role="time"), np.append(days[1:], 9000) * 86_400)
        assert bool(objection_to_rate("click", rows[np.roll(np.arange(len(days)), -1)], clock, 0)) == is_step
