import pandas as pd
import pytest

from autoctr.errors import InputError
from autoctr.io.readers.formats import open_table
from autoctr.schema import FORMAT, Column, ParseOptions, Schema
from autoctr.values.parsing import parse_table
from autoctr.values.table import as_table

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
