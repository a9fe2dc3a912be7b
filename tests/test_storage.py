import io
import os
import pickle
import signal
import threading
from contextlib import nullcontext
from unittest.mock import Mock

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


def test_a_replaced_file_keeps_its_mode(tmp_path):
    (tmp_path / "file").touch(mode=0o600)
    Store(tmp_path).write("file", "new")
    assert (tmp_path / "file").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("users", "seen"), [(None, "true"), ("false", "false")])
def test_instance_roles_are_off_by_default_and_the_environment_is_left_alone(users, seen, monkeypatch):
    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
    if users:
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", users)
    monkeypatch.setattr("autoctr.storage.fs", pyarrow := Mock())
    pyarrow.FileSystem.from_uri = lambda address: (os.environ["AWS_EC2_METADATA_DISABLED"], "bucket")
    assert Store("s3://bucket")._files == seen
    assert os.environ.get("AWS_EC2_METADATA_DISABLED") == users


class _Source(io.BytesIO):
    """Does something once its first bytes have been read."""

    def __init__(self, action):
        super().__init__(b"new content")
        self._action = action

    def read(self, size):
        if self.tell() == 3:
            self._action()
        return super().read(3)


def test_s3_never_holds_part_of_an_object(s3, monkeypatch):
    def interrupt():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    def fail():
        raise OSError("the disk has failed")

    store = Store(s3)
    local = Store("unused")
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    monkeypatch.setattr(local, "_open", lambda name: nullcontext(_Source(interrupt)))
    with pytest.raises(KeyboardInterrupt):
        local.copy_to(store, ["interrupted"])
    signal.signal(signal.SIGINT, handler)
    monkeypatch.setattr(local, "_open", lambda name: _Source(fail))
    with pytest.raises(StorageError, match="the disk has failed"):
        local.copy_to(store, ["failed"])
    assert {name: store.read(name) for name in store.names()} == {"interrupted": b"new content"}
