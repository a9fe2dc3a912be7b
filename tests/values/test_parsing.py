import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoctr.api.data_options import DataOptions
from autoctr.api.reading import read_data
from autoctr.dataset.roles.inference import Roles, infer_schema
from autoctr.errors import InputError
from autoctr.io.readers.formats import open_table
from autoctr.schema import FORMAT, Column, ParseOptions, Schema
from autoctr.tuning.observer import Observer
from autoctr.values.joins import joined
from autoctr.values.numbers import to_model_numbers
from autoctr.values.parsing import TableParser, parse_table
from autoctr.values.table import as_table
from tests.support import prepare_data, write_splits

NUMBER, TIME = Column(name="x", role="number"), Column(name="x", role="time")
DAY = 86_400


def read(table, column):
    [batch] = parse_table(table, Schema(format=FORMAT, columns=[column]), [column])
    return batch["x"].tolist()


def frame(*cells):
    return as_table(pd.DataFrame({"x": cells}))


@pytest.fixture
def file(tmp_path):
    def written(*cells, **options):
        pd.DataFrame({"x": cells, "y": "a"}).to_csv(tmp_path / "rows.csv", index=False)
        return open_table(tmp_path / "rows.csv", ParseOptions(**options))

    return written


@pytest.mark.parametrize(
    ("column", "cell", "value", "neighbours"),
    [
        (NUMBER.replace(decimal="."), "1,125", 1125, ["2,5", "2.5"]),
        (NUMBER, "1.125", 1.125, ["2,5", "1.000.000"]),
        (TIME.replace(day_first=True), "02/01/1970", DAY, ["01/31/1970", "31/01/1970"]),
        (TIME, "45352", 19_783 * DAY, ["1700000000", "2024-01-01"]),
        (TIME, "1709251200", 19_783 * DAY, ["20240301", "9999-12-31 00:00:00.123456789"]),
    ],
)
def test_one_row_of_a_request_never_changes_another(column, cell, value, neighbours):
    assert [read(frame(other, cell), column)[1] for other in neighbours] == [value, value]


@pytest.mark.parametrize(
    ("column", "cells", "values"),
    [
        (NUMBER, ["1,125", "2,5", "1.125"], [1.125, 2.5, 1125]),
        (NUMBER, ["1,125", "2.5"], [1125, 2.5]),
        (NUMBER, ["1.125", "1.000.000"], [1125, 10**6]),
        (TIME, ["02/01/1970", "13/01/1970"], [DAY, 12 * DAY]),
    ],
)
def test_a_file_proves_what_training_left_open(column, cells, values, file):
    assert read(file(*cells), column) == values


@pytest.mark.parametrize(
    ("column", "cells", "option", "value"),
    [
        (NUMBER.replace(decimal="."), ["1,125", "2,5"], {"decimal": ","}, 1.125),
        (NUMBER.replace(decimal=",", thousands="."), ["1.125", "2.5"], {"decimal": "."}, 1.125),
        (TIME.replace(day_first=True), ["01/02/1970", "01/13/1970"], {"date_order": "mdy"}, DAY),
    ],
)
def test_a_file_that_contradicts_training_needs_an_option(column, cells, option, value, file):
    with pytest.raises(InputError, match=r"row 2.*is ambiguous.*--d"):
        read(file(*cells), column)
    assert read(file(*cells, **option), column)[0] == value


N = 600
random = np.random.default_rng(0)
SHARES = pd.Series(random.uniform(0, 100, N).round(2))
COUNTS = pd.Series(random.integers(5, size=N)).astype(str)
DAYS = pd.Series(pd.date_range("2024-01-01", periods=N, freq="h").astype(str))


def log(**columns):
    return pd.DataFrame({"click": np.arange(N) % 2, "site": random.choice(["a", "b"], N)} | columns)


def read_frame(frame, schema, name):
    [batch] = parse_table(as_table(frame), schema, [schema.named(name)])
    return batch[name]


def with_cell(cells, cell, every):
    return cells.astype(str).where(cells.index % every != 7 % every, cell)


def test_a_bound_keeps_its_place_in_the_order():
    cells = ["<10", "10", "<= 10", "10+", "≥10", "> 10%", "$1,000.5+", "unknown"]
    values = to_model_numbers(pa.array(cells), NUMBER)
    np.testing.assert_allclose(values, [*[10] * 6, 1000.5, np.nan], rtol=1e-6)
    assert values[0] < values[1] == values[2] == values[3] == values[4] < values[5]


def test_currencies_and_thousands():
    cells = pa.array(["CHF 12.5", "12,5 zł", "R$12.50", "₹12.5", "\uff11\uff12.\uff15", "1.25K", "12 oz"])
    np.testing.assert_equal(to_model_numbers(cells, NUMBER), [*[12.5] * 5, 1250, np.nan])


@given(st.lists(st.integers(-(10**6), 10**6), min_size=1), st.text("ab+<>-.%1 ", max_size=5))
def test_no_text_changes_or_refuses_the_numbers_beside_it(numbers, text):
    assert to_model_numbers(pa.array([text, *map(str, numbers)]), NUMBER)[1:].tolist() == numbers


