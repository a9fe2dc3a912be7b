import hashlib
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from unittest.mock import Mock

import numpy as np
import pytest

from autoctr.errors import AutoCTRError, InputError
from autoctr.io.sources.catalog import KNOWN_SETS, KnownSet
from autoctr.io.sources.source import data_name, find_source
from benchmarks.generated_logs import pattern_log, planted_log
from tests.processes import free_port

ROWS = b"label,user_id,item_id,tag_id\n1,2,3,4\n"


@pytest.fixture
def served_set(tmp_path, monkeypatch):
    """`movielens-tag`, from a server on loopback."""
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        for split in ("train", "valid", "test"):
            archive.writestr(f"nested/{split}.csv", ROWS)
    sums = dict.fromkeys(["train.csv", "valid.csv", "test.csv"], hashlib.md5(ROWS).hexdigest())
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("AUTOCTR_DATA", str(tmp_path / "sets"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(KnownSet, "url", f"http://127.0.0.1:{server.server_port}/set.zip")
        monkeypatch.setitem(
            KNOWN_SETS, "movielens-tag", KnownSet("set", sums, KNOWN_SETS["movielens-tag"].schema)
        )
        yield sums
        server.shutdown()


def test_a_known_set_is_downloaded_once_with_progress(served_set, tmp_path):
    bar = Mock()
    source = find_source("MovieLens-Tag", tmp_path, progress_bar=bar)
    assert [table.path.read_bytes() for table in source.splits.values()] == [ROWS] * 3
    assert bar.total == (tmp_path / "set.zip").stat().st_size
    (tmp_path / "set.zip").unlink()
    assert find_source("movielens-tag", tmp_path).digests == source.digests


def test_a_damaged_download_leaves_nothing(served_set, tmp_path):
    served_set["valid.csv"] = "0" * 32
    with pytest.raises(AutoCTRError, match=r"valid\.csv does not have its published checksum"):
        find_source("movielens-tag", tmp_path)
    assert list((tmp_path / "sets").iterdir()) == []


def test_offline_it_says_where_to_get_and_put_the_files(served_set, tmp_path, monkeypatch):
    monkeypatch.setattr(KnownSet, "url", url := f"http://127.0.0.1:{free_port()}/set.zip")
    with pytest.raises(InputError) as error:
        find_source("movielens-tag", tmp_path)
    for part in (url, str(tmp_path / "sets" / "movielens-tag"), "autoctr search demo"):
        assert part in str(error.value)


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


def test_a_planted_triple_has_no_lower_order_effect():
    log = planted_log(200_000, 14, seed=0)
    logits = log.frame.assign(logit=np.log(log.probabilities / (1 - log.probabilities)))

    def variance_beyond_single_fields(fields):
        joint = logits.groupby(list(fields))["logit"].transform("mean")
        return (joint - sum(logits.groupby(field)["logit"].transform("mean") for field in fields)).var()

    triple = log.interactions[-1]
    assert variance_beyond_single_fields(triple) > 0.3
    assert max(variance_beyond_single_fields(pair) for pair in (triple[:2], triple[1:], triple[::2])) < 0.005


def test_pattern_labels_follow_from_the_patterns_fields():
    log = pattern_log(20_000, seed=0, noise=0)
    matches = [log.frame.groupby(list(fields))["click"].transform("min") for fields in log.interactions]
    np.testing.assert_equal(np.max(matches, axis=0), log.frame["click"].to_numpy())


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
