import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from autoctr.errors import InputError
from autoctr.io.readers.formats import open_table
from autoctr.values.event_lists import unnested, without_events
from autoctr.values.table import BATCH_ROWS, as_table

TIMES = ["2024-01-01 10:00:00", "2024-01-02 11:00:00", "2024-01-03 12:00:00"]
HISTORY = {
    "user": ["a", "b", "c", "d", "e"],
    "name": ["Ann Lee", "Bo", "Cy", "Di", "Ed de Wit"],
    "tags": [["x", "y", "z"], ["x"], ["y", "z"], ["x", "z"], []],
    "joined": ["2020-01-01"] * 5,
    "items": [["1", "2"], [], None, ["3"], ["4", "5", "6"]],
    "seen": [TIMES[:2], [], None, TIMES[2:], TIMES],
    "seconds": [["7", "8"], [], None, ["9"], None],
}
EVENTS = {
    "user": list("aadeee"),
    "name": ["Ann Lee"] * 2 + ["Di"] + ["Ed de Wit"] * 3,
    "items": list("123456"),
    "seen": TIMES * 2,
    "seconds": [*"789", None, None, None],
}


def saved(columns, write, folder):
    def written(cell):
        return write(cell) if isinstance(cell, list) else cell

    pd.DataFrame(columns).map(written).to_csv(folder / "history.csv", index=False)
    return open_table(folder / "history.csv")


@pytest.mark.parametrize("write", [None, str, json.dumps, "|".join, lambda items: str(np.array(items))])
def test_lists_beside_times_are_events_and_other_lists_are_not(write, tmp_path):
    table = saved(HISTORY, write, tmp_path) if write else as_table(HISTORY)
    assert unnested(table).head(100).to_pydict() == EVENTS
    assert without_events(table).names == ["user", "name", "tags", "joined"]


@pytest.mark.parametrize("write", [" ".join, ",".join, str])
def test_unix_times_are_known_for_times(write, tmp_path):
    history = {"user": ["a", "b"], "ids": [["1", "2"], ["3"]], "times": [["1700000009"] * 2, ["1700000001"]]}
    events = unnested(saved(history, write, tmp_path))
    assert events.head(9)["ids"].to_pylist() == ["1", "2", "3"]
    assert events.declared_roles == {"times": "time"}


def test_pandas_timestamps_are_read_as_it_prints_them(tmp_path):
    table = saved({"user": ["a"], "seen": [list(pd.to_datetime(TIMES))]}, str, tmp_path)
    assert unnested(table).head(9)["seen"].to_pylist() == TIMES


def test_plain_dates_and_durations_are_no_events():
    users = {"joined": ["Jan 5, 2024", "Feb 6, 2024"], "at": TIMES[:2], "read_time": [[1.5, 20.0], [3.0]]}
    assert without_events(as_table(users)) is None


def test_a_list_of_ids_is_a_set_and_an_event_is_not_repeated_for_its_tags():
    coupons = {"coupon": [1, 2], "product_ids": [[5, 6], [7]], "tags": [["x"], ["x", "y", "z"]]}
    assert unnested(as_table(coupons)).head(9).to_pydict() == {"coupon": [1, 1, 2], "product_ids": [5, 6, 7]}
    purchases = {"user": [1, 2], "product": [5, 6], "at": TIMES[:2], "tags": [[], ["x", "y"]]}
    assert unnested(as_table(purchases)).head(9)["product"].to_pylist() == [5, 6]


def test_a_list_of_another_length_is_refused_with_its_row():
    table = as_table({"items": [[1, 2, 3]] * 3 + [[1, 2]], "seen": [TIMES] * 4})
    with pytest.raises(InputError, match=r"data row 4, column 'items': this list has 2 .* 'seen' has 3"):
        unnested(table).head(99)


def test_two_kinds_of_events_are_refused():
    with pytest.raises(InputError, match="each kind of event a table of its own"):
        unnested(as_table({"user": [1], "viewed": [TIMES], "bought": [TIMES[:2]]}))


def test_batches_stay_small_however_long_the_lists_and_the_cells_beside_them():
    seen = pa.ListArray.from_arrays([0, 100_000], np.arange(100_000).astype("datetime64[s]"))
    sizes = [len(batch) for batch in unnested(as_table(pa.table({"user": [1], "seen": seen}))).batches()]
    assert sizes == [BATCH_ROWS, 100_000 - BATCH_ROWS]
    first = next(unnested(as_table(pa.table({"bio": ["x" * 100_000], "seen": seen}))).batches())
    assert first.nbytes < 100e6
