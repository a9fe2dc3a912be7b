import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from autoctr.dataset.roles.inference import Roles, infer_schema
from autoctr.errors import InputError
from autoctr.io.inner_columns import spread_nested
from autoctr.io.readers.formats import open_table
from autoctr.schema import Column, Schema
from autoctr.values.nested import with_nested_columns
from autoctr.values.parsing import parse_table, with_fields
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


random = np.random.default_rng(0)
FLAT = pd.DataFrame(
    {
        "click": np.arange(300) % 2,
        "device.kind": random.choice(["phone", "desk"], 300),
        "params.campaign": random.choice(["spring", "brand", "promo"], 300),
        "params.wait_msec": random.integers(1, 90_000, 300),
        "items.id": [random.choice(list("abcdef"), random.integers(1, 4)).tolist() for _ in range(300)],
    }
)


def events(params):
    return [
        {
            "click": click,
            "device": {"kind": kind},
            "params": params(campaign, wait),
            "items": [{"id": item} for item in items],
        }
        for click, kind, campaign, wait, items in zip(*(FLAT[name].tolist() for name in FLAT), strict=True)
    ]


GA4 = events(
    lambda campaign, wait: [
        {"key": "campaign", "value": {"string_value": campaign, "int_value": None}},
        {"key": "wait_msec", "value": {"int_value": wait}},
    ]
)
PAIRS = events(
    lambda campaign, wait: [{"Name": "campaign", "Value": campaign}, {"Name": "wait_msec", "Value": wait}]
)


def as_json(path, rows):
    path.write_text("\n".join(map(json.dumps, rows)))


def with_map(path):
    maps = [{"campaign": campaign, "wait_msec": str(wait)} for campaign, wait in FLAT.iloc[:, 2:4].values]
    cells = pa.array(maps, pa.map_(pa.string(), pa.string()))
    pq.write_table(pa.Table.from_pylist(GA4).set_column(2, "params", cells), path)


OBJECT_WRITERS = {
    "ga4.json": lambda path: as_json(path, GA4),
    "pairs.json": lambda path: as_json(path, PAIRS),
    "ga4.parquet": lambda path: pq.write_table(pa.Table.from_pylist(GA4), path),
    "map.parquet": with_map,
    "json.csv": lambda path: pd.DataFrame(GA4).map(json.dumps).to_csv(path, index=False),
    "printed.csv": lambda path: pd.DataFrame(PAIRS).to_csv(path, index=False),
}


@pytest.mark.parametrize("name", OBJECT_WRITERS)
def test_every_format_gives_the_flat_columns(name, tmp_path):
    OBJECT_WRITERS[name](tmp_path / name)
    prepared = prepare_data(tmp_path / name, tmp_path)
    assert [column.name for column in prepared.encoder.schema.columns] == list(FLAT)
    assert_same_rows(prepared.rows, prepare_data(FLAT, tmp_path).rows)
    requests = (as_table(rows) for rows in (PAIRS, FLAT))
    assert_same_rows(*(next(prepared.encoder.encode(table, labelled=True)) for table in requests))


def test_a_key_may_first_come_late_and_be_absent_from_a_request():
    extra = ['{"a": "x"}'] * 10_000 + ['{"b": {"emb": [0.5, 1.5]}}'] * 4
    table = as_table({"click": [0, 1] * 5002, "extra": extra})
    schema = infer_schema(table, Roles())
    assert [column.name for column in schema.features] == ["extra.a", "extra.b.emb.1", "extra.b.emb.2"]
    rows = with_fields(as_table({"extra": ["{}", '{"b": {"emb": [2.5, 3.5]}}']}), schema).head(9)
    assert (rows["extra.a"].null_count, rows["extra.b.emb.2"].to_pylist()) == (2, [None, 3.5])
    with pytest.raises(InputError, match=r"no column 'extra\.a'"):
        with_fields(as_table({"extra": ["plain"]}), schema).head(9)


def test_a_model_that_read_objects_as_text_still_does(tmp_path):
    as_json(tmp_path / "log.json", GA4[:1])
    whole = Column(name="params", role="list", separator="^")
    [batch] = parse_table(open_table(tmp_path / "log.json"), Schema(format=2, columns=[whole]), [whole])
    assert batch["params"].lengths.tolist() == [2]


def test_a_list_that_is_longer_than_the_first_ones_loses_its_end():
    schema = infer_schema(as_table({"click": [0, 1], "prices": [[0.5], [1.5, 2.5]]}), Roles())
    rows = with_fields(as_table({"prices": [[0.5], [1.5, 2.5, 3.5]]}), schema).head(9)
    assert rows["prices.2"].to_pylist() == [None, 2.5]
