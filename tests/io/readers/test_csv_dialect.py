"""Delimited text gives back the cells that were written, whatever the separator and the quoting."""

import csv
import io

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from autoctr.errors import InputError
from autoctr.io.readers import delimited
from autoctr.io.readers.formats import open_rows, open_table
from autoctr.schema import Column, Schema

NAMES = ["click", "title", "site", "price"]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("quoting") / "log.txt"


def cells_in(table):
    return [[cell or "" for cell in row.values()] for batch in table.batches() for row in batch.to_pylist()]


def read(path, text, *features):
    path.write_bytes(text.encode())
    schema = Schema(columns=[Column(name=name, role="category") for name in features])
    table = open_rows(path, schema) if features else open_table(path)
    return table.names if table.has_header else None, cells_in(table)


def rows_with(alphabet):
    text = st.text(alphabet, max_size=6)
    return st.lists(st.tuples(st.sampled_from("01"), text, text, st.just("2")).map(list), min_size=1)


@given(rows_with('ab ,;|\t"\né'), st.sampled_from(",;\t|\x01"), st.sampled_from([0, 1]), st.booleans())
def test_doubled_quotes(path, rows, separator, quoting, is_windows):
    text = io.StringIO()
    ending = "\r\n" if is_windows else "\n"
    csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=ending).writerows([NAMES, *rows])
    assert read(path, text.getvalue()) == (NAMES, rows)


@given(rows_with('ab ,;"'), st.sampled_from(",;\t "))
@example(rows=[["0", "", '";a', "2"]], separator=";")
def test_quotes_after_a_backslash_as_spark_and_r_write_them(path, rows, separator):
    quoted = [['"' + cell.replace('"', r"\"") + '"' for cell in row] for row in [NAMES, *rows]]
    assert read(path, "\n".join(map(separator.join, quoted))) == (NAMES, rows)


def test_backslashes_outside_quotes_stay(path):
    text = r"""a,b,c
\N,"say \"hi\", c:\\x",c:\y
1,"c:\z\",2"""
    assert read(path, text)[1] == [[r"\N", r'say "hi", c:\x', r"c:\y"], ["1", "c:\\z\\", "2"]]


@given(st.lists(st.lists(st.sampled_from(['"Best', '12"', '"A" b', "c", '"']), min_size=2, max_size=2)))
def test_bare_quotes_among_tabs_lose_no_row(path, texts):
    rows = [["1", *pair, "2"] for pair in [["a", "b"], *texts]]
    assert read(path, "\n".join(map("\t".join, [NAMES, *rows]))) == (NAMES, rows)


def test_records_that_straddle_blocks(path, monkeypatch):
    rows = [[str(n % 2), "line\r\nbreak" * (n % 3), f"s{n}", "2"] for n in range(200)]
    text = io.StringIO()
    csv.writer(text).writerows([NAMES, *rows])
    for size in range(50, 70):
        monkeypatch.setattr(delimited, "MAX_RECORD_BYTES", size)
        assert read(path, text.getvalue()) == (NAMES, rows)


def test_two_stray_quotes_in_a_csv_file_are_refused(path):
    with pytest.raises(InputError, match="line 3: a quote is never closed"):
        read(path, 'a,b,c\n1,w,2\n1,"x,2\n0,y,3\n1,z",4\n')


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        ('"a" "b"\n"1" 0 "x y"\n"2" 1 "z"', ["column1", "a", "b"], [["1", "0", "x y"], ["2", "1", "z"]]),
        ("a\tb\n1\t0\tx\n2\t1\tz", ["column1", "a", "b"], [["1", "0", "x"], ["2", "1", "z"]]),
        ("a,b\n0,x,\n1,z,", ["a", "b", "column3"], [["0", "x", ""], ["1", "z", ""]]),
        ("Clicks, by day\na,b,c\n1,0,x", ["a", "b", "c"], [["1", "0", "x"]]),
        ("0\x013\x01a,b\n1\x014\x01c,d", None, [["0", "3", "a,b"], ["1", "4", "c,d"]]),
        ("ad,2024,is hit\nx,5,0\ny,7,0", ["ad", "2024", "is hit"], [["x", "5", "0"], ["y", "7", "0"]]),
        ("1::7::Up, Up: 2\n2::9::a|b", None, [["1", "7", "Up, Up: 2"], ["2", "9", "a|b"]]),
        ('id::title\n1::"a::b"\n2::12" x:y', ["id", "title"], [["1", "a::b"], ["2", '12" x:y']]),
        ("ip,click\n::1,0\nfe80::2,1", ["ip", "click"], [["::1", "0"], ["fe80::2", "1"]]),
        ("buy,x\nview,x\nbuy,y", None, [["buy", "x"], ["view", "x"], ["buy", "y"]]),
        (",,1\nx,y,0\nx,z,1", None, [["", "", "1"], ["x", "y", "0"], ["x", "z", "1"]]),
        ("site,click\nx,1\nTotal: search,1\nGrand Total:,1\n,\n", ["site", "click"], [["x", "1"]]),
        ("brand,click\nTotal,1\nTotal,0", ["brand", "click"], [["Total", "1"], ["Total", "0"]]),
    ],
)
def test_the_header_and_the_rows_of_training_data(path, text, names, rows):
    assert read(path, text) == (names, rows)


@given(
    st.lists(st.lists(st.sampled_from(["", "", "x", "7", "Total"]), min_size=4, max_size=4)),
    st.sampled_from(",;\t"),
    st.sampled_from(["", "Report\n\n", "Report{0}{0}{0}\n"]),
)
def test_every_row_to_predict_is_read(path, rows, separator, title):
    names = ["2024", "Site", "extra", "0.5"]
    text = title.format(separator) + "".join(separator.join(row) + "\n" for row in [names, *rows])
    assert read(path, text, "site", "2024", "0.5") == (names, rows)


@pytest.mark.parametrize(
    ("text", "features", "rows"),
    [
        ("tags\na|b\n\nc|d\n", ["tags"], [["a|b"], [""], ["c|d"]]),
        ("0,1\n1,0\n0,1\n", ["0", "1"], [["1", "0"], ["0", "1"]]),
        ("x,,\n,,\ny,3,4\n", ["a", "b", "c"], [["x", "", ""], ["", "", ""], ["y", "3", "4"]]),
        ("x,y\nz,w\n", ["column2", "column3"], [["x", "y"], ["z", "w"]]),
    ],
)
def test_rows_to_predict_that_look_like_something_else(path, text, features, rows):
    assert read(path, text, *features)[1] == rows
