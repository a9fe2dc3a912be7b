import re
import shlex

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import autoctr
from autoctr.api.data_options import DataOptions
from autoctr.api.reading import read_data
from autoctr.io.sources.side_tables import read_side_table
from autoctr.schema import Join, Schema
from autoctr.tuning.observer import Observer
from autoctr.values.joins import joined
from autoctr.values.table import as_table
from tests.support import click_log

EVENTS = click_log(600)
SITES = pd.DataFrame(
    {"site": [f"s{n}" for n in range(27)], "reach": np.arange(27) * 1.5, "kind": list("abc") * 9}
)


RANDOM = np.random.default_rng(0)
SALES = pd.DataFrame(
    {name: RANDOM.integers(n, size=900) for name, n in (("item_id", 30), ("store", 4), ("click", 2))}
)
ITEMS = pd.DataFrame({"item_id": range(30), "price": RANDOM.random(30).round(2)}).sample(
    frac=1, random_state=0
)
PRICES = (
    SALES[["item_id", "store"]].drop_duplicates().assign(price=lambda rows: RANDOM.random(len(rows)).round(2))
)


def read(events, join):
    """The events with their side tables, as a search sees them."""
    table = read_data(events, DataOptions(join=join), Observer()).source.splits["train"]
    return table.head(10**6).to_pandas()


def prices(events, join):
    return read(events, join)["price"].astype(float).tolist()


def saved(folder, **frames):
    """With the index, as pandas writes by default, in a folder whose name needs quoting."""
    (folder / "my data").mkdir()
    for name, frame in frames.items():
        frame.reset_index(drop=True).to_csv(folder / "my data" / f"{name}.csv")
    return [folder / "my data" / f"{name}.csv" for name in frames]


def advised(events, join):
    with pytest.raises(autoctr.InputError) as caught:
        read(events, join)
    return shlex.split(re.search(r"--join ('[^']*'|\S+)", str(caught.value))[1])


@given(st.lists(st.none() | st.integers(0, 12), min_size=1), st.sets(st.integers(0, 9), min_size=1))
def test_it_is_a_left_join_whatever_type_holds_the_key(keys, known):
    events = as_table({"id": pa.array(keys, pa.float64())})
    side = as_table({"ID": [*map(str, known), None, ""], "square": [*(n * n for n in known), -1, -2]})
    table = joined(events, [read_side_table(side, Join(file="side.csv", column="id"), events)])
    found = [cell for batch in table.batches() for cell in batch["square"].to_pylist()]
    assert found == [key * key if key in known else None for key in keys]
    assert list(table.unmatched.values()) == [found.count(None) / max(1, len(keys))]


@pytest.mark.parametrize(
    "save",
    [
        lambda path: SITES.to_csv(path, index=False),
        lambda path: SITES.rename(columns={"site": " SITE"}).to_csv(path, index=False, sep=";", decimal=","),
        lambda path: path.write_text("Our sites\n\n" + SITES[::-1].to_csv(index=False) + ",,\n,,\n"),
    ],
)
def test_a_side_table_as_users_save_it_gives_what_a_join_by_hand_does(save, tmp_path):
    save(tmp_path / "sites.csv")
    found = autoctr.inspect(EVENTS, join=tmp_path / "sites.csv")
    by_hand = autoctr.inspect(EVENTS.merge(SITES, how="left"))
    assert found.facts.column_aucs == by_hand.facts.column_aucs
    assert found.frame()["role"].tolist() == by_hand.frame()["role"].tolist()
    share = 1 - EVENTS["site"].isin(SITES["site"]).mean()
    assert any(f"{share:.1%} of the rows have no match in sites.csv" in note for note in found.facts.notes)


def test_a_key_can_be_named_a_clashing_column_is_renamed_and_joins_chain(tmp_path):
    SITES.rename(columns={"site": "id", "reach": "price"}).to_csv(tmp_path / "sites.csv", index=False)
    kinds = pd.DataFrame({"kind": list("abc"), "tier": ["low", "low", "high"]})
    found = autoctr.inspect(EVENTS, join=[f"{tmp_path}/sites.csv:site=id", kinds])
    assert found.frame()["column"].tolist()[-3:] == ["sites.price", "kind", "tier"]
    again = autoctr.inspect(EVENTS, schema=found.schema)
    assert again.facts.column_aucs == found.facts.column_aucs


@pytest.mark.parametrize(
    ("side", "message"),
    [
        (SITES.iloc[[0, 1, 2, 1]], "'s1' as its 'site' in data rows 2 and 4"),
        (SITES.rename(columns={"site": "id"}), "shares no column with the data; name the key"),
        (SITES.rename(columns={"reach": "price"}), "shares the columns 'site', 'price'"),
        (SITES.assign(site="x" + SITES["site"]), "no 'site' of the data is in"),
        (SITES[["site"]], "nothing to join"),
        (SITES[:0], "is empty"),
    ],
)
def test_a_join_that_cannot_be_right_is_refused(side, message):
    with pytest.raises(autoctr.InputError, match=message):
        autoctr.inspect(EVENTS, join=side)


def test_a_side_table_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("autoctr.values.joins.MAX_BYTES", 100)
    with pytest.raises(autoctr.InputError, match="over the limit"):
        autoctr.inspect(EVENTS, join=SITES)


