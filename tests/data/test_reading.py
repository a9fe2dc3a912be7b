import bz2
import gzip

import numpy as np
import pytest

from autoctr.data.readers.formats import open_table
from autoctr.errors import InputError
from tests.support import click_log, prepare_data

FRAME = click_log(300)
CLEAN = FRAME.to_csv(index=False)
HEADER, BODY = CLEAN.split("\n", 1)

VARIANTS = {
    "tabs.tsv": FRAME.to_csv(index=False, sep="\t").encode(),
    "decimal-commas.csv": FRAME.to_csv(index=False, sep=";", decimal=",").encode(),
    "quoted.csv": FRAME.to_csv(index=False, quoting=1).encode(),
    "windows.csv": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "mixed-line-ends.csv": f"{HEADER}\r\n{BODY}".encode(),
    "title.csv": f"Clicks, by day\n\n{CLEAN}".encode(),
    "padded-title.csv": f"Clicks,,,,,\n,,,,,\n{CLEAN}".encode(),
    "blank-rows.csv": f"{HEADER}\n\n,,,,,\n  \n{BODY}\n\n".encode(),
    "shouting.csv": f"{HEADER.upper().replace(',', ' , ')}\n{BODY}".encode(),
    "spaces.csv": CLEAN.replace(",", ", ").encode(),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "packed.csv.bz2": bz2.compress(CLEAN.encode()),
    "typed.parquet": FRAME.assign(tags=FRAME["tags"].str.split("|")).to_parquet(),
    "packed.parquet.gz": gzip.compress(FRAME.to_parquet()),
}


def assert_same_rows(ours, theirs):
    np.testing.assert_equal(ours.labels, theirs.labels)
    for field, other in zip(ours.fields, theirs.fields, strict=True):
        np.testing.assert_equal(field.ids, other.ids)
        np.testing.assert_equal(field.signals, other.signals)


@pytest.mark.parametrize("name", VARIANTS)
def test_a_file_as_users_save_it_gives_the_clean_result(name, tmp_path):
    (tmp_path / name).write_bytes(VARIANTS[name])
    clean = prepare_data(FRAME, tmp_path)
    assert_same_rows(prepare_data(tmp_path / name, tmp_path).rows, clean.rows)
    (tmp_path / "clean.csv").write_text(CLEAN)
    encoded = [
        next(clean.encoder.encode(open_table(tmp_path / n), labelled=True)) for n in (name, "clean.csv")
    ]
    assert_same_rows(*encoded)


def test_a_file_with_no_header_keeps_its_first_row(tmp_path):
    (tmp_path / "bare.csv").write_text(BODY)
    with pytest.raises(InputError, match="column number with --label"):
        prepare_data(tmp_path / "bare.csv", tmp_path)
    assert len(prepare_data(tmp_path / "bare.csv", tmp_path, label="1").rows) == len(FRAME)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("empty.csv", b"", "is empty"),
        ("header.csv", HEADER.encode(), "has no rows"),
        ("cut.csv", f"{CLEAN}1,u3".encode(), "line 302: found 2 cells"),
        ("wide.csv", f"{CLEAN}1,u3,2,s1,1.5,a,extra\n{BODY}".encode(), "line 302: found 7 cells"),
        ("cut.csv.gz", gzip.compress(CLEAN.encode())[:-99], "cannot read"),
        ("latin.csv", CLEAN.replace("u3", "ü").encode("latin-1"), "not UTF-8"),
        ("twice.csv", CLEAN.replace("site", "User", 1).encode(), "2 columns named 'user'"),
        ("text.parquet", CLEAN.encode(), "cannot read"),
        (
            "price.csv",
            f"{CLEAN}1,u3,2,s1,free,a\n".encode(),
            "row 301, column 'price': 'free' is not a number",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_refused_with_the_cause(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message) as error:
        prepare_data(tmp_path / name, tmp_path)
    assert name in str(error.value)
