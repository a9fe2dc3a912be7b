"""Tables that are read from files: the contract of a reader, and many files as one table."""

import hashlib
import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Self
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from autoctr.config import file_checksum
from autoctr.errors import InputError
from autoctr.io.readers.totals import without_totals
from autoctr.mapper import Mapper
from autoctr.schema import PLAIN, ParseOptions, Role, Schema, name_key
from autoctr.values.table import ArrowTable, Table, TableView

MAX_CELL_BYTES = 1 << 20
MAX_RECORD_BYTES = 4 << 20
READERS: list[type["FileTable"]] = []
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_STORED_FRAME = re.compile(r"/frame-[0-9a-f]{8}\.parquet$|/frames-[0-9a-f]{8}/(?P<split>\w+)\.parquet$")

_FEW_PARTS = 20


@dataclass(frozen=True)
class ModelUse:
    """What a reader may rely on when it reads a file for a trained model."""

    schema: Schema | None = None
    """The model's columns, which tell a header from a row."""
    keeps_every_row: bool = False
    """Whether empty rows and totals are read too, as they are for a prediction."""


NO_MODEL = ModelUse()


class FileTable(Table):
    """A subclass in this package that has `suffixes` is a reader."""

    suffixes: ClassVar[tuple[str, ...]] = ()
    first_line: ClassVar[str | None] = None
    """A pattern that tells a text format where a file's name does not."""
    holds_records = False
    """Set for formats that name a column only in the rows that have a value for it."""
    is_one_of_many = False

    def __init_subclass__(cls) -> None:
        if cls.suffixes:
            READERS.append(cls)

    @classmethod
    def recognises(cls, head: bytes) -> bool:
        """Whether a file with these first bytes is in this binary format."""
        return False

    def __init__(self, path: Path, parse_options: ParseOptions = PLAIN, use: ModelUse = NO_MODEL) -> None:
        self.path = path
        self.title = _title_of(path)
        self.parse_options = parse_options
        self.use = use

    @cached_property
    def digest(self) -> str:
        return file_checksum(self.path)

    @property
    def n_bytes(self) -> int:
        return self.path.stat().st_size

    def partition_values(self, root: Path) -> dict[str, str | None]:
        """The values that all its rows have: a folder named `day=3` below `root` gives that column."""
        pairs = (unquote(folder).partition("=") for folder in self.path.relative_to(root).parts[:-1])
        return {name: None if value == _NO_PARTITION else value for name, equals, value in pairs if equals}

    def batches(self) -> Iterator[pa.RecordBatch]:
        batches = self._read_batches()
        if not (self.use.keeps_every_row or self.omits_empty_columns):  # No report is sparse.
            batches = without_totals(batches, is_alone=not self.is_one_of_many)
        for batch in batches:
            for name, cells in zip(self.names, batch.columns, strict=True):
                is_big_text = cells.nbytes > MAX_CELL_BYTES and pa.types.is_string(cells.type)
                if is_big_text and (pc.max(pc.binary_length(cells)).as_py() or 0) > MAX_CELL_BYTES:
                    raise InputError(f"{self.title}, column {name!r}: a cell is over the limit of 1 MB")
            yield batch

    @abstractmethod
    def _read_batches(self) -> Iterator[pa.RecordBatch]: ...


def _title_of(path: Path) -> str:
    """A frame is kept as a file, whose name its user has never seen."""
    stored = _STORED_FRAME.search(path.as_posix())
    if stored is None:
        return str(path)
    return ArrowTable.title if stored["split"] in (None, "train") else f"the {stored['split']} frame"


class PartsTable(TableView):
    """The rows of several files, whose columns match by name. The first tells how they are written."""

    def __init__(self, title: str, parts: Sequence[FileTable], root: Path) -> None:
        super().__init__(parts[0])
        self.title = title
        self._parts = parts
        self._root = root
        for part in parts:
            part.is_one_of_many = len(parts) > _FEW_PARTS

    def with_mapper(self, mapper: Mapper) -> Self:
        twin = super().with_mapper(mapper)
        twin._parts = [part.with_mapper(mapper) for part in self._parts]
        return twin

    @property
    def n_bytes(self) -> int:
        return sum(part.n_bytes for part in self._parts)

    @cached_property
    def names(self) -> list[str]:
        spellings: dict[str, str] = {}
        keys_of = {}
        for part in self._parts:
            names = [*part.names, *part.partition_values(self._root)]
            keys_of[part] = frozenset(map(name_key, names))
            spellings |= {name_key(name): name for name in names if name_key(name) not in spellings}
        tabular = {part: keys for part, keys in keys_of.items() if not part.holds_records}
        if any(keys != spellings.keys() for keys in tabular.values()):
            raise InputError(self._describe_odd_part(keys_of, spellings))
        return list(spellings.values())

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(
            repr([(part.digest, part.partition_values(self._root)) for part in self._parts]).encode()
        ).hexdigest()

    @property
    def declared_roles(self) -> Mapping[str, Role]:
        return {name: role for part in reversed(self._parts) for name, role in part.declared_roles.items()}

    @property
    def stored_types(self) -> Mapping[str, pa.DataType]:
        first, *others = (part.stored_types for part in self._parts)
        return {
            name: kind for name, kind in first.items() if all(other.get(name) == kind for other in others)
        }

    def untyped_names(self) -> set[str]:
        typed = {name_key(name) for part in self._parts for name in set(part.names) - part.untyped_names()}
        return {name for name in self.names if name_key(name) not in typed}

    def place_of(self, name: str, row: int) -> str:
        for part in self._parts[:-1]:
            n_rows = 0
            for batch in part.batches():
                n_rows += len(batch)
                if n_rows >= row:
                    return part.place_of(name, row)
            row -= n_rows
        return self._parts[-1].place_of(name, row)

    def batches(self) -> Iterator[pa.RecordBatch]:
        for part in self._parts:
            constants = {name_key(name): value for name, value in part.partition_values(self._root).items()}
            for batch in part.batches():
                stored = dict(zip(map(name_key, part.names), batch.columns, strict=True))
                columns = [
                    stored[key]
                    if key in stored
                    else pa.repeat(pa.scalar(constants.get(key), pa.string()), len(batch))
                    for key in map(name_key, self.names)
                ]
                yield pa.record_batch(columns, names=self.names)

    def _describe_odd_part(
        self, keys_of: Mapping[FileTable, frozenset[str]], names: Mapping[str, str]
    ) -> str:
        """Blames the file that is unlike most."""
        [(usual, _)] = Counter(keys_of.values()).most_common(1)
        is_whole = usual == names.keys()
        odd = next(
            part for part, keys in keys_of.items() if keys != usual and not (is_whole and part.holds_records)
        )
        like_most = next(part for part, keys in keys_of.items() if keys == usual)
        if like_most.has_header != odd.has_header:
            without, other = (like_most, odd) if odd.has_header else (odd, like_most)
            return f"{without.title} has no header, and {other.title} has one; give each file the header"
        advice = "give all files the same columns, or name those to read with a pattern"
        if lacking := [name for key, name in names.items() if key in usual - keys_of[odd]]:
            return f"{odd.title} has no column {lacking[0]!r}, which {like_most.title} has; {advice}"
        extra = next(name for key, name in names.items() if key in keys_of[odd] - usual)
        return f"{odd.title} has the column {extra!r}, which {like_most.title} lacks; {advice}"
