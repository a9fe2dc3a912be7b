"""Whole objects under a folder or an S3 prefix. Nothing here appends or locks, since S3 cannot."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pyarrow import ArrowException, fs

from autoctr.errors import InputError, StorageError, is_disk_full

_UNFINISHED = ".unfinished-"


class Store:
    """A reader sees an object whole or not at all, whenever its writer is killed."""

    def __init__(self, address: str | Path) -> None:
        text = str(address).removeprefix("file://")
        self.is_remote = "://" in text
        self.address = text if self.is_remote else str(Path(text).expanduser().absolute())
        # The AWS SDK asks the cloud metadata address for credentials unless told not to.
        os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
        if self.is_remote and not text.startswith("s3://"):
            raise InputError(f"storage must be a folder or an s3:// address, not {text!r}")
        try:
            local = (fs.LocalFileSystem(), self.address)
            files, root = fs.FileSystem.from_uri(text) if self.is_remote else local
        except (OSError, ArrowException) as error:
            raise InputError(f"cannot open the storage {text}: {error}") from None
        self._files: fs.FileSystem = files
        self._root: str = root

    def __reduce__(self) -> tuple[type["Store"], tuple[str]]:
        # Each node opens its own connection, with its own credentials.
        return Store, (self.address,)

    def __truediv__(self, name: str) -> "Store":
        base, mark, query = self.address.partition("?") if self.is_remote else (self.address, "", "")
        child = object.__new__(Store)
        child.__dict__.update(self.__dict__)
        child.address, child._root = f"{base.rstrip('/')}/{name}{mark}{query}", self._path(name)
        return child

    def read(self, name: str) -> bytes | None:
        with (
            self._explained("read"),
            suppress(FileNotFoundError),
            self._files.open_input_stream(self._path(name), compression=None) as stream,
        ):
            return stream.read()
        return None

    def write(self, name: str, content: bytes | str) -> None:
        with self._explained("write"), self._writer(name) as stream:
            stream.write(content.encode() if isinstance(content, str) else content)

    def names(self, folder: str = "") -> list[str]:
        """Every object below `folder`, by its name in this store, in sorted order."""
        return sorted(self.versions(folder))

    def versions(self, name: str) -> dict[str, tuple[int, int]]:
        """The size and the time of the object of this name, or of each one below it."""
        with self._explained("list"):
            found = [self._files.get_file_info(self._path(name))]
            if found[0].type == fs.FileType.Directory:
                found = self._files.get_file_info(fs.FileSelector(self._path(name), True, recursive=True))
        return {
            info.path.removeprefix(self._root).lstrip("/"): (info.size, info.mtime_ns)
            for info in found
            if info.is_file and _UNFINISHED not in info.path
        }

    def delete(self, name: str) -> None:
        """Remove an object, or a folder with all that it holds, if it is there."""
        with self._explained("delete"), suppress(FileNotFoundError):
            kind = self._files.get_file_info(self._path(name)).type
            if kind == fs.FileType.File:
                self._files.delete_file(self._path(name))
            elif kind == fs.FileType.Directory:
                self._files.delete_dir(self._path(name))

    def copy_to(self, target: "Store", names: list[str]) -> None:
        for name in names:
            with (
                target._explained("write"),
                self._files.open_input_stream(self._path(name), compression=None) as source,
                target._writer(name) as stream,
            ):
                shutil.copyfileobj(source, stream, length=8 << 20)

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}".rstrip("/")

    @contextmanager
    def _writer(self, name: str) -> Iterator["fs.NativeFile"]:
        if self.is_remote:
            with self._files.open_output_stream(self._path(name), compression=None) as stream:
                yield stream
            return
        with staged(Path(self._path(name))) as draft, draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())

    @contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = "the disk is full" if is_disk_full(error) else error.strerror or str(error)
            raise StorageError(f"cannot {action} {self.address}: {cause}") from error


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """A draft path for a file or a folder, which becomes `target` only if the block ends well."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f"{_UNFINISHED}{uuid.uuid4().hex[:8]}-{target.name}")
    try:
        yield draft
        if draft.is_dir():
            _remove(target)
        draft.replace(target)
    finally:
        _remove(draft)


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def remove_drafts(folder: Path) -> None:
    """Clear what killed writers left behind. The caller must be the folder's only writer."""
    for draft in list(folder.rglob(f"{_UNFINISHED}*")):
        _remove(draft)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
