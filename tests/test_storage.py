import pickle

import pytest

from autoctr.errors import InputError, StorageError
from autoctr.storage import Store, remove_drafts, staged


def test_objects_are_written_listed_and_deleted(tmp_path):
    store = Store(tmp_path)
    (store / "a").write("b/c.gz", b"1")
    store.write("d", "2")
    assert store.names() == ["a/b/c.gz", "d"]
    assert pickle.loads(pickle.dumps(store / "a")).read("b/c.gz") == b"1"
    store.delete("a")
    assert (store.names(), store.read("a/b/c.gz")) == (["d"], None)


def test_a_failed_write_leaves_the_old_content(tmp_path):
    (tmp_path / "file").write_text("old")

    def write_half():
        with staged(tmp_path / "file") as draft:
            draft.write_text("ne")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_killed_writers_draft_is_never_listed(tmp_path):
    writing = staged(tmp_path / "journal" / "1.json")
    writing.__enter__().write_text("[{")
    assert Store(tmp_path).names() == []
    remove_drafts(tmp_path)
    assert list((tmp_path / "journal").iterdir()) == []


def test_faults_name_the_place(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StorageError, match=r"cannot write .*file"):
        Store(tmp_path / "file").write("below", b"")
    with pytest.raises(InputError, match="a folder or an s3:// address"):
        Store("ftp://somewhere")
