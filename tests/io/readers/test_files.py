"""An error in a table of many files names the file, and the row in it."""

import pytest

from autoctr.errors import InputError
from autoctr.io.readers.formats import open_table
from tests.support import click_log, prepare_data

FRAME = click_log(90)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "log").mkdir()
    for number in range(3):
        FRAME[number::3].to_csv(tmp_path / f"log/part-{number}.csv", index=False)
    return tmp_path / "log"


@pytest.mark.parametrize("number", range(3))
def test_a_bad_cell(folder, number, tmp_path):
    FRAME.assign(click=FRAME["click"].mask(FRAME.index == 4, 7)).to_csv(
        folder / f"part-{number}.csv", index=False
    )
    with pytest.raises(InputError, match=rf"part-{number}\.csv, data row 5, column 'click'"):
        prepare_data(folder, tmp_path)


@pytest.mark.parametrize(
    ("frame", "header", "message"),
    [
        (FRAME.assign(note="x"), True, "has the column 'note'"),
        (FRAME.drop(columns="ad"), True, "has no column 'ad'"),
        (FRAME[["user"]].assign(age=3), True, "has no column"),
        (FRAME, False, "has no header"),
    ],
)
@pytest.mark.parametrize("name", ["a.csv", "z.csv"])
def test_the_file_that_is_unlike_the_others(folder, name, frame, header, message):
    frame.to_csv(folder / name, index=False, header=header)
    with pytest.raises(InputError, match=rf"^\S*/{name} {message}"):
        open_table(folder).head(1)
    assert len(open_table(folder / "part-*").head(999)) == len(FRAME)
