"""Opens a file as bytes or text, through the compression that its name ends in, and unpacks archives."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path, PurePath
from typing import Any, BinaryIO, TextIO

import pyarrow as pa
from filelock import FileLock

from autoctr.config import file_checksum
from autoctr.errors import InputError
from autoctr.storage import staged

_DECOMPRESSORS: dict[str, Callable[[BinaryIO], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".lzma": lzma.open,
    ".zst": lambda file: pa.CompressedInputStream(file, "zstd"),
    ".lz4": lambda file: pa.CompressedInputStream(file, "lz4"),
}
_COMPRESSORS: dict[str, Callable[[BinaryIO], Any]] = {
    ".gz": lambda file: gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0),
    ".bz2": partial(bz2.open, mode="wb"),
    ".xz": partial(lzma.open, mode="wb"),
    ".lzma": partial(lzma.open, mode="wb", format=lzma.FORMAT_ALONE),
    ".zst": lambda file: pa.CompressedOutputStream(file, "zstd"),
    ".lz4": lambda file: pa.CompressedOutputStream(file, "lz4"),
}
_DAMAGE = (OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)
_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")


def is_compressed(path: PurePath) -> bool:
    return path.suffix.lower() in (*_DECOMPRESSORS, ".zip")


def is_data_file(name: PurePath) -> bool:
    """Whether a file in a folder or an archive holds rows, as opposed to a marker or a note."""
    is_hidden = any(part.startswith((".", "_")) for part in name.parts)
    return not is_hidden and not name.name.lower().startswith(("readme", "license"))


def content_name(path: Path) -> PurePath:
    """The name that tells a file's format. For a zip archive, it is that of the file inside."""
    if path.suffix.lower() != ".zip":
        return path
    with _reporting_damage(path), zipfile.ZipFile(path) as archive:
        member = PurePath(_only_member(archive, path).filename)
    return member if member.suffix else path


@contextmanager
def open_bytes(path: Path, *, as_stored: bool = False) -> Iterator[BinaryIO]:
    """Opens a file, decompressed. Damage is reported as bad input."""
    suffix = "" if as_stored else path.suffix.lower()
    with _reporting_damage(path), ExitStack() as stack:
        stream: Any = stack.enter_context(path.open("rb"))
        if suffix == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(stream))
            with _reporting_locks(path):
                stream = stack.enter_context(archive.open(_only_member(archive, path).filename))
        elif suffix in _DECOMPRESSORS:
            stream = stack.enter_context(_DECOMPRESSORS[suffix](stream))
        yield stream


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[TextIO]:
    """Opens a file as text, without its byte-order mark. Lines end as they do in the file."""
    try:
        with open_bytes(path) as file:
            utf8: Any = file
            if encoding:
                utf8 = pa.transcoding_input_stream(pa.PythonFile(file, "r"), encoding, "utf-8")
            yield io.TextIOWrapper(utf8, "utf-8-sig", newline="")
    except UnicodeError:
        if encoding:
            problem = (
                f"it is not {encoding} text; pass its --encoding or, since that is for all text files, "
                "save them all in one encoding"
            )
        else:
            line = _first_line_not_in_utf8(path)
            problem = f"it is not UTF-8 text (line {line}); pass its --encoding, such as cp1252 or utf-16"
        raise InputError(f"cannot read {path}: {problem}") from None


@contextmanager
def compressing(file: BinaryIO, name: PurePath) -> Iterator[BinaryIO]:
    """Gives a stream that writes to the file, compressed as the name says."""
    suffix = name.suffix.lower()
    with ExitStack() as stack:
        stream: Any = file
        if suffix == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED))
            stream = stack.enter_context(archive.open(name.stem, "w", force_zip64=True))
        elif suffix in _COMPRESSORS:
            stream = stack.enter_context(_COMPRESSORS[suffix](file))
        yield stream


def unpacked(path: Path, folder: Path) -> Path:
    """Returns the archive's content below `folder`, or the path itself if a reader can open it as it is."""
    if path.suffix.lower() != ".zip" or not path.is_file():
        return path
    with _reporting_damage(path), zipfile.ZipFile(path) as archive:
        if len(_data_members(archive)) <= 1:
            return path
        target = folder / file_checksum(path)[:16] / path.stem
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.parent / ".lock"):
            if not target.exists():
                with staged(target) as draft, _reporting_locks(path):
                    archive.extractall(draft)
    # An archive of a folder holds that folder, and macOS adds one of its own.
    inside = [entry for entry in target.iterdir() if entry.name != "__MACOSX"]
    is_wrapped = len(inside) == 1 and inside[0].is_dir() and "=" not in inside[0].name
    return inside[0] if is_wrapped else target


def _first_line_not_in_utf8(path: Path) -> int:
    with open_bytes(path) as file:
        lines = io.TextIOWrapper(file, "utf-8", errors="surrogateescape")
        return next((number for number, line in enumerate(lines, start=1) if _ESCAPED_BYTE.search(line)), 1)


@contextmanager
def _reporting_locks(path: Path) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # The archive has a password, or a method that Python lacks.
        raise InputError(f"cannot read {path}: {error}; unzip it first") from None


@contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    """Turns the errors that a damaged file causes into bad input."""
    try:
        yield
    except EOFError as error:
        raise InputError(f"cannot read {path}: it is cut short ({error})") from None
    except _DAMAGE as error:
        raise InputError(f"cannot read {path}: {error}") from None


def _data_members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    return [m for m in archive.infolist() if m.file_size and is_data_file(PurePath(m.filename))]


def _only_member(archive: zipfile.ZipFile, path: Path) -> zipfile.ZipInfo:
    members = _data_members(archive)
    if not members:
        raise InputError(f"{path} holds no data files")
    if len(members) > 1:
        names = ", ".join(member.filename for member in members[:5]) + (", ..." if len(members) > 5 else "")
        raise InputError(f"{path} holds {len(members):,} files ({names}); unzip it and pass the folder")
    if is_compressed(PurePath(members[0].filename)):
        raise InputError(f"{path} holds the compressed file {members[0].filename}; unzip it and pass that")
    return members[0]
