import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import autoctr
from autoctr.data.readers import joining
from autoctr.data.readers.frames import as_table
from autoctr.data.readers.joining import SideTable, joined
from autoctr.data.schema import Join
from tests.support import click_log

EVENTS = click_log(600)
SITES = pd.DataFrame(
    {"site": [f"s{n}" for n in range(27)], "reach": np.arange(27) * 1.5, "kind": list("abc") * 9}
)


@given(st.lists(st.none() | st.integers(0, 12)), st.sets(st.integers(0, 9), min_size=1))
def test_it_is_a_left_join_whatever_type_holds_the_key(keys, known):
    events = as_table({"id": pa.array(keys, pa.float64())})
    side = as_table({"ID": [*map(str, known), None, ""], "square": [*(n * n for n in known), -1, -2]})
    table = joined(events, [SideTable.read(side, Join(file="side.csv"), events.names)])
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
        (SITES.assign(site=SITES["site"].str.upper()), "no 'site' of the data is in"),
        (SITES[["site"]], "nothing to join"),
        (SITES[:0], "is empty"),
    ],
)
def test_a_join_that_cannot_be_right_is_refused(side, message):
    with pytest.raises(autoctr.InputError, match=message):
        autoctr.inspect(EVENTS, join=side)


def test_a_side_table_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(joining, "MAX_BYTES", 100)
    with pytest.raises(autoctr.InputError, match="over the limit"):
        autoctr.inspect(EVENTS, join=SITES)
