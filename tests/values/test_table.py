import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from autoctr.dataset.roles.inference import Roles, infer_schema
from autoctr.errors import InputError
from autoctr.io.readers.formats import open_rows, open_table
from autoctr.io.sources.source import store_frame, store_frames
from autoctr.schema import Column, Schema
from autoctr.values.table import as_table
from tests.support import click_log, prepare_data

COLUMNS = {"user": [2**62 + 1, None], "site": ["a", "b"], "tags": [["x", "y"], []]}
TABLE = pa.table(COLUMNS)


class Stream:
    """Like a Polars frame, it has only Arrow's C interface, and views of text."""

    def __arrow_c_stream__(self, requested_schema=None):
        site = pa.DictionaryArray.from_arrays(pa.array([0, 1], pa.uint32()), pa.array("ab", pa.string_view()))
        tags = pa.array(COLUMNS["tags"], pa.large_list(pa.string_view()))
        return pa.table(COLUMNS | {"site": site, "tags": tags}).__arrow_c_stream__(requested_schema)


@pytest.mark.parametrize(
    "frame",
    [
        TABLE,
        TABLE.to_batches()[0],
        Stream(),
        COLUMNS,
        dict(zip(TABLE.column_names, TABLE.columns, strict=True)),
        COLUMNS | {"site": np.array(["a", "b"]), "tags": pd.Series(COLUMNS["tags"])},
        TABLE.to_pandas(types_mapper=pd.ArrowDtype),
        [{"user": 2**62 + 1, "site": "a", "tags": ("x", "y")}, {"tags": [], "site": "b"}],
    ],
)
def test_any_frame_gives_the_same_table(frame, tmp_path):
    assert as_table(frame).content.equals(TABLE)
    assert open_table(store_frame(frame, tmp_path)).head(9).to_pydict() == COLUMNS


def test_a_dict_of_values_is_one_row():
    row = {"user": {"age": 3}, "tags": ["x", "y"]}
    assert as_table(row).content.to_pylist() == [{"user.age": 3, "tags": ["x", "y"]}]


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (np.zeros((2, 2)), "from a ndarray; pass a pandas or Polars frame"),
        ([[1, 2]], "from a list"),
        (pd.Series({"a": 1}), "from a Series"),
        (None, "from a NoneType"),
        ({"a": [1], "b": [1, 2]}, "'a' has 1 values, and 'b' has 2"),
    ],
)
def test_anything_else_is_refused_with_what_is_accepted(frame, message):
    with pytest.raises(InputError, match=message):
        as_table(frame)


def test_bins_are_read_as_pandas_writes_them(tmp_path):
    frame = pd.DataFrame({"age": pd.cut([5, 50, 500], [0, 10, 100])})
    frame.to_csv(tmp_path / "log.csv")
    frame.astype(pd.IntervalDtype()).iloc[:2].to_parquet(tmp_path / "log.parquet")
    written = open_table(tmp_path / "log.csv").head(9)["age"].to_pylist()
    assert open_table(store_frame(frame, tmp_path)).head(9)["age"].to_pylist() == written
    assert open_table(tmp_path / "log.parquet").head(9)["age"][1].as_py() in ("(10, 100]", "(10.0, 100.0]")


def test_no_records_are_no_rows():
    table = open_rows([], Schema(columns=[Column(name="site", role="category")]))
    assert (table.names, sum(map(len, table.batches()))) == (["site"], 0)


TIMES = pd.date_range("2024-01-01", periods=3)


@pytest.mark.parametrize(
    ("index", "added"),
    [
        (pd.Index([7, 3, 5]), {}),
        (pd.Index([7, 3, 5], name="user"), {"user": [7, 3, 5]}),
        (pd.RangeIndex(10, 40, 10, name="user"), {"user": [10, 20, 30]}),
        (pd.Index([0, 1, 0], name="Click"), {}),
        (TIMES, {"index": list(TIMES)}),
        (TIMES.to_period("D").rename("day"), {"day": list(TIMES)}),
        (
            pd.MultiIndex.from_arrays([list("xyz"), list("abc"), TIMES], names=[None, "user", "time"]),
            {"user": list("abc"), "time": list(TIMES)},
        ),
    ],
)
def test_an_index_with_a_name_or_with_times_is_a_column(index, added):
    frame = pd.DataFrame({"click": [0, 1, 0]}, index)
    assert as_table(frame).content.to_pydict() == {"click": [0, 1, 0]} | added


def test_ids_that_parquet_holds_as_a_range_are_a_column(tmp_path):
    pd.DataFrame({"age": [5, 6, 7]}, pd.RangeIndex(1, 4, name="user")).to_parquet(tmp_path / "users.parquet")
    assert open_table(tmp_path / "users.parquet").head(9).to_pydict() == {"age": [5, 6, 7], "user": [1, 2, 3]}


def test_a_time_index_orders_the_split(tmp_path):
    frame = click_log(600).set_index(pd.date_range("2024-01-01", periods=600, freq="h"))
    by_hand = prepare_data(frame.reset_index(), tmp_path).facts.split
    assert prepare_data(frame, tmp_path).facts.split == by_hand
    assert "index" in by_hand


@pytest.mark.parametrize(
    "classes",
    [
        pd.Series([3, 10, 7]),
        pd.Series([3, 10, 7], dtype="Int8"),
        pd.Series([3, 10, 7], dtype="category"),
        pd.Series(["3", "10", "7"]),
        pd.Series(["Books", "toys", "7"], dtype="category"),
        pd.Series([True, False]),
    ],
)
def test_classes_are_predicted_in_the_label_s_type(classes, tmp_path):
    stored = open_table(store_frame(pd.DataFrame({"label": classes.repeat(9), "site": "a"}), tmp_path))
    outputs = infer_schema(stored, Roles(task=["class"])).outputs
    predicted = outputs.columns(np.eye(len(classes)))["label"].tolist()
    assert list(map(repr, predicted)) == list(map(repr, classes.tolist()))


@pytest.mark.parametrize("bad", ["train", "valid", "test"])
def test_an_error_names_the_frame_and_not_its_stored_file(bad, tmp_path):
    frames = {split: click_log(60) for split in ("train", "valid", "test")}
    frames[bad].loc[5, "click"] = 7
    title = "the frame" if bad == "train" else f"the {bad} frame"
    with pytest.raises(InputError, match=f"^{title}, data row 6, column 'click'"):
        prepare_data(store_frames(frames, tmp_path), tmp_path)
