import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from autoctr.data.inference.roles import Roles, infer_schema
from autoctr.data.readers.formats import open_rows, open_table
from autoctr.data.readers.frames import as_table
from autoctr.data.schema import Column, Schema
from autoctr.data.sources.finding import store_frame
from autoctr.errors import InputError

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


def test_maps_are_left_out_of_a_search():
    counts = pa.array([[("a", 1.5)]] * 2, pa.map_(pa.string(), pa.float64()))
    schema = infer_schema(as_table({"click": [0, 1], "counts": counts}), Roles())
    assert schema.named("counts").role == "ignored"
