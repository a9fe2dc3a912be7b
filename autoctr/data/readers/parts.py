"""Many files as one table: a pattern's matches, or a partitioned folder."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from autoctr.data.readers.records import RecordTable
from autoctr.data.readers.table import FileTable, Table
from autoctr.data.schema import Role, name_key
from autoctr.errors import InputError

_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class PartsTable(Table):
    """The rows of several files, whose columns match by name.

    A folder named `day=3` below `root` gives its rows that column.
    """

    def __init__(self, title: str, parts: Sequence[FileTable], root: Path) -> None:
        self.title = title
        self._parts = parts
        self._root = root
        first = parts[0]
        self.parse_options = first.parse_options
        self.has_header = first.has_header
        self.likely_decimal = first.likely_decimal
        self.omits_empty_columns = first.omits_empty_columns

    @cached_property
    def names(self) -> list[str]:
        every_name = [name for part in self._parts for name in [*part.names, *self._partitions(part)]]
        names = {name_key(name): name for name in reversed(every_name)}
        for part in self._parts:
            own = {name_key(name) for name in [*part.names, *self._partitions(part)]}
            absent = sorted(names.keys() - own)
            # A format of records names a column only in the rows that have a value for it.
            if absent and not isinstance(part, RecordTable):
                raise InputError(
                    f"{part.title} has no column {names[absent[0]]!r}, which other files of {self.title} have"
                )
        return list(dict.fromkeys(names[name_key(name)] for name in every_name))

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(
            repr([(part.digest, self._partitions(part)) for part in self._parts]).encode()
        ).hexdigest()

    @property
    def declared_roles(self) -> Mapping[str, Role]:
        return {name: role for part in reversed(self._parts) for name, role in part.declared_roles.items()}

    @property
    def stored_types(self) -> Mapping[str, pa.DataType]:
        first, *others = (part.stored_types for part in self._parts)
        return {name: kind for name, kind in first.items() if all(own.get(name) == kind for own in others)}

    def untyped_names(self) -> set[str]:
        typed = {name_key(name) for part in self._parts for name in set(part.names) - part.untyped_names()}
        return {name for name in self.names if name_key(name) not in typed}

    def batches(self) -> Iterator[pa.RecordBatch]:
        for part in self._parts:
            constants = {name_key(name): value for name, value in self._partitions(part).items()}
            for batch in part.batches():
                own = dict(zip(map(name_key, part.names), batch.columns, strict=True))
                columns = [
                    own[key]
                    if key in own
                    else pa.repeat(pa.scalar(constants.get(key), pa.string()), len(batch))
                    for key in map(name_key, self.names)
                ]
                yield pa.record_batch(columns, names=self.names)

    def _partitions(self, part: FileTable) -> dict[str, str | None]:
        pairs = (unquote(folder).partition("=") for folder in part.path.relative_to(self._root).parts[:-1])
        return {name: None if value == _NO_PARTITION else value for name, equals, value in pairs if equals}
