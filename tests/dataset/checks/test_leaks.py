import numpy as np
import pandas as pd
import pytest

import autoctr
from autoctr.errors import InputError
from tests.dataset.advice import advised, prepared_with
from tests.support import click_log, prepare_data, real_data, write_splits

FRAME = click_log(2000)
random = np.random.default_rng(0)
NEARLY = (FRAME["click"] + (random.random(2000) < 0.005)) % 2
CLICKED = FRAME["click"] == 1
ORDERS = pd.Series([f"order{row}" for row in range(2000)])


@pytest.mark.parametrize(
    ("cells", "says"),
    [
        (NEARLY.map({0: "left", 1: "bought"}), "alone predicts"),
        (CLICKED ^ (random.random(2000) < 0.05), "alone predicts"),
        (-3.0 * FRAME["click"] + random.random(2000), "alone predicts"),
        (ORDERS.where(NEARLY == 1), "is missing"),
        (pd.Series(pd.date_range("2024-01-01", periods=2000, freq="min")).where(NEARLY == 0), "is missing"),
        (pd.Series(pd.date_range("2024-01-01", periods=2000, freq="min")).where(CLICKED), "is missing"),
        ((CLICKED & (random.random(2000) < 0.1)).astype(int), "another outcome"),
        (
            np.where(CLICKED & (random.random(2000) < 0.05), random.lognormal(size=2000).round(2), 0),
            "another",
        ),
        (ORDERS.where(CLICKED & (random.random(2000) < 0.1)), "another outcome"),
    ],
)
def test_a_certain_leak_stops_a_search(cells, says, tmp_path):
    facts = prepare_data(FRAME.assign(after=cells), tmp_path).facts
    assert facts.leaks == ("after",)
    with pytest.raises(InputError, match=says):
        facts.require_settled()


def test_either_piece_of_advice_settles_a_leak(tmp_path):
    frame = FRAME.assign(**{"col 9": NEARLY, "dwell": FRAME["click"] + random.random(2000)})
    facts = prepared_with(frame, tmp_path).facts
    dropped = prepared_with(frame, tmp_path, drop=advised(facts, "--drop")).facts
    assert (dropped.objections, dropped.warnings, "col 9" in dropped.column_aucs) == ((), (), False)
    roles = dict(role.split("=") for role in advised(facts, "--role"))
    kept = prepared_with(frame, tmp_path, roles=roles).facts
    assert (kept.objections, kept.column_aucs) == ((), facts.column_aucs)


def test_inspect_says_that_a_search_will_stop_and_its_schema_keeps_no_leak(tmp_path):
    frame = FRAME.assign(after=NEARLY)
    found = autoctr.inspect(frame)
    assert "A search will stop" in repr(found)
    assert "after" not in prepared_with(frame, tmp_path, schema=found.schema).facts.column_aucs


def test_a_leak_of_rare_clicks_is_seen_within_one_bucket(tmp_path):
    score = np.random.default_rng(0).random(2000)
    frame = FRAME.assign(click=(score > 0.99).astype(int), score=score)
    assert prepare_data(frame, tmp_path).facts.leaks == ("score",)


@pytest.mark.parametrize(
    "cells",
    [
        np.where(CLICKED & (random.random(2000) < 0.2), "cart", random.choice(["view", "hover"], 2000)),
        ~CLICKED & (random.random(2000) < 0.3),
        random.random(2000) + (CLICKED & (random.random(2000) < 0.5)),
    ],
    ids=["action", "dismissed", "dwell"],
)
def test_what_honest_columns_also_do_is_only_warned_of(cells, tmp_path):
    facts = prepare_data(FRAME.assign(**{"col 9": cells}), tmp_path).facts
    (warning,) = facts.warnings
    assert (warning.endswith("--drop 'col 9'"), facts.objections) == (True, ())


