"""What the search for features finds, what it must not see, and what it refuses."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from autoctr.dataset.facts import FoundFeature
from autoctr.dataset.feature_search import sets
from autoctr.errors import InputError
from autoctr.tasks.ranking_metrics import auc
from tests.grocer import at, built_rows, grocer, prepared_from

MATCH = "purchases by this household of this coupon's products, last 90 days"
SOME = [
    MATCH,
    "time since the last of the purchases by this household",
    "mean price of the purchases of this coupon's products",
    "purchases by this household of this coupon's aisles, against chance",
    "number of this coupon's products",
]


def named(*names):
    return [FoundFeature(name=name, loss_saved=1, standard_error=0) for name in names]


def prepared_grocer(tables, folder, names=None, **options):
    log, given = tables.write(folder)
    return prepared_from(log, folder, names and named(*names), **given | options)


def names_in(prepared):
    return [feature.name for feature in prepared.facts.features]


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return prepared_grocer(grocer(), tmp_path_factory.mktemp("clean"), SOME)


def test_the_match_of_two_keys_is_found_through_a_set_and_a_side_table(tmp_path):
    prepared = prepared_grocer(grocer(), tmp_path)
    best = prepared.facts.features[0]
    assert "by this household" in best.name
    assert "of this coupon's" in best.name
    assert best.loss_saved > 3 * best.standard_error
    held_out = slice(prepared.facts.n_train, None)
    assert abs(auc(prepared.rows.labels[held_out], built_rows(prepared)[best.name][held_out]) - 0.5) > 0.25
    notes = " ".join(prepared.facts.notes)
    assert "coupon_products.csv gives each 'coupon_id' a set of 'product_id', 'aisle'" in notes
    assert "purchases.csv has 12,000 events, at 'bought_at'" in notes


@pytest.mark.parametrize("seed", range(3))
def test_noise_keeps_no_feature_even_if_events_record_each_outcome_at_its_rows_time(tmp_path, seed):
    tables = grocer(seed=seed, is_noise=True)
    redeemed = tables.log[tables.log["redeemed"] == 1].merge(tables.coupon_products, on="coupon_id")
    outcomes = redeemed.rename(columns={"sent_at": "bought_at"}).assign(price=1000.0)
    tables.purchases = pd.concat([tables.purchases, outcomes[tables.purchases.columns]])
    assert not names_in(prepared_grocer(tables, tmp_path))


def test_no_feature_is_chosen_beside_a_column_that_leaks(tmp_path):
    tables = grocer(1500, 3000)
    tables.log["used"] = tables.log["redeemed"]
    facts = prepared_grocer(tables, tmp_path).facts
    assert (facts.leaks, facts.features) == (("used",), ())
    assert "Built features are judged once the leak is settled." in facts.notes


def test_later_events_change_no_earlier_rows_features(tmp_path, clean):
    tables, others, cut = grocer(), grocer(seed=1).purchases, at(185)
    tables.purchases = pd.concat(
        [tables.purchases[tables.purchases["bought_at"] < cut], others[others["bought_at"] >= cut]]
    )
    changed = built_rows(prepared_grocer(tables, tmp_path, SOME))
    is_earlier = clean.times <= cut.timestamp()
    for name, values in built_rows(clean).items():
        np.testing.assert_equal(changed[name][is_earlier], values[is_earlier])
    assert (changed[MATCH] != built_rows(clean)[MATCH]).any()


def respelled(tables):
    tables.purchases.columns = ["Bought At", "HOUSEHOLD_ID", "Product ID", "price"]
    tables.purchases = tables.purchases.rename(columns={"Bought At": "bought_at"})


def shuffled(tables):
    tables.purchases = tables.purchases.sample(frac=1, random_state=0)
    tables.coupon_products = pd.concat([tables.coupon_products] * 2).sample(frac=1, random_state=0)


def with_other_dates(tables):
    tables.purchases["bought_at"] = tables.purchases["bought_at"].dt.strftime("%d/%m/%Y %H:%M:%S")


def with_floats_and_gaps(tables):
    gap = pd.DataFrame({"household_id": [1.0], "product_id": [2.0], "price": [3.0]})
    tables.purchases = pd.concat([tables.purchases, gap])


def with_a_mistyped_year(tables):
    tables.purchases.loc[len(tables.purchases)] = [pd.Timestamp("2042-01-01"), 1, 2, 3.0]


def with_a_key_named_alike(tables):
    tables.purchases = tables.purchases.rename(columns={"household_id": "householdNumber"})


@pytest.mark.parametrize(
    "change",
    [
        respelled,
        shuffled,
        with_other_dates,
        with_floats_and_gaps,
        with_a_mistyped_year,
        with_a_key_named_alike,
    ],
)
def test_tables_as_users_save_them_give_the_same_features(tmp_path, clean, change):
    tables = grocer()
    change(tables)
    prepared = prepared_grocer(tables, tmp_path, SOME)
    for name, values in built_rows(prepared).items():
        np.testing.assert_allclose(values, built_rows(clean)[name], atol=0.01)
    graph = prepared.encoder.graph
    assert graph.latest_of(graph.event_tables[0]) <= at(200).timestamp()


def visits_and_outcomes(shift, n_rows=2000):
    """Each visitor has one row, and an event this long after it if it was clicked."""
    random = np.random.default_rng(0)
    log = pd.DataFrame({"shown_at": at(np.sort(random.uniform(0, 100, n_rows))), "visitor_id": range(n_rows)})
    log = log.assign(slot=random.choice(list("abc"), n_rows), click=random.integers(2, size=n_rows))
    clicked = log[log["click"] == 1]
    return log, pd.DataFrame(
        {"visitor_id": clicked["visitor_id"], "time": clicked["shown_at"] + pd.Timedelta(shift)}
    )


def test_an_event_that_is_dated_only_by_its_day_is_not_seen_on_that_day(tmp_path):
    log, events = visits_and_outcomes("1s")
    prepared = prepared_from(log, tmp_path, join_many=events.assign(time=events["time"].dt.floor("D")))
    assert not names_in(prepared)


def test_outcomes_that_are_dated_too_early_stop_a_search_and_a_delay_hides_them(tmp_path):
    log, events = visits_and_outcomes("-2h")
    events.to_csv(tmp_path / "orders.csv", index=False)

    def facts(suffix):
        return prepared_from(log, tmp_path / f"try{suffix}", join_many=f"{tmp_path}/orders.csv{suffix}").facts

    [objection] = facts("").objections
    assert "orders.csv may hold the outcomes" in objection
    assert not facts("@3h").features
    assert facts("@0").features
    assert not facts("@0").objections


def test_outcomes_with_no_time_stop_a_search(tmp_path):
    log, events = visits_and_outcomes("0s")
    prepared = prepared_from(log, tmp_path, join_many=events[["visitor_id"]].assign(shop="north"))
    assert "Give its rows the time at which each was known" in prepared.facts.objections[0]


def test_validation_rows_lack_fresh_events_where_test_rows_do(tmp_path, clean):
    tables, facts = grocer(), clean.facts
    test_start = pd.Timestamp(clean.times[facts.n_train + facts.n_valid :].min(), unit="s")
    valid_start = pd.Timestamp(clean.times[facts.n_train :].min(), unit="s")
    rows = []
    for end in (test_start, valid_start):
        cut = replace(tables, purchases=tables.purchases[tables.purchases["bought_at"] < end])
        rows.append(built_rows(prepared_grocer(cut, tmp_path / str(len(rows)), [MATCH]))[MATCH])
    n_held_in = facts.n_train + facts.n_valid
    np.testing.assert_equal(rows[0][:n_held_in], rows[1][:n_held_in])


def test_a_key_may_have_several_columns_and_other_names(tmp_path):
    random = np.random.default_rng(0)
    log = pd.DataFrame(random.integers(12, size=(3000, 3)), columns=["user_id", "shop_id", "slot_id"])
    worth = pd.DataFrame(random.integers(12, size=(6000, 3)), columns=["u", "shop_id", "slot_id"])
    worth["spend"] = random.normal(size=(12, 12, 12))[tuple(worth.to_numpy().T)]
    means = worth.groupby(["u", "shop_id", "slot_id"])["spend"].mean()
    log["click"] = (
        means.reindex(pd.MultiIndex.from_frame(log)).fillna(0).to_numpy() > random.normal(size=3000)
    ) * 1
    prepared = prepared_from(log, tmp_path, join_many={"user_id=u,shop_id,slot_id": worth})
    assert names_in(prepared)[0] == "mean of this user and shop and slot's spends"


def test_days_that_are_plain_numbers_order_events_too(tmp_path):
    tables = grocer()
    for frame, name in ((tables.log, "sent_at"), (tables.purchases, "bought_at")):
        frame.insert(0, "day", (frame.pop(name) - at(0)).dt.days)
    prepared = prepared_grocer(tables, tmp_path, roles={"day": "number"})
    assert "of this coupon's" in names_in(prepared)[0]


def test_an_items_age_is_found_from_a_joined_time(tmp_path):
    random = np.random.default_rng(0)
    items = pd.DataFrame({"item_id": range(1500), "published_at": at(np.linspace(0, 100, 1500))})
    ages = random.exponential(2, 4000)
    log = pd.DataFrame({"item_id": random.integers(1500, size=4000)})
    log["shown_at"] = items["published_at"].to_numpy()[log["item_id"]] + (at(ages) - at(0))
    log["click"] = (random.random(4000) < 0.6 * np.exp(-ages)) * 1
    assert names_in(prepared_from(log, tmp_path, join=items)) == ["time from published_at to shown_at"]


def without_log_time(tables):
    del tables.log["sent_at"]


def with_numbered_days(tables):
    tables.purchases["day"] = (tables.purchases.pop("bought_at") - at(0)).dt.days


def with_two_times(tables):
    tables.purchases["delivered_at"] = tables.purchases["bought_at"] + pd.Timedelta("2D")


def with_other_coupons(tables):
    tables.coupon_products["coupon_id"] += 1000


def with_no_key(tables):
    tables.purchases = tables.purchases[["bought_at", "price"]]


def with_only_later_events(tables):
    tables.purchases["bought_at"] += pd.Timedelta("300D")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (without_log_time, "purchases.csv has the time 'bought_at', and the data's rows have none"),
        (with_numbered_days, "only one of that and the data's 'sent_at' holds dates"),
        (with_two_times, r"name the one at which all of a row is known, as in --join-many .*:bought_at"),
        (with_other_coupons, "no 'coupon_id' of the data is in coupon_products.csv"),
        (with_no_key, "purchases.csv shares no key with the data"),
        (with_only_later_events, "no training row has an earlier event"),
    ],
)
def test_a_table_that_cannot_be_linked_is_refused_with_the_cause(tmp_path, change, message):
    tables = grocer(n_rows=400, n_events=400)
    change(tables)
    with pytest.raises(InputError, match=message):
        prepared_grocer(tables, tmp_path)


def test_a_join_that_would_explode_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sets, "MAX_LOOKUPS", 500)
    with pytest.raises(InputError, match="gives one 'coupon_id' up to 3 values of 'product_id'"):
        prepared_grocer(grocer(n_rows=400, n_events=400), tmp_path)


def test_a_side_table_with_repeated_keys_names_the_flag(tmp_path):
    log, options = grocer(n_rows=400, n_events=400).write(tmp_path)
    with pytest.raises(InputError, match=r"--join-many \S*purchases.csv"):
        prepared_from(log, tmp_path, label="redeemed", join=options["join_many"][0])
