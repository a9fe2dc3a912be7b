"""The same rows give the same values, whatever stored them and whatever stands beside them."""

import json
import uuid
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autoctr.dataset.roles.inference import Roles, infer_schema
from autoctr.io.readers.formats import open_table
from autoctr.rows import Ragged
from autoctr.schema import Column
from autoctr.values.cells import CellError, cells_of
from autoctr.values.parsing import parse_cells, parse_table
from autoctr.values.table import ArrowTable, as_table

EAST, WEST = timezone(timedelta(hours=8)), timezone(-timedelta(hours=3, minutes=30))
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
cents = st.integers(-(10**6), 10**6).map(lambda number: Decimal(number).scaleb(-2))
flags = st.booleans()
times = st.integers(200_000, 700_000).map(lambda hours: EPOCH + timedelta(hours=hours))
durations = st.integers(-(10**8), 10**9).map(lambda ticks: timedelta(milliseconds=ticks))
tags = st.lists(st.sampled_from(["a", "New York", "x, y", "men's", "café", "7"]), max_size=3)


def as_is(value):
    return value


NUMBER_FORMS = [
    as_is,
    float,
    np.float32,
    str,
    "{:.18f}".format,
    "{:E}".format,
    lambda number: float(np.float32(number)),
]
FLAG_FORMS = [as_is, int, float, str, np.bool_, lambda flag: "yes" if flag else "no"]
TIME_FORMS = [
    as_is,
    str,
    lambda time: time.replace(tzinfo=None),
    lambda time: time.astimezone(EAST),
    lambda time: time.astimezone(WEST).isoformat(timespec="milliseconds"),
    lambda time: f"{time.astimezone(EAST):%a %b %d %Y %H:%M:%S} GMT+0800 (China Standard Time)",
    lambda time: f"{time.astimezone(WEST):%Y-%m-%d %H:%M} UTC-03:30",
    lambda time: f"{time.astimezone(EAST):%d/%b/%Y:%H:%M:%S %z}",
    lambda time: time.date() if time.hour == 0 else time,
]
DURATION_FORMS = [
    as_is,
    str,
    lambda span: str(pd.Timedelta(span)),
    lambda span: pd.Timedelta(span).isoformat() if span.days >= 0 else span,
    lambda span: np.timedelta64(span).astype("m8[ns]"),
]
LIST_FORMS = [
    as_is,
    tuple,
    "|".join,
    str,
    json.dumps,
    lambda items: str(np.array(items)),
    lambda items: str(list(np.array(items))),
    lambda items: np.array(items, object),
]
ID_LIST_FORMS = [as_is, str, np.array, lambda ids: str(np.array(ids)), lambda ids: "|".join(map(str, ids))]
ID_LIST_FORMS += [lambda ids: "{" + ",".join(map(str, ids)) + "}", lambda ids: str(tuple(ids))]
# For each kind of column: how it is read, its values, and the forms that one value may take.
KINDS = {
    "number": ({"role": "number"}, cents, NUMBER_FORMS),
    "number as a category": ({"role": "category", "value_type": "number"}, cents, NUMBER_FORMS),
    "long id": (
        {"role": "category", "value_type": "number"},
        st.integers(2**60, 2**65),
        [as_is, str, Decimal],
    ),
    "flag": ({"role": "category", "value_type": "flag"}, flags, FLAG_FORMS),
    "flag as a number": ({"role": "number"}, flags, FLAG_FORMS),
    "time": (
        {"role": "time"},
        times,
        [*TIME_FORMS, "{:%Y%m%d%H}".format, "{:%Y%m%d%H%M}".format, lambda time: time.timestamp() * 1000],
    ),
    "time as a category": ({"role": "category", "value_type": "time"}, times, TIME_FORMS),
    "duration": (
        {"role": "number", "duration_unit": "s"},
        durations,
        [*DURATION_FORMS, timedelta.total_seconds],
    ),
    "duration as a category": ({"role": "category", "value_type": "duration"}, durations, DURATION_FORMS),
    "uuid": ({"role": "category"}, st.uuids(version=4), [as_is, str, lambda value: str(value).encode()]),
    "list": ({"role": "list"}, tags, LIST_FORMS),
    "list of ids": ({"role": "list", "value_type": "number"}, st.lists(st.integers(0, 2**62)), ID_LIST_FORMS),
}


def by_row(values):
    if isinstance(values, Ragged):
        return [values[row : row + 1].values.tolist() for row in range(len(values.lengths))]
    return [None if value != value else value for value in values.tolist()]


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=25)
@given(data=st.data())
def test_a_value_depends_neither_on_its_form_nor_on_its_neighbours(kind, data):
    details, values, forms = KINDS[kind]
    column = Column(name="x", **details)
    rows = data.draw(st.lists(st.tuples(st.none() | values, st.sampled_from(forms)), min_size=1, max_size=6))
    alone = [by_row(parse_cells(cells_of([value]), column))[0] for value, _ in rows]
    mixed = [None if value is None else form(value) for value, form in rows]
    assert by_row(parse_cells(cells_of(mixed), column)) == alone


