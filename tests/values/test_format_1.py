"""The values here are those that the first release read, wrong ones included."""

from datetime import timedelta
from decimal import Decimal

import pyarrow as pa
import pytest

from autoctr.schema import Column
from autoctr.values.keys import to_keys
from autoctr.values.parsing import parse_cells


@pytest.mark.parametrize(
    ("role", "cells", "values"),
    [
        ("number", pa.array([0.7]), [0.7]),
        ("number", pa.array([0.7], pa.float32()), [0.699999988079071]),
        ("number", pa.array([timedelta(seconds=2)], pa.duration("ms")), [2000]),
        ("number", pa.array(["1,125", "2,5"]), [1.125, 2.5]),
        ("time", pa.array(["2024030112"]), [2_024_030_112]),
        ("time", pa.array([3600, 40_000]), [3600, 40_000]),
        ("time", pa.array(["Thu Jan 01 1970 12:00:00 GMT+0800"]), [20 * 3600]),
        ("time", pa.array(["02/01/1970", "13/01/1970"]), [86_400, 12 * 86_400]),
    ],
)
def test_numbers_and_times(role, cells, values):
    assert parse_cells(cells, Column(name="x", role=role), 1).tolist() == values


@pytest.mark.parametrize(
    ("cells", "text"),
    [
        (pa.array([Decimal(0)], pa.decimal128(38, 9)), "0E-9"),
        (pa.array([0.7], pa.float32()), "0.699999988079071"),
        (pa.array([True]), "true"),
        (pa.array([timedelta(seconds=2)], pa.duration("ms")), "2000"),
    ],
)
def test_categories(cells, text):
    assert parse_cells(cells, Column(name="x", role="category"), 1) == to_keys(pa.array([text]))


def test_only_text_is_split_and_only_at_the_separator():
    column = Column(name="x", role="list")
    assert parse_cells(pa.array(["['a', 'b']", "a|b"]), column, 1).lengths.tolist() == [1, 2]
    assert parse_cells(pa.array([["a|b"]]), column, 1).lengths.tolist() == [1]
