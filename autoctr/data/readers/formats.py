"""Opens a file, a pattern or a folder with the reader that its name or its first bytes call for."""

import glob
import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from autoctr.data.readers.delimited import DelimitedTable
from autoctr.data.readers.parts import PartsTable
from autoctr.data.readers.table import PLAIN, READERS, FileTable, Table, open_bytes
from autoctr.data.schema import ParseOptions
from autoctr.discovery import import_modules_of
from autoctr.errors import InputError, suggest

import_modules_of("autoctr.data.readers")


def open_table(place: str | Path, parse_options: ParseOptions = PLAIN) -> Table:
    path = Path(place).expanduser()
    if path.is_file():
        return _open_file(path, parse_options)
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a pipe or a device, which can be read only once; save it to a file")
    matches = [path] if path.is_dir() else list(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    if not matches:
        hint = suggest(path.name, (other.name for other in path.parent.glob("*")))
        raise InputError(f"no such file or folder: {place}" + (f"; {hint}" if hint.endswith("?") else ""))
    root = path if path.is_dir() else Path(*takewhile(lambda part: not glob.has_magic(part), path.parts))
    return open_parts(str(place), matches, root, parse_options)


def open_parts(title: str, paths: Sequence[Path], root: Path, parse_options: ParseOptions) -> Table:
    """These files and those in these folders, less the markers and empty parts that Spark leaves."""
    found = {file for path in paths for file in (path.rglob("*") if path.is_dir() else [path])}
    files = [
        file
        for file in sorted(
            found, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(12), str(file))
        )
        if file.is_file()
        and (file.stat().st_size or len(found) == 1)
        and not any(part.startswith((".", "_")) for part in file.relative_to(root).parts)
        and not file.name.lower().startswith(("readme", "license"))
    ]
    if not files:
        raise InputError(f"{title} holds no data files")
    if len(files) == 1 and files[0].parent == root:
        return _open_file(files[0], parse_options)
    return PartsTable(title, [_open_file(file, parse_options) for file in files], root)


def _open_file(path: Path, parse_options: ParseOptions) -> FileTable:
    return (_reader_by_name(path) or _reader_by_content(path, parse_options))(path, parse_options)


def _reader_by_name(path: Path) -> type[FileTable] | None:
    for suffix in reversed([suffix.lower() for suffix in path.suffixes]):
        if suffix in (".xlsx", ".xls", ".ods"):
            raise InputError(f"{path} is a spreadsheet; save it as CSV")
        for reader in READERS:
            if suffix in reader.suffixes:
                return reader
    return None


def _reader_by_content(path: Path, parse_options: ParseOptions) -> type[FileTable]:
    with open_bytes(path) as file:
        head = file.read(1 << 16)
    lines = head.decode(parse_options.encoding or "utf-8-sig", errors="replace").splitlines()
    line = " ".join(next((line for line in lines if line.strip() and line[0] != "#"), "").split()[:20])
    return next((reader for reader in READERS if reader.recognises(head, line)), DelimitedTable)
