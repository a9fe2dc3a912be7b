import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoctr.values.cells import CellError
from autoctr.values.lists import aligned_items, as_ids, parallel_lists, separator_of

WRITERS = [
    str,
    json.dumps,
    lambda items: str(np.array(items)),
    lambda items: f"[{' '.join(items)}]",
    lambda items: f"{{{','.join(items)}}}",
    lambda items: "".join(f"{item}|" for item in items),
    *(mark.join for mark in ("|", " ", ",", ", ", ";", "  ")),
]
IDS = st.from_regex(r"[A-M][0-9]{1,3}|[1-9][0-9]{0,5}", fullmatch=True)


@given(st.lists(st.lists(IDS, max_size=30), min_size=1, max_size=6), st.sampled_from(WRITERS))
def test_ids_are_read_back_however_they_were_written(lists, write):
    cells = pa.array(map(write, lists))
    assert as_ids(cells, separator_of(cells)).to_pylist() == lists


@pytest.mark.parametrize("write", [str, json.dumps, "|".join, ";".join, list])
def test_an_item_keeps_its_spaces_even_alone(write):
    separator = separator_of(pa.array(map(write, [["red shoe", "hat"], ["blue hat"]])))
    assert as_ids(pa.array(["red shoe"]), separator).to_pylist() == [["red shoe"]]


@pytest.mark.parametrize("text", ["0,5||0,25", "0,5; ;0,25", "['0,5', '', '0,25']"])
def test_a_gap_keeps_its_place_and_a_decimal_comma_parts_nothing(text):
    assert parallel_lists(pa.array([text]), np.array([3])).to_pylist() == [["0,5", None, "0,25"]]


def test_a_missing_list_gives_missing_items():
    lists = pa.array([[1, 2], None, [], [3]])
    assert aligned_items(lists, np.array([2, 2, 1, 1])).to_pylist() == [1, 2, None, None, None, 3]


def test_ids_that_became_floats_are_still_ids():
    assert as_ids(pa.array([str(np.array([7.0, 12.0]))]), " ").to_pylist() == [["7", "12"]]


def test_an_array_that_numpy_has_shortened_is_refused():
    with pytest.raises(CellError, match="lost items"):
        as_ids(pa.array([str(np.arange(2000))]), " ")