def test_kuairands_other_outcomes_stop_a_search_and_strong_honest_columns_do_not(tmp_path):
    facts = prepare_data(real_data("kuairand") / "valid.parquet", tmp_path, label="is_click").facts
    assert facts.leaks == ("long_view", "play_time_ms")
    assert not prepare_data(real_data("census") / "valid.csv.gz", tmp_path, label="never_married").facts.leaks


def item_log(seed, n_items=300):
    """Items differ in appeal and in how often they are shown. Returns the rows, and each item's true rate."""
    random = np.random.default_rng(seed)
    rates = random.beta(2, 10, n_items)
    items = (n_items * random.random(4000) ** 2).astype(int)
    columns = {
        "item": items,
        "slot": random.integers(4, size=4000),
        "click": random.random(4000) < rates[items],
    }
    return pd.DataFrame(columns), rates


STATISTICS = {
    "mean": lambda clicks, n: clicks / n,
    "rounded": lambda clicks, n: (clicks / n).round(2),
    "percent": lambda clicks, n: (100 * clicks / n).round().astype(int),
    "smoothed": lambda clicks, n: ((clicks + 3) / (n + 20)).round(4),
    "clicks": lambda clicks, n: clicks,
    "log_clicks": lambda clicks, n: np.log1p(clicks),
}


@pytest.mark.parametrize(("seed", "n_items"), [(0, 40), (1, 300), (2, 1500)])
def test_a_side_tables_statistics_of_the_logs_own_labels_stop_a_search(seed, n_items, tmp_path):
    log, rates = item_log(seed, n_items)
    totals = log.groupby("item")["click"].agg(["sum", "size"])
    earlier = np.random.default_rng(seed).binomial(200, rates) / 200
    side = pd.DataFrame({name: of(totals["sum"], totals["size"]) for name, of in STATISTICS.items()})
    side = side.assign(shown=totals["size"], true=rates[totals.index], earlier=earlier[totals.index])
    facts = prepared_with(log, tmp_path, join={"item": side.reset_index()}).facts
    assert set(facts.leaks) - {"log_clicks"} == set(STATISTICS) - {"log_clicks"}


def test_a_mean_by_two_columns_or_of_the_training_file_alone_stops_a_search(tmp_path):
    log, _ = item_log(0, 60)
    paired = log.assign(x=log.groupby(["item", "slot"])["click"].transform("mean"))
    assert prepare_data(paired, tmp_path).facts.leaks == ("x",)
    log["x"] = log["item"].map(log[:2000].groupby("item")["click"].mean())
    folder = write_splits(tmp_path / "set", train=log[:2000], valid=log[2000:])
    assert prepare_data(folder, tmp_path).facts.leaks == ("x",)


def test_a_mean_of_an_amount_stops_a_search(tmp_path):
    log, rates = item_log(0)
    spend = log.pop("click") * np.random.default_rng(0).lognormal(3, 1.5, len(log)).round(2)
    log = log.assign(spend=spend, x=spend.groupby(log["item"]).transform("mean"), true=rates[log["item"]])
    assert prepare_data(log, tmp_path, label="spend").facts.leaks == ("x",)


@pytest.mark.parametrize("scale", [1, 1000])
def test_a_reports_own_ctr_and_cost_stop_a_search(scale, tmp_path):
    random = np.random.default_rng(scale)
    shown, rates = scale * random.integers(50, 700, 200), random.lognormal(-3.3, 0.5, 200)
    clicks = random.binomial(shown, rates)
    leaks = {
        "CTR": [f"{rate:.2%}" for rate in clicks / shown],
        "x": (clicks / shown).round(2),
        "Cost": (clicks * random.lognormal(0, 0.4, 200)).round(2),
    }
    honest = {"forecast": rates * random.lognormal(0, 0.1, 200), "Max. CPC": rates + random.random(200)}
    report = pd.DataFrame({"ad": np.arange(200) % 10, "shown": shown, "clicks": clicks, **leaks, **honest})
    assert prepare_data(report, tmp_path, impressions="shown").facts.leaks == tuple(leaks)
