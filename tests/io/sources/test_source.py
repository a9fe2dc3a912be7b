import zipfile

import pytest

from autoctr.errors import InputError
from autoctr.io.sources.source import data_name, find_source

ROWS = b"label,user_id,item_id,tag_id\n1,2,3,4\n"


def test_patterns_and_missing_files(tmp_path):
    for name in ("day-1.csv", "day-2.csv"):
        (tmp_path / name).write_bytes(ROWS)
    assert len(find_source(str(tmp_path / "day-*.csv"), tmp_path).splits["train"].head(9)) == 2
    with pytest.raises(InputError, match=r"did you mean 'day-\d\.csv'"):
        find_source(str(tmp_path / "day.csv"), tmp_path)
    with pytest.raises(InputError, match="did you mean 'avazu'"):
        find_source("avazoo", tmp_path)
    (tmp_path / "test.csv").write_bytes(ROWS)
    with pytest.raises(InputError, match=r"holds test rows but no train\.\* file"):
        find_source(str(tmp_path), tmp_path)


@pytest.mark.parametrize(
    ("data", "name"),
    [("logs/My clicks.csv.gz", "My-clicks"), ("logs/*.csv", "logs"), ("a/b/", "b"), ("Avazu", "avazu")],
)
def test_default_names(data, name):
    assert data_name(data) == name


def test_the_demo_says_that_it_is_generated(tmp_path):
    assert find_source("demo", tmp_path).note.startswith("Generated data.")


@pytest.mark.parametrize(
    ("members", "sizes"),
    [
        (["day-1.csv", "day-2.csv", "README.txt"], {"train": 2}),
        (["set/train.csv", "set/test.csv", "__MACOSX/set/._test.csv"], {"train": 1, "test": 1}),
    ],
)
def test_a_zip_of_several_files_is_read_as_its_folder(members, sizes, tmp_path):
    with zipfile.ZipFile(tmp_path / "log.zip", "w") as archive:
        for name in members:
            archive.writestr(name, ROWS)
    for _ in range(2):
        source = find_source(str(tmp_path / "log.zip"), tmp_path / "data")
        assert {split: len(table.head(9)) for split, table in source.splits.items()} == sizes
