import json

import numpy as np
import pandas as pd
import pytest

import autoctr
from autoctr.api.data_options import DataOptions
from autoctr.api.load import with_newer_tables
from autoctr.api.model import Model
from autoctr.api.reading import read_data
from autoctr.dataset.preparing import prepare
from autoctr.features.encoder import Encoder
from autoctr.runtime.plan import ScoringPlan
from autoctr.serving import RequestScorer
from autoctr.tuning.observer import Observer
from tests.brief_model import brief_model

RANDOM = np.random.default_rng(0)
ITEMS = pd.DataFrame(
    {
        "item_id": range(40),
        "price": RANDOM.uniform(500, 3000, 40).round(1),
        "listed": pd.Timestamp("2024-01-01") + pd.to_timedelta(RANDOM.integers(300, size=40), "D"),
        "brand": RANDOM.choice(list("abc"), 40),
    }
)
STOCK = pd.DataFrame(
    [(item, store, RANDOM.random()) for item in range(40) for store in "xyz"],
    columns=["item_id", "store", "stock"],
)
LOG = STOCK.drop(columns="stock").sample(900, replace=True, random_state=0, ignore_index=True)
LOG["click"] = RANDOM.integers(2, size=len(LOG))
ROWS = LOG.drop(columns="click")[:60]


def by_hand(rows, items=ITEMS):
    return rows.merge(items, how="left").merge(STOCK, how="left")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The items come from a German spreadsheet, so a row's own values are written otherwise."""
    folder = tmp_path_factory.mktemp("sides")
    german = ITEMS.assign(
        price=ITEMS["price"].map(lambda price: f"{price:_.1f}".replace(".", ",").replace("_", "."))
    )
    german.to_csv(folder / "items.csv", index=False, sep=";", date_format="%d.%m.%Y")
    LOG.to_csv(folder / "log.csv", index=False)
    STOCK.to_csv(folder / "stock.csv", index=False)
    options = DataOptions(join=[folder / "items.csv", folder / "stock.csv"], split_by="random")
    reading = read_data(folder / "log.csv", options, Observer())
    return brief_model(prepare(reading.source, reading.schema, 0, folder / "data"))


@pytest.fixture
def model(trained):
    return Model(trained.plan.copy())


def with_tables(model, join):
    return Model(with_newer_tables(model.plan, join))


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_key_of_two_columns_is_joined_in_rows_requests_and_rankings(model):
    expected = model.predict(by_hand(ROWS))
    assert_close(model.predict(ROWS), expected)
    assert_close(RequestScorer(model.plan).predict(ROWS.to_dict("records")), expected)
    is_x = ROWS["store"] == "x"
    assert_close(model.rank({"store": "x"}, ROWS.loc[is_x, ["item_id"]]), expected[is_x])
    with pytest.raises(autoctr.InputError, match=r"no column 'store', by which stock\.csv is joined"):
        model.predict(ROWS.drop(columns="store"))


@pytest.mark.parametrize("given", [{"price": 612.75}, {"listed": "2024-03-04"}, {"brand": "c"}, {"stock": 9}])
def test_a_value_of_one_row_changes_no_other(model, given, tmp_path):
    expected = model.predict(ROWS)
    expected[0] = model.predict(by_hand(ROWS[:1]).assign(**given))[0]
    records = ROWS.to_dict("records")
    records[0] |= given
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, records)))
    pd.DataFrame(records).to_csv(tmp_path / "rows.csv", index=False)
    for rows in (records, pd.DataFrame(records), tmp_path / "rows.csv"):
        assert_close(model.predict(rows), expected)
    assert_close(model.predict(tmp_path / "rows.jsonl")[1:], expected[1:])
    assert_close(RequestScorer(model.plan).predict(records), expected)


def test_a_ranking_takes_given_values_from_the_context_and_fills_the_candidates_gaps(model):
    items = [{"item_id": 1}, {"item_id": 2}]
    for context, candidates in [
        ({"store": "x", "price": 700.0}, items),
        ({"item_id": 1}, [{"store": "x", "price": 700.0}, {"store": "y"}]),
        ({"store": "x", "item_id": 9}, items),
    ]:
        assert_close(model.rank(context, candidates), model.predict([context | row for row in candidates]))


def test_a_newer_table_updates_and_adds_rows_and_keeps_those_that_it_lacks(model, tmp_path):
    newer = ITEMS[5:].assign(price=ITEMS["price"] / 500)
    newer.loc[40] = [99, 1.234, pd.Timestamp("2024-03-04"), "a"]
    rows = pd.concat([ROWS, ROWS[:1].assign(item_id=99)])
    expected = model.predict(by_hand(rows, pd.concat([ITEMS[:5], newer])))
    newer.assign(item_id=newer["item_id"].map("{:04}".format)).to_parquet(tmp_path / "newer.parquet")
    model = with_tables(model, [tmp_path / "newer.parquet", STOCK[::2]])
    assert_close(model.predict(rows), expected)
    model.plan.encoder.save(tmp_path)
    assert_close(Model(ScoringPlan(Encoder.load(tmp_path), model.plan.parts)).predict(rows), expected)


def test_a_newer_table_may_call_its_key_otherwise(model):
    newer = ITEMS.assign(price=900.0)
    expected = model.predict(by_hand(ROWS, newer))
    model = with_tables(model, {"item_id=sku": newer.rename(columns={"item_id": "sku"})})
    assert_close(model.predict(ROWS), expected)


@pytest.mark.parametrize(
    ("newer", "message"),
    [
        (ITEMS.drop(columns="price"), "has no column 'price', which the model had from items.csv"),
        (ITEMS.assign(price=[9, *(f"{n} or so" for n in range(39))]), "side frame, data row .* not a number"),
        (ITEMS.assign(price=None), "has no value in 'price'"),
        (ITEMS.assign(item_id=ITEMS["item_id"].map("sku-{}".format)), "before their digits"),
        (ITEMS.assign(item_id=2.0**60 * (1 + ITEMS["item_id"])), "row 1, column 'item_id': this id has lost"),
        (ITEMS.rename(columns={"item_id": "sku"}), "the key of none"),
    ],
)
def test_a_newer_table_that_cannot_be_right_is_refused(model, newer, message):
    with pytest.raises(autoctr.InputError, match=message):
        with_tables(model, newer)


def test_a_given_number_is_not_read_by_the_side_tables_notation(model):
    rows = ROWS.assign(price=pd.Series({0: 1.234}))
    assert_close(model.predict(rows)[0], model.predict(rows[:1])[0])


def test_a_newer_table_s_blanks_change_nothing_and_cents_for_dollars_are_refused(model):
    before = model.predict(ROWS)
    with_gaps = ITEMS.assign(price=ITEMS["price"].mask(ITEMS.index % 8 == 0))
    np.testing.assert_array_equal(with_tables(model, with_gaps).predict(ROWS), before)
    with pytest.raises(autoctr.InputError, match="100 times the model's values of 'price'"):
        with_tables(model, ITEMS.assign(price=100 * ITEMS["price"]))
