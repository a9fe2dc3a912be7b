import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoctr.schema import Column
from autoctr.values.cells import CellError
from autoctr.values.numbers import to_numbers, to_weights
from autoctr.values.parsing import with_proven_notation

NUMBER, LIST = Column(name="x", role="number"), Column(name="x", role="list")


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