def typed_log(seed):
    random = np.random.default_rng(seed)

    def drawn(values, kind=None):
        picks = random.integers(len(values), size=60)
        return pa.array([None if random.random() < 0.1 else values[pick] for pick in picks], kind)

    return pa.table(
        {
            "click": pa.array(map(Decimal, [0, 1] * 30), pa.decimal128(38, 9)),
            "user_id": drawn(random.integers(2**62, 2**63, 9).tolist()),
            "price": drawn(random.lognormal(size=9).tolist(), pa.float32()),
            "cost": drawn([Decimal("0.00"), Decimal("1.10"), Decimal("1234.57")], pa.decimal128(38, 18)),
            "tier_id": drawn([Decimal(0), Decimal("1.50"), Decimal(20)], pa.decimal128(38, 9)),
            "is_app": drawn([True, False]),
            "zip": drawn(["00501", "1e5", "10001"]),
            "device": drawn([uuid.UUID(bytes=random.bytes(16)) for _ in range(4)]),
            "seen": drawn(random.integers(10**15, 2 * 10**15, 9).tolist(), pa.timestamp("us", "Asia/Tokyo")),
            "ends": drawn([datetime(9999, 12, 31).date(), datetime(2024, 2, 1).date()]),
            "idle": drawn(random.integers(10**9, size=9).tolist(), pa.duration("ms")),
            "clock": drawn(random.integers(86_400, size=9).tolist(), pa.time32("s")),
            "tags": drawn([["a"], ["a", "b c"], [], ["c, d", "a", "e"]]),
        }
    )


def every_storage(log, folder):
    records = log.to_pylist()
    objects = pd.DataFrame(records, dtype=object)
    pyarrow.parquet.write_table(log, folder / "log.parquet")
    objects.to_csv(folder / "log.csv", index=False)
    lines = [
        json.dumps({key: cell for key, cell in row.items() if cell is not None}, default=str)
        for row in records
    ]
    (folder / "log.jsonl").write_text("\n".join(lines))
    return {
        "Arrow": ArrowTable(log),
        "Parquet": open_table(folder / "log.parquet"),
        "CSV": open_table(folder / "log.csv"),
        "JSON Lines": open_table(folder / "log.jsonl"),
        "frame of objects": as_table(objects),
        "typed frame": as_table(log.to_pandas(types_mapper=pd.ArrowDtype)),
        "request": as_table(pd.DataFrame(map(json.loads, lines), dtype=object)),
    }


def read(table, schema):
    [batch] = parse_table(table, schema, [schema.label, *schema.features])
    return {name: by_row(values) for name, values in batch.items()}


@pytest.mark.parametrize("seed", range(2))
def test_every_reader_gives_the_same_values_whichever_the_schema_came_from(seed, tmp_path):
    tables = every_storage(typed_log(seed), tmp_path)
    expected = read(tables["Arrow"], infer_schema(tables["Arrow"], Roles()))
    assert len(expected) == 13
    for trained_on, training in tables.items():
        schema = infer_schema(training, Roles())
        for scored, table in tables.items():
            assert read(table, schema) == expected, (trained_on, scored)


@pytest.mark.parametrize(
    "storage",
    [
        lambda cells: cells.dictionary_encode(),
        lambda cells: cells.cast(pa.large_string()),
        lambda cells: cells.cast(pa.string_view()),
        lambda cells: cells.cast(pa.large_binary()),
        lambda cells: pa.array([[cell] for cell in cells.to_pylist()], pa.large_list(pa.large_string())),
    ],
)
@pytest.mark.parametrize("role", ["category", "number", "list", "time"])
def test_arrows_other_layouts_of_text(storage, role):
    cells, column = pa.array(["20240301", None, "20240302"]), Column(name="x", role=role)
    assert by_row(parse_cells(storage(cells), column)) == by_row(parse_cells(cells, column))


def test_half_floats():
    number = Column(name="x", role="number")
    assert parse_cells(pa.array(np.float16([0.7])), number) == parse_cells(pa.array([0.7]), number)


def test_a_plain_number_among_durations_is_in_the_unit_that_training_stored():
    column = Column(name="x", role="number", duration_unit="ms")
    assert parse_cells(cells_of([1500, timedelta(minutes=1), "0:00:02"]), column).tolist() == [1.5, 60, 2]


def test_durations_are_refused_where_training_had_numbers_of_an_unknown_unit():
    with pytest.raises(CellError, match="durations"):
        parse_cells(cells_of([timedelta(seconds=2)]), Column(name="dwell_ms", role="number"))


def test_a_float_beside_text_keeps_its_decimal_point():
    column = Column(name="x", role="number", decimal=",", thousands=".")
    assert parse_cells(cells_of([1.125, "1.125", "2,5"]), column).tolist() == [1.125, 1125, 2.5]
