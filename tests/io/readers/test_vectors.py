import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from autoctr.errors import InputError
from autoctr.io.inner_columns import spread_nested
from autoctr.io.readers.formats import open_table
from autoctr.schema import Column, Schema
from autoctr.values.nested import with_nested_columns
from autoctr.values.table import as_table
from tests.io.readers.test_formats import tfrecord
from tests.support import assert_same_rows, prepare_data

VECTORS = np.random.default_rng(0).normal(size=(200, 3)).round(3)
FRAME = pd.DataFrame({"click": (VECTORS[:, 0] > 0.3).astype(int), "emb": VECTORS.tolist()})
WRITERS = {
    "log.parquet": FRAME.to_parquet(),
    "narrow.parquet": FRAME.assign(emb=list(VECTORS.astype(np.float32))).to_parquet(),
    "log.jsonl": FRAME.to_json(orient="records", lines=True).encode(),
    "log.tfrecord": tfrecord(FRAME.to_dict("records")),
    "lists.csv": FRAME.to_csv(index=False).encode(),
    "arrays.csv": FRAME.assign(emb=list(VECTORS)).to_csv(index=False).encode(),
}


def schema_of(*names, role="number"):
    return Schema(columns=[Column(name=name, role=role) for name in names])


@pytest.mark.parametrize("name", WRITERS)
def test_a_vector_is_the_same_numbers_in_every_format(name, tmp_path):
    (tmp_path / name).write_bytes(WRITERS[name])
    spread = pd.DataFrame(VECTORS, columns=["emb.1", "emb.2", "emb.3"]).assign(click=FRAME["click"])
    clean = prepare_data(spread, tmp_path)
    assert_same_rows(prepare_data(tmp_path / name, tmp_path).rows, clean.rows)
    tables = (open_table(tmp_path / name), as_table(spread))
    assert_same_rows(*(next(clean.encoder.encode(table, labelled=True)) for table in tables))


@pytest.mark.parametrize(
    ("cells", "names"),
    [
        ([[0.0, 1.0], [1.0, 0.0], None], ["x.1", "x.2"]),
        ([[0.5], [1.0, 2.0]], ["x.1", "x.2"]),
        (pa.array([[0.5, 1]], pa.list_(pa.float32(), 2)), ["x.1", "x.2"]),
        ([[7.0], [3.0, 9.0]], ["x"]),
        ([[7, 8], [3, 9]], ["x"]),
        (["1,234.5", "2,000.5"], ["x"]),
        (["a.b|c", "1.5|2"], ["x"]),
    ],
)
def test_only_lists_of_floats_are_vectors(cells, names):
    assert spread_nested(as_table({"x": cells}), Schema()).names == names


def test_a_vector_with_a_role_of_its_own_stays_whole():
    table = as_table(FRAME)
    assert spread_nested(table, Schema(), ["EMB"]) is table
    assert spread_nested(table, schema_of("emb", role="list")) is table
    assert with_nested_columns(table, schema_of("emb", role="list")) is table


def test_each_cell_is_read_alone():
    cells = [[0.5, 1.5], "[2.5, 3.5]", None, [], [4.5], [None, 5.5], 6.5]
    rows = with_nested_columns(as_table({"x": cells}), schema_of("x.1", "x.2")).head(9)
    found = [[float(cell or "nan") for cell in rows[name].to_pylist()] for name in ("x.1", "x.2")]
    np.testing.assert_equal(found[0], [0.5, 2.5, np.nan, np.nan, 4.5, np.nan, 6.5])
    np.testing.assert_equal(found[1], [1.5, 3.5, np.nan, np.nan, np.nan, 5.5, np.nan])


def test_a_longer_vector_is_refused():
    with pytest.raises(InputError, match=r"data row 1, column 'emb': this vector has 3 numbers.* at most 2"):
        with_nested_columns(as_table(FRAME), schema_of("emb.1", "emb.2")).head(9)


def test_a_struct_serves_a_model_that_was_trained_on_json():
    table = as_table(pa.table({"user": [{"home": {"city": "Oslo"}}, None]}))
    rows = with_nested_columns(table, schema_of("user.home.city", role="category")).head(9)
    assert rows["user.home.city"].to_pylist() == ["Oslo", None]


def test_a_column_after_a_vector_cannot_be_given_by_number():
    with pytest.raises(InputError, match="give column 3 by its name"):
        spread_nested(as_table(FRAME.assign(site="a")), Schema(), ["3"])
