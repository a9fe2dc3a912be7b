"""Mistakes that hide behind something else: a window, an index, a spike, a name."""

import numpy as np
import pandas as pd
import pytest

from autoctr.errors import InputError
from tests.dataset.advice import advised, prepared_with


def log(n_rows=20_000, n_days=28, n_items=500, factor=lambda days: 1):
    random = np.random.default_rng(0)
    days = np.sort(random.random(n_rows)) * n_days
    items = random.integers(n_items, size=n_rows)
    chances = random.beta(4, 40, n_items)[items] * factor(days)
    return pd.DataFrame(
        {
            "time": pd.Timestamp("2026-03-02") + pd.to_timedelta(days, "D").round("s"),
            "user_id": random.integers(2000, size=n_rows),
            "item_id": items,
            "click": (random.random(n_rows) < chances).astype(int),
        }
    )


def report(**others):
    random = np.random.default_rng(0)
    shown = random.integers(50, 700, 400)
    columns = {"Day": pd.date_range("2026-03-01", periods=40).repeat(10), "Campaign": list("abcdefghij") * 40}
    return pd.DataFrame(columns | {"Impr": shown, "Clicks": random.binomial(shown, 0.04)}).assign(**others)


@pytest.mark.parametrize("window", ["3D", "10D"])
def test_a_mean_of_the_label_over_the_last_days_is_a_leak(window, tmp_path):
    rows = log(n_items=1000)
    recent = rows[rows["time"] > rows["time"].max() - pd.Timedelta(window)]
    items = recent.groupby("item_id")["click"].mean().rename("score").reset_index()
    assert advised(prepared_with(rows, tmp_path, join=items).facts, "--drop") == ["score"]


def test_a_report_s_total_spend_is_a_leak(tmp_path):
    noise = np.random.default_rng(1).lognormal(0, 0.3, 400)
    rows = report(**{"Total spend": lambda rows: (rows["Clicks"] * noise).round(2)})
    assert prepared_with(rows, tmp_path, label="Clicks", impressions="Impr").facts.leaks == ("Total spend",)


@pytest.mark.parametrize("serial", [None, "pk"])
def test_repeats_show_behind_an_index_that_restarts_and_behind_scattered_ids(serial, tmp_path):
    rows = log(6000).drop(columns="time")
    rows = pd.concat([rows[:4000], rows[2000:].reset_index(drop=True)])
    if serial:
        rows = rows.assign(pk=np.random.default_rng(0).integers(10**9, size=len(rows)))
    rows.to_csv(tmp_path / "log.csv", index=serial is None)
    prepared = prepared_with(tmp_path / "log.csv", tmp_path)
    assert len(prepared.rows) - len(np.unique(prepared.rows.units)) == pytest.approx(2000, abs=30)


@pytest.mark.parametrize(
    "usual", [lambda days: 1 + 2 * (days // 1 == 9), lambda days: 1 + 0.6 * (days % 7 < 2)]
)
def test_a_spike_or_a_weekly_swing_is_no_step_and_hides_none(usual, tmp_path):
    assert not prepared_with(log(60_000, factor=usual), tmp_path).facts.objections
    late = log(60_000, factor=lambda days: usual(days) * np.where(days > 25, 0.45, 1))
    assert advised(prepared_with(late, tmp_path).facts, "--split-gap")


@pytest.mark.parametrize(
    "columns",
    [{"year": "%Y", "month": "%m", "day": "%d"}, *({"month": form} for form in ("%Y-%m", "%Y%m", "%b %Y"))],
    ids=str,
)
def test_months_and_calendar_columns_order_the_rows(columns, tmp_path):
    rows = log(4000, n_days=400)
    times = rows.pop("time")
    rows = rows.assign(**{name: times.dt.strftime(form) for name, form in columns.items()})
    train, valid, test = prepared_with(rows, tmp_path).facts.parts
    assert train.last_time < valid.first_time <= valid.last_time < test.first_time


@pytest.mark.parametrize("name", ["first_day", "publish_date", "start_day", "start"])
def test_a_campaign_s_date_orders_the_rows_under_any_name(name, tmp_path):
    days = np.random.default_rng(0).integers(300, size=200)
    dates = pd.Timestamp("2026-01-01") + pd.to_timedelta(days, "D")
    cells = {"start_day": days, "start": dates.strftime("%Y%m%d").astype(int)}.get(name, dates)
    rows = log(6000, n_items=200).drop(columns="time").rename(columns={"item_id": "campaign_id"})
    facts = prepared_with(rows, tmp_path, join=pd.DataFrame({"campaign_id": range(200), name: cells})).facts
    assert (facts.split, facts.parts[2].unseen_share) == (f"by time ({name})", 1)


def test_a_brand_named_total_keeps_its_rows(tmp_path):
    rows = log(2000).drop(columns="time").assign(brand=["Esso"] * 1985 + ["Total"] * 15, price=1.5)
    rows.loc[1990, "price"] = None
    assert len(prepared_with(rows, tmp_path).rows) == 2000


def test_a_huge_count_of_impressions_and_many_huge_amounts_are_named(tmp_path):
    rows = report(Impr=lambda rows: rows["Impr"].mask(rows.index == 5, 999_999_999))
    with pytest.raises(InputError, match="data row 6, column 'Impr'"):
        prepared_with(rows, tmp_path, label="Clicks", impressions="Impr").facts.require_settled()
    random = np.random.default_rng(0)
    rows = log().assign(spend=lambda rows: rows.pop("click") * random.lognormal(3, 1, len(rows)))
    rows.loc[:14, "spend"] = random.integers(10**8, 10**9, 15)
    with pytest.raises(InputError, match="and 10 more rows"):
        prepared_with(rows, tmp_path, label="spend").facts.require_settled()


def test_a_few_long_runs_of_rows_are_no_requests(tmp_path):
    """Two campaigns that share a day take turns, and the others each fill a block of the file."""
    campaigns = np.concatenate([np.tile([0, 0, 1, 1], 150), np.repeat(np.arange(2, 8), 2000)])
    rows = log(len(campaigns)).drop(columns="time").assign(offer=[f"c{number}" for number in campaigns])
    assert prepared_with(rows, tmp_path).rows.units is None
