import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoctr.rows import Ragged
from autoctr.schema import Column
from autoctr.values.cells import CellError
from autoctr.values.keys import LIST_LENGTH, MISSING_KEY, cross_keys, to_keys, to_lists
from autoctr.values.labels import to_labels
from autoctr.values.numbers import to_numbers, to_weights
from autoctr.values.parsing import with_proven_notation

LABEL = Column(name="x", role="label")
NUMBER, LIST = Column(name="x", role="number"), Column(name="x", role="list")


def keys(*cells):
    return to_keys(pa.array(cells)).tolist()


def test_keys_never_change_since_saved_models_hold_them():
    assert keys("a") == [0xAF63DC4C8601EC8C]


@given(st.integers(-(2**53), 2**53))
def test_a_whole_number_is_one_value_however_it_is_stored(number):
    assert (
        len({*keys(number), *keys(float(number)), *keys(str(number), f"{number}.0", f" {number}.00 ")}) == 1
    )


def test_ids_that_only_look_alike_stay_apart():
    cells = ["7", "007", "1e5", "100000", "v1.0", "v1", "10", "1", "aB", "ab", str(2**64 + 1), str(2**64 + 2)]
    assert len(set(keys(*cells))) == len(cells)


def test_missing_values_and_booleans_match_what_pandas_makes_of_them():
    assert set(keys(None, "", " ", "NA", "n/a", "NULL", "NaN") + keys(float("nan"))) == {MISSING_KEY}
    assert keys("TRUE", "False") == keys(True, False)


@given(st.lists(st.text(max_size=8), min_size=1), st.data())
def test_a_cells_key_does_not_depend_on_its_neighbours(cells, draw):
    start = draw.draw(st.integers(0, len(cells)))
    assert to_keys(pa.array(cells).slice(start)).tolist() == [keys(cell)[0] for cell in cells[start:]]


def test_each_combination_of_a_cross_has_its_own_key():
    assert len(set(cross_keys(np.indices((40, 40, 40)).reshape(3, -1)))) == 40**3


@given(
    st.lists(st.decimals(-(10**7), 10**7, places=2), min_size=1),
    st.sampled_from(["", ",", " "]),
    st.booleans(),
)
def test_numbers_read_the_same_in_every_locale(numbers, grouping, has_decimal_comma):
    cells = [f"{number:,.2f}".replace(",", grouping) for number in numbers]
    if has_decimal_comma:
        cells = [cell.translate(str.maketrans(",.", ".,")) for cell in cells]
    assert to_numbers(pa.array(cells), NUMBER).tolist() == [float(number) for number in numbers]


def test_dressed_and_missing_numbers():
    cells = pa.array(["$1.50", "(2.5)", "7-", "n/a", "-", None, "inf", " 3e2 "])
    np.testing.assert_equal(to_numbers(cells, NUMBER), [1.5, -2.5, -7, np.nan, np.nan, np.nan, np.nan, 300])


def test_an_ambiguous_comma_is_settled_by_the_schema_and_never_guessed():
    cells = pa.array(["5", "1,234"])
    with pytest.raises(CellError) as error:
        to_numbers(cells, NUMBER)
    assert (error.value.row, "--decimal" in error.value.problem) == (1, True)
    assert to_numbers(cells, NUMBER.replace(decimal=","))[1] == 1.234
    assert to_numbers(cells, NUMBER.replace(decimal="."))[1] == 1234


@pytest.mark.parametrize(
    "cells",
    [["1", "0"], [1, -1], [1.0, 0.0], ["1,0", "0,0"], [True, False], ["TRUE", "false"], ["Yes", " no"]],
)
def test_label_spellings(cells):
    assert to_labels(pa.array(cells), LABEL).tolist() == [1, 0]


@pytest.mark.parametrize("bad", ["2", "0.5", None])
def test_other_labels_are_refused_with_their_row(bad):
    with pytest.raises(CellError) as error:
        to_labels(pa.array(["1", "0", bad]), LABEL)
    assert error.value.row == 2


def test_named_positive_values():
    cells = pa.array(["Buy", "view", "none", "5.0"])
    assert to_labels(cells, LABEL.replace(positive=("buy", "5"))).tolist() == [1, 0, 0, 1]


def test_hashing_bounds_the_keys_and_keeps_missing_apart():
    hashed = to_keys(pa.array([None, *map(str, range(1000))]), n_buckets=16)
    assert (hashed[0], set(hashed[1:])) == (MISSING_KEY, set(range(1, 17)))


def test_lists_are_the_same_as_text_and_as_lists():
    text, typed = (
        to_lists(pa.array(["1|2", None, "", "3| |4"]), LIST),
        pa.array([[1, 2], None, [], [3, None, 4]]),
    )
    assert text.lengths.tolist() == to_lists(typed, LIST).lengths.tolist() == [2, 0, 0, 2]
    assert text.values.tolist() == to_lists(typed, LIST).values.tolist() == keys(1, 2, 3, 4)


def test_a_long_list_keeps_its_last_values():
    assert to_lists(pa.array([list(range(1000))]), LIST).values.tolist() == keys(*range(1000))[-LIST_LENGTH:]


@given(st.lists(st.lists(st.integers(0, 9), max_size=4), min_size=1), st.data())
def test_ragged_rows_are_picked_like_lists(lists, draw):
    rows = draw.draw(st.lists(st.integers(0, len(lists) - 1)))
    ragged = Ragged.from_lengths(np.array(list(map(len, lists))), np.array([v for row in lists for v in row]))
    picked = ragged[np.array(rows, int)]
    assert [picked[row : row + 1].values.tolist() for row in range(len(rows))] == [lists[row] for row in rows]


def test_both_decimal_marks_are_refused_where_they_leave_a_cell_in_doubt():
    cells = pa.array(["1.5", "2.25", "12,5"])
    assert to_numbers(cells, with_proven_notation(NUMBER, cells)).tolist() == [1.5, 2.25, 12.5]
    with pytest.raises(CellError) as error:
        with_proven_notation(NUMBER, pa.array(["1.5", "2.25", "12,5", "1,234"]))
    assert (error.value.row, "another decimal mark" in error.value.problem) == (2, True)


@pytest.mark.parametrize("weights", [[1, 1e300], [0, 1e-60]])
def test_weights_that_float32_cannot_hold_are_refused(weights):
    with pytest.raises(CellError, match="out of range") as error:
        to_weights(pa.array(weights), NUMBER)
    assert error.value.row == 1
