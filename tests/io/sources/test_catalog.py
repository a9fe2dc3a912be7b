import hashlib
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from unittest.mock import Mock

import pytest

from autoctr.errors import AutoCTRError, InputError
from autoctr.io.sources.catalog import KNOWN_SETS, KnownSet
from autoctr.io.sources.source import find_source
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
