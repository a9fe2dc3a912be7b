"""Requests, splits, positions and counted rows."""

import numpy as np
import pandas as pd
import pytest

from autoctr.errors import InputError
from autoctr.rows import RATE
from autoctr.schema import Schema
from tests.support import assert_same_rows, click_log, prepare_data, real_data, request_log, write_splits

START = pd.Timestamp("2024-03-01")
random = np.random.default_rng(0)
PAIRS = request_log()
SHUFFLED = PAIRS.sample(frac=1, random_state=0)
INDEPENDENT = request_log(600, 5).assign(click=random.integers(2, size=3000))
DAYS = random.integers(20, size=3000)
DATED = click_log(3000).assign(when=START + pd.to_timedelta(DAYS, "D"))


def split(frame, folder, **settings):
    return prepare_data(frame, folder, given=Schema(split=settings))


def assert_units_are_whole(prepared):
    parts = np.repeat([0, 1, 2], [prepared.facts.n_train, prepared.facts.n_valid, prepared.facts.n_test])
    assert pd.Series(parts).groupby(prepared.rows.units).nunique().max() == 1


def moments(n_requests, size, jitter=0):
    seconds = np.repeat(random.integers(10**6, size=n_requests), size) + random.integers(
        1 + jitter, size=n_requests * size
    )
    return START + pd.to_timedelta(seconds, "s")


@pytest.mark.parametrize(
    ("frame", "options"),
    [
        (PAIRS, {}),
        (SHUFFLED, {}),
        (SHUFFLED, {"drop": ["x7"]}),
        (SHUFFLED, {"group": "x7"}),
        (SHUFFLED.assign(x7=pd.factorize(SHUFFLED["x7"])[0]), {}),
        (INDEPENDENT, {}),
        (INDEPENDENT.sample(frac=1, random_state=0), {"request": "X7"}),
        (INDEPENDENT.assign(time=moments(600, 5, jitter=5)).sample(frac=1, random_state=0), {}),
        (request_log(500, 6).assign(click=[1, 1, 0, 0, 0, 0] * 500).sample(frac=1, random_state=0), {}),
    ],
    ids=[
        "pairs",
        "shuffled",
        "dropped",
        "as group",
        "numbered",
        "adjacent",
        "named",
        "timed",
        "fixed clicks",
    ],
)
def test_a_request_is_found_kept_whole_and_no_input(frame, options, tmp_path):
    prepared = prepare_data(frame, tmp_path, **options)
    assert prepared.encoder.schema.named("x7").role == "request"
    assert prepared.facts.ranked_within == "x7"
    assert "x7" not in [counts.name for counts in prepared.dataset.counts]
    assert len(np.unique(prepared.rows.units)) == frame["x7"].nunique()
    assert prepared.facts.n_test == pytest.approx(300, abs=10)
    assert_units_are_whole(prepared)


def test_a_number_that_marks_requests_keeps_them_whole_and_stays_an_input(tmp_path):
    frame = SHUFFLED.assign(x7=random.random(1500)[pd.factorize(SHUFFLED["x7"])[0]])
    prepared = prepare_data(frame, tmp_path)
    assert [counts.name for counts in prepared.dataset.counts] == ["x7", "user", "ad"]
    assert_units_are_whole(prepared)