@pytest.mark.parametrize("side", [ITEMS, PRICES], ids=["one column", "two columns"])
def test_the_key_is_found_by_name_and_is_never_the_row_number(side, tmp_path):
    log, table = saved(tmp_path, log=SALES, side=side)
    assert prices(log, table) == SALES.merge(side, how="left")["price"].tolist()
    assert read_data(log, DataOptions(join=table), Observer()).schema.named("side.column1").role == "ignored"


def test_several_columns_can_be_named_in_each_way(tmp_path):
    log, side = saved(tmp_path, log=SALES, side=PRICES.rename(columns={"store": "shop"}))
    expected = SALES.merge(PRICES, how="left")["price"].tolist()
    assert prices(log, f"{side}:item_id, store=shop") == expected
    assert prices(log, {("store", "item_id"): PRICES}) == prices(log, {"item_id,store": PRICES}) == expected
    found = autoctr.inspect(log, join=f"{side}:item_id,store=shop")
    (tmp_path / "schema.yaml").write_text(Schema.read(found.schema).to_yaml())
    assert autoctr.inspect(log, schema=tmp_path / "schema.yaml").facts.column_aucs == found.facts.column_aucs


pairs = st.tuples(st.none() | st.integers(0, 3), st.none() | st.integers(0, 3))


@given(st.lists(pairs, min_size=1), st.sets(pairs))
def test_a_key_of_two_columns_matches_only_where_both_do(keys, known):
    known = list(known | {(0, 1)})
    events = as_table([{"a": a, "b": b} for a, b in keys])
    side = as_table([{"b": b, "a": a, "row": row} for row, (a, b) in enumerate(known)])
    table = joined(events, [read_side_table(side, Join(file="side.csv", column="a,b"), events)])
    expected = [known.index(key) if key in known and None not in key else None for key in keys]
    assert table.head(len(keys))["row"].to_pylist() == expected


@pytest.mark.parametrize(
    ("log", "side", "named"),
    [
        (SALES, ITEMS.rename(columns={"item_id": "sku"}), ""),
        (SALES.reset_index(names="id"), ITEMS.rename(columns={"item_id": "id"}), ""),
        (SALES.reset_index(), ITEMS.reset_index(), ""),
        (SALES, ITEMS.assign(store=1), ""),
        (SALES, ITEMS, ":column1"),
        (SALES, PRICES, ":item_id"),
    ],
)
def test_the_advice_on_a_doubtful_key_gives_the_right_join(log, side, named, tmp_path):
    log, items = saved(tmp_path, log=log, items=side)
    expected = SALES.merge(PRICES if side is PRICES else ITEMS, how="left")["price"].tolist()
    assert prices(log, advised(log, f"{items}{named}")) == expected


def test_a_table_that_matches_hardly_any_row_needs_its_key_named(tmp_path):
    log, side = saved(tmp_path, log=SALES, side=ITEMS[:1])
    assert read(log, advised(log, side))["price"].count() == len(SALES.merge(ITEMS[:1]))


@pytest.mark.parametrize(
    ("in_log", "in_side"),
    [
        (lambda ids: ids, lambda ids: ids.map("{:05}".format)),
        (lambda ids: ids.map("é{}".format), lambda ids: ids.map("E\N{COMBINING ACUTE ACCENT}{}".format)),
        (lambda ids: pd.to_datetime(ids, unit="D"), lambda ids: pd.to_datetime(ids, unit="D").astype(str)),
    ],
)
def test_keys_match_however_each_table_writes_them(in_log, in_side):
    log, side = (
        SALES.assign(item_id=in_log(SALES["item_id"])),
        ITEMS.assign(item_id=in_side(ITEMS["item_id"])),
    )
    assert prices(log, side) == SALES.merge(ITEMS, how="left")["price"].tolist()


def test_keys_that_differ_only_in_case_or_zeros_stay_apart():
    side = pd.DataFrame({"key": ["a", "A", "7", "07"], "price": [1, 2, 3, 4]})
    assert prices(pd.DataFrame({"key": ["07", "A", "7", "a"], "click": [0, 1, 0, 1]}), side) == [4, 2, 3, 1]


@pytest.mark.parametrize("name", ["price", "store"])
def test_a_bad_cell_is_found_in_the_side_table(name, tmp_path):
    cells = ITEMS.rename(columns={"price": name}).astype({name: str}).reset_index(drop=True)
    cells.loc[16, name] = "1.23457E+11"
    log, items = saved(tmp_path, log=SALES, items=cells)
    roles = {"price" if name == "price" else "items.store": "category"}
    with pytest.raises(autoctr.InputError, match=f"items.csv, data row 17, column '{name}': this id"):
        autoctr.inspect(log, join=f"{items}:item_id", roles=roles)


@pytest.mark.parametrize("spoilt", ["log", "items"])
def test_keys_that_lost_digits_are_refused_in_the_table_that_has_them(spoilt, tmp_path):
    frames = {"log": SALES, "items": ITEMS}
    frames = {name: rows.assign(item_id=rows["item_id"] + 2**60) for name, rows in frames.items()}
    log, items = saved(tmp_path, **frames | {spoilt: frames[spoilt].astype({"item_id": float})})
    with pytest.raises(
        autoctr.InputError, match=f"{spoilt}.csv, data row 1, column 'item_id': this id has lost"
    ):
        autoctr.inspect(log, join=items)
