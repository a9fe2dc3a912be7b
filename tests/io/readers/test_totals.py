"""A report's rows of totals are left out, and rows that only resemble them are not."""

import numpy as np
import pandas as pd
import pytest

from autoctr.io.readers.formats import open_rows, open_table
from autoctr.schema import Column, Schema
from tests.support import assert_same_rows, click_log, prepare_data

FIGURES = ["Impr.", "Clicks", "Cost"]
SCHEMA = Schema(columns=[Column(name="Campaign", role="category")])


def report(n_days=12, seed=0):
    random = np.random.default_rng(seed)
    shown = random.integers(50, 700, 5 * n_days)
    return pd.DataFrame(
        {
            "Day": pd.date_range("2026-03-01", periods=n_days).strftime("%Y-%m-%d").repeat(5),
            "Campaign": ["Brand", "Total Wine", "Spring", "Promo", "Video"] * n_days,
            "Impr.": shown,
            "Clicks": random.binomial(shown, 0.04),
            "Cost": (shown * random.random(len(shown)) / 10).round(2),
        }
    )


def total(rows, day, campaign, scale=1):
    sums = {name: [round(scale * rows[name].sum(), 2)] for name in FIGURES}
    return pd.DataFrame({"Day": [day], "Campaign": [campaign]} | sums)


def by_day(rows, name):
    days = [pd.concat([ads, total(ads, day, name and name.format(day))]) for day, ads in rows.groupby("Day")]
    return pd.concat(days)


SHAPES = {
    "closing": lambda r: [r, total(r, "Total", None)],
    "opening": lambda r: [total(r, " --", "Grand total"), r],
    "google": lambda r: [r, total(r[:9], "Total: Search", " --"), total(r, "Total: Account", " --", 3)],
    "between": lambda r: [r[:30], total(r[:30], " --", "Total: Account", 3), r[30:]],
    "unnamed": lambda r: [r, total(r, None, None)],
    "unnamed first": lambda r: [total(r, None, None), r],
    "another name": lambda r: [r[:7], total(r, "All days", "All campaigns"), r[7:]],
    "subtotals": lambda r: [by_day(r, "Total")],
    "subtotals and total": lambda r: [by_day(r, "Total"), total(r, "Total", "Total")],
    "pivot table": lambda r: [by_day(r, "Subtotal"), total(r, "Grand Total", None)],
    "rollup": lambda r: [by_day(r, None), total(r, None, None)],
}


def n_rows(table):
    return sum(map(len, table.batches()))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("shape", SHAPES)
def test_totals_are_left_out_of_training_and_scores_but_not_of_predictions(shape, seed, tmp_path):
    rows = report(seed=seed)
    frame = pd.concat(SHAPES[shape](rows), ignore_index=True)
    frame.to_csv(tmp_path / "report.csv", index=False, sep=";", decimal=",")
    frame.to_parquet(tmp_path / "report.parquet")
    for place in (tmp_path / "report.csv", tmp_path / "report.parquet", frame):
        kept = open_rows(place, SCHEMA, labelled=True).head(999)
        assert list(map(int, kept["Impr."].to_pylist())) == rows["Impr."].tolist()
        assert n_rows(open_rows(place, SCHEMA)) == len(frame)


@pytest.mark.parametrize("shape", ["closing", "opening", "google", "unnamed", "unnamed first"])
def test_a_long_report_is_searched_at_its_ends(shape, tmp_path):
    pd.concat(SHAPES[shape](report(28_000)), ignore_index=True).to_parquet(tmp_path / "report.parquet")
    assert n_rows(open_table(tmp_path / "report.parquet")) == 140_000


@pytest.mark.parametrize(
    "frame",
    [
        report().replace("Video", "Total"),
        report().replace("Video", "Total: all products"),
        report().replace("Video", None),
        report().replace("Video", "Total").assign(Note=lambda ads: ads["Campaign"].replace("Total", None)),
        pd.DataFrame({"id": [1, 2, 3, 4], "brand": ["Aral", "Esso", "Shell", "Total"]}),
        pd.DataFrame(
            {"country": ["fi", "no", "dk", "cn"], "people": [5, 5, 6, 1400], "code": [*"abc", None]}
        ),
        pd.DataFrame({"a": [100, 200, 300], "b": [400, 500, 900], "c": ["x", "y", None]}),
        click_log(200).replace("u3", "total"),
    ],
)
def test_rows_that_only_resemble_totals_stay(frame):
    assert n_rows(open_rows(frame, SCHEMA, labelled=True)) == len(frame)


def test_a_report_with_dashes_and_totals_gives_the_clean_rows(tmp_path):
    clean = report()
    clean.loc[3, "Clicks"] = 0
    clean.loc[4, ["Impr.", "Clicks"]] = 0
    written = pd.concat(SHAPES["google"](clean)).astype(object).replace(0, " --").to_csv(index=False)
    (tmp_path / "report.csv").write_text(f'Campaign report\n"March 1, 2026 - March 12, 2026"\n{written}')
    clean.to_csv(tmp_path / "clean.csv", index=False)
    options = {"label": "Clicks", "impressions": "Impr.", "drop": ["Cost"]}
    assert_same_rows(
        *(prepare_data(tmp_path / n, tmp_path, **options).rows for n in ("report.csv", "clean.csv"))
    )