@pytest.mark.parametrize(
    "frame",
    [
        click_log(3000).assign(user=np.arange(3000) // 10),
        click_log(3000).assign(x=random.integers(900, size=3000)),
        click_log(3000).assign(x=np.arange(3000) // 10, time=moments(3000, 1)),
        click_log(3000).assign(user=np.arange(3000) // 10, spend=random.random(300).repeat(10)),
    ],
    ids=["sorted by user", "rare ids", "sorted by something that lasts", "a user's trait"],
)
def test_what_outlives_a_request_is_not_taken_for_one(frame, tmp_path):
    assert prepare_data(frame, tmp_path).rows.units is None


@pytest.mark.parametrize(
    ("name", "options"),
    [("frappe", {}), ("movielens", {"label": "liked"}), ("kuairand", {"label": "is_click"})],
)
def test_no_input_of_a_real_table_is_taken_for_a_request(name, options, tmp_path):
    """Without its known layout, as a user's own table would come."""
    [file] = real_data(name).glob("valid.*")
    frame = pd.read_parquet(file) if file.suffix == ".parquet" else pd.read_csv(file)
    frame = frame.rename(columns={"user": "a", "user_id": "a", "item": "b", "item_id": "b", "video_id": "b"})
    assert prepare_data(frame, tmp_path, **options).encoder.schema.single("request") is None


def test_a_request_that_the_files_cut_through_does_not_train(tmp_path):
    folder = write_splits(tmp_path / "cut", train=PAIRS.drop(range(0, 100, 2)), valid=PAIRS[:100:2])
    prepared = prepare_data(folder, tmp_path)
    assert prepared.facts.sizes == (len(PAIRS) - 100, 50, 0)
    assert_units_are_whole(prepared)


def test_files_that_run_back_in_time_are_warned_of(tmp_path):
    late = DATED[DAYS >= 15]
    folder = write_splits(
        tmp_path / "early", train=DATED[DAYS < 15][7:], valid=pd.concat([late, DATED[DAYS < 14][:7]])
    )
    (warning,) = prepare_data(folder, tmp_path).facts.warnings
    assert warning.startswith(f"7 of the {len(late) + 7:,} held-out rows have an earlier 'when'")


@pytest.mark.parametrize("name", ["campaign_end", "x"])
def test_a_later_date_that_belongs_to_a_campaign_does_not_take_over_the_split(name, tmp_path):
    ends = START + pd.to_timedelta(40 + DATED["site"].str[1:].astype(int), "D")
    frame = DATED.assign(**{name: ends})
    assert prepare_data(frame, tmp_path).facts.split == "by time (when)"
    assert split(frame, tmp_path, by=name).facts.split == f"by time ({name})"


def test_cuts_at_named_dates_with_a_gap(tmp_path):
    facts = split(DATED, tmp_path, at=["2024-03-11", "2024-03-16"], gap="2d").facts
    assert [(part.first_time, part.last_time, part.n_rows) for part in facts.parts] == [
        ("2024-03-01", "2024-03-08", (DAYS < 8).sum()),
        ("2024-03-11", "2024-03-13", np.isin(DAYS, [10, 11, 12]).sum()),
        ("2024-03-16", "2024-03-18", np.isin(DAYS, [15, 16, 17]).sum()),
    ]
    assert facts.parts[2].click_rate == pytest.approx(DATED["click"][np.isin(DAYS, [15, 16, 17])].mean())
    assert split(DATED, tmp_path, at="2024-03-16").facts.parts[1].first_time == "2024-03-14"


def test_a_split_at_random_by_whole_values_or_by_a_count_of_days(tmp_path):
    assert split(DATED, tmp_path, by="Random").facts.split == "at random"
    by_site = split(DATED, tmp_path, by="site")
    assert [(part.unseen_share, part.most_unseen) for part in by_site.facts.parts[1:]] == [(1, "site")] * 2
    assert not by_site.rows.fields[2].signals[:, RATE].any()
    assert split(click_log(3000).assign(day=DAYS), tmp_path, by="day").facts.n_test == (DAYS >= 18).sum()
    dropped = prepare_data(DATED, tmp_path, drop=["when"], given=Schema(split={"by": "when"}))
    assert dropped.facts.parts[2].first_time == "2024-03-19"


@pytest.mark.parametrize(
    ("frame", "settings", "message"),
    [
        (DATED, {"by": "wen"}, "did you mean 'when'"),
        (DATED, {"by": "click"}, "is the label"),
        (DATED, {"at": "2025-01-01"}, "runs from 2024-03-01 to 2024-03-20"),
        (DATED, {"at": "soon"}, "cannot read 'soon'"),
        (DATED, {"at": ["2024-03-16", "2024-03-11"]}, "then a later one"),
        (DATED, {"at": ["2024-03-11", "2024-03-12"], "gap": "3d"}, "leaves no validation rows"),
        (DATED, {"by": "site", "at": "2024-03-11"}, "need a split by time"),
        (DATED, {"gap": "30d"}, "leaves no training rows"),
        (DATED.assign(side=DAYS % 2), {"by": "side"}, "too few values"),
        (PAIRS, {"by": "ad"}, "a request's rows must stay together"),
    ],
)
def test_a_split_that_cannot_be_made_says_why(frame, settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        split(frame, tmp_path, **settings)


def test_planted_position_effects_are_recovered_though_good_ads_are_shown_higher(tmp_path):
    ads = random.integers(30, size=30_000)
    places = np.clip((3 - ads / 10 + random.normal(size=30_000)).round(), 0, 3).astype(int)
    effects = np.array([1.0, 0.3, -0.2, -1.0])
    frame = pd.DataFrame(
        {"click": random.logistic(size=30_000) < ads / 10 - 2 + effects[places], "ad": ads, "slot": places}
    )
    folder = write_splits(tmp_path / "set", train=frame[:29_000], valid=frame[29_000:])
    prepared = prepare_data(folder, tmp_path, position="slot")
    assert [counts.name for counts in prepared.dataset.counts] == ["ad"]
    np.testing.assert_allclose(prepared.rows.offsets, effects[places] - effects[places].mean(), atol=0.1)


def counted_rows(scale=1):
    frame = click_log(200).drop(columns="click").assign(shown=scale * random.integers(0, 9, size=200))
    return frame.assign(click=random.binomial(frame["shown"], 0.1 + 0.1 * frame["ad"]))


def test_counted_rows_are_prepared_as_their_expanded_log(tmp_path):
    counted = counted_rows()
    expanded = counted.loc[counted.index.repeat(counted["shown"])]
    expanded = expanded.assign(click=(expanded.groupby(level=0).cumcount() < expanded["click"]).astype(int))
    assert_same_rows(
        prepare_data(counted, tmp_path, impressions="shown").rows,
        prepare_data(expanded.drop(columns="shown"), tmp_path).rows,
    )


def test_billions_of_impressions_become_weights_that_keep_the_rates_and_counts(tmp_path, monkeypatch):
    monkeypatch.setattr("autoctr.rows.MAX_EXPANDED_ROWS", 2000)
    counted = counted_rows(scale=10**7)
    prepared = prepare_data(
        write_splits(tmp_path / "set", train=counted, valid=counted), tmp_path, impressions="shown"
    )
    assert len(prepared.rows) < 3000
    assert prepared.facts.click_rate == pytest.approx(counted["click"].sum() / counted["shown"].sum())
    by_ad = counted.groupby("ad")[["shown", "click"]].sum().sort_values("shown", ascending=False)
    ad = prepared.encoder.fields[1]
    np.testing.assert_allclose(ad.vocabulary.counts, by_ad["shown"])
    np.testing.assert_allclose(ad.tallies[1:, 2], by_ad["click"], rtol=1e-5)
    assert_units_are_whole(prepare_data(counted, tmp_path, impressions="shown"))


@pytest.mark.parametrize(
    ("shown", "message"),
    [(2, "row 3, column 'click': 3 clicks are more than"), (3.5, "whole number"), (None, "missing")],
)
def test_an_impossible_count_names_its_row(shown, message, tmp_path):
    frame = pd.DataFrame({"click": [0, 1, 3], "ad": list("aba"), "shown": [5, 5, shown]})
    with pytest.raises(InputError, match=message):
        prepare_data(frame, tmp_path, impressions="shown")
