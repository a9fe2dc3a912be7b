import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import autoctr
from autoctr.values.keys import are_rounded, needs_exact_keys, to_keys
from tests.support import click_log


def n_keys(*cells):
    return len(set(to_keys(pa.array(cells), exact=False)))


@given(st.text("abéüñçÅØжяŁ한 ", min_size=1))
def test_text_has_one_key_in_any_case_form_and_mistaken_encoding(word):
    word = f"x{word}x"
    assert (
        n_keys(word, word.upper(), unicodedata.normalize("NFD", word), word.encode().decode("latin-1")) == 1
    )


@given(st.integers(0, 10**20), st.integers(0, 10**20), st.integers(0, 25))
def test_leading_zeros_do_not_count_and_all_other_digits_do(first, second, width):
    assert n_keys(str(first), str(first).zfill(width), str(second)) == len({first, second})


def test_other_values_stay_apart():
    assert n_keys("0a", "a", "0.5", ".5", "são", "sao", "Ã", "", "0") == 9


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["a", "A"], True),
        (["01", "1"], True),
        ([f"q{n}xY" for n in range(100)], True),
        (["iPhone", "iPad", "007", None, "NA", "null"], False),
        (["é", unicodedata.normalize("NFD", "é")], False),
    ],
)
def test_spellings_stay_apart_where_the_data_tells_them_apart(cells, expected):
    assert needs_exact_keys(pa.array(cells)) == expected


@given(st.integers(0, 2**63 - 1))
def test_an_id_that_keeps_its_digits_is_never_taken_for_rounded(number):
    whole = [pa.array([number]), pa.array([str(number), f"{number:x}", f"{number}e17"])]
    assert not any(are_rounded(cells).any() for cells in whole)
    as_float = pa.array([float(number), None, np.inf])
    assert are_rounded(as_float).tolist() == [float(number) >= 2**53, False, False]
    assert not are_rounded(pa.array([str(float(number % 2**53))]))[0]


@pytest.mark.parametrize(
    "cell",
    ["1.23457E+11", "1,23457E+15", "7.300000000000001e+18", "7.3000000000010001E18", "7300000000001000448.0"],
)
def test_a_rounded_id_is_found_in_text(cell):
    assert are_rounded(pa.array(["x.y", cell, None])[1:]).tolist() == [True, False]


def test_a_rounded_id_is_found_in_a_narrow_float_and_in_a_list():
    assert are_rounded(pa.array([2**24 - 1, 2**24], pa.float32())).tolist() == [False, True]
    assert are_rounded(pa.array([[2.0**60], [1.0], None, [2.0, 2.0**60]])[1:]).tolist() == [
        False,
        False,
        True,
    ]


def test_training_refuses_ids_that_pandas_rounded_and_each_piece_of_advice_works(tmp_path):
    log = click_log(400)
    log["ad_id"] = ((log.pop("ad") + 1) * 2**60 + 1).astype(str).mask(log.index == 0)
    log.to_csv(tmp_path / "log.csv", index=False)
    rounded = pd.read_csv(tmp_path / "log.csv")
    with pytest.raises(autoctr.InputError, match=r"row 2, column 'ad_id'.*--drop ad_id.*--role ad_id=number"):
        autoctr.inspect(rounded)
    for rows, options, role in [
        (pd.read_csv(tmp_path / "log.csv", dtype={"ad_id": str}), {}, "category"),
        (rounded, {"drop": "ad_id"}, "ignored"),
        (rounded, {"roles": {"ad_id": "number"}}, "number"),
    ]:
        assert autoctr.inspect(rows, **options).frame()["role"].iloc[-1] == role