@pytest.mark.parametrize(
    ("name", "cells", "cell", "every", "role", "value"),
    [
        ("kids_count", COUNTS, "5+", 12, "number", 5),
        ("kids_count", COUNTS, "unknown", 20, "number", np.nan),
        ("x", SHARES.map("{}%".format), "< 10%", 3, "number", 10),
        ("x", SHARES, r"\\N", 3, "number", np.nan),
        ("x", SHARES, "free", 2, "number", np.nan),
        ("x", SHARES.map("{} USD".format), "5 USD", 3, "number", 5),
        ("x", SHARES, "3-5", N, "number", np.nan),
        ("x", DAYS, "never", 3, "time", np.nan),
        ("x", DAYS, "2024-02-30 10:00", N, "time", np.nan),
    ],
)
def test_an_odd_cell_reads_the_same_in_training_and_alone(name, cells, cell, every, role, value):
    frame = log(**{name: with_cell(cells, cell, every)})
    schema = infer_schema(as_table(frame), Roles())
    assert schema.named(name).role == role
    np.testing.assert_allclose(
        [read_frame(frame, schema, name)[7], *read_frame(frame[7:8], schema, name)], value, 1e-6
    )


@pytest.mark.parametrize("part", ["train", "valid", "test"])
def test_odd_cells_that_the_guess_never_saw(part, tmp_path, monkeypatch):
    monkeypatch.setattr("autoctr.dataset.roles.samples.SAMPLE_ROWS", 100)
    frames = {
        name: log(price=(SHARES + year).astype(str), seen=DAYS.str.replace("2024", str(year)))
        for year, name in enumerate(("train", "valid", "test"), start=2024)
    }
    frames[part].loc[N - 2 :, ["price", "seen"]] = [["5+", "soon"], ["ask", "31"]]
    prepared = prepare_data(write_splits(tmp_path / "log", **frames), tmp_path)
    assert len(prepared.rows) == 3 * N
    assert [prepared.encoder.schema.named(name).role for name in ("price", "seen")] == ["number", "time"]


def test_odd_cells_of_a_side_table(tmp_path):
    log(user=np.arange(N) % 50).to_csv(tmp_path / "log.csv", index=False)
    users = pd.DataFrame({"user": range(52), "kids_count": [*COUNTS[:48], "5+", "unknown", "<10", "ask"]})
    users.to_csv(tmp_path / "users.csv", index=False)
    options = DataOptions(join=tmp_path / "users.csv")
    reading = read_data(tmp_path / "log.csv", options, Observer())
    kids = [reading.schema.named("kids_count")]
    requests = [joined(as_table({"user": [user]}), reading.source.sides) for user in range(48, 52)]
    values = [next(parse_table(table, reading.schema, kids))["kids_count"][0] for table in requests]
    np.testing.assert_allclose(values, [5, np.nan, 10, np.nan], 1e-6)


def test_a_schema_file_reads_what_the_guess_did():
    frame = log(x=with_cell(SHARES, "free", 9))
    written = Schema.read(infer_schema(as_table(frame), Roles()).model_dump(include={"columns"}))
    assert np.isnan(read_frame(frame, infer_schema(as_table(frame), Roles(given=written)), "x")[7])


@pytest.mark.parametrize(
    "cells",
    [
        ["45-67-89", "20-31-52", "60-16-13"] * (N // 3),
        ["S", "M", "L", "XL", "38", "40"] * (N // 6),
    ],
)
def test_codes_stay_categories(cells):
    assert infer_schema(as_table(log(x=cells)), Roles()).named("x").role == "category"


@pytest.mark.parametrize("cells", [["1.2.10", "13.3.11", "2.14.12"], ["14.1", "14.10", "14.1.2"]])
def test_versions_are_neither_dates_nor_fractions(cells):
    column = infer_schema(as_table(log(app_version=cells * (N // 3))), Roles()).named("app_version")
    assert (column.role, column.value_type) == ("category", None)


def test_text_in_place_of_all_numbers_is_refused():
    schema = infer_schema(as_table(log(x=SHARES)), Roles())
    assert np.isnan(read_frame([{"x": "unknown"}], schema, "x"))
    for cells in (["dear"], [1.5, *SHARES.map("{} oz".format)]):
        with pytest.raises(InputError, match=r"column 'x': .* is not a number.*--role x=category"):
            read_frame({"x": cells}, schema, "x")
    with pytest.raises(InputError, match=r"column 'site': '.' is not a number"):
        infer_schema(as_table(log()), Roles(others={"site": "number"}))


@pytest.mark.parametrize("part", ["train", "test"])
def test_a_number_that_turns_into_codes_is_a_category(part, tmp_path, monkeypatch):
    monkeypatch.setattr("autoctr.dataset.roles.samples.SAMPLE_ROWS", 100)
    codes = pd.Series(random.zipf(1.3, N) % 9999).astype(str)
    frames = {name: log(code_count=codes) for name in ("train", "valid", "test")}
    frames[part].loc[100:, "code_count"] = "x" + codes[100:]
    prepared = prepare_data(write_splits(tmp_path / "log", **frames), tmp_path)
    assert prepared.encoder.schema.named("code_count").role == "category"


def test_a_vector_column_does_not_change_how_a_frame_is_read():
    schema = Schema(format=FORMAT, columns=[NUMBER, NUMBER.replace(name="emb.1")])
    with pytest.raises(InputError, match="'cheap' is not a number"):
        read_frame([{"x": "cheap", "emb": [0.5]}], schema, "x")


def test_a_parser_reads_any_table_with_its_header():
    schema = Schema(format=FORMAT, columns=[NUMBER, NUMBER.replace(name="emb.1")])
    parser = TableParser(as_table([{"X": 1, "emb": [2.0]}]), schema, schema.columns)
    [(_, values)] = parser.batches(as_table([{"X": "3", "emb": [4.0]}]))
    assert {name: numbers.tolist() for name, numbers in values.items()} == {"x": [3], "emb.1": [4]}
