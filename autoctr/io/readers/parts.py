"""Many files as one table: a pattern's matches, or a partitioned folder."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from autoctr.errors import InputError
from autoctr.io.readers.records import RecordTable
from autoctr.io.readers.table import FileTable, Table
from autoctr.schema import Role, name_key

_FEW_PARTS = 20


class PartsTable(Table):
    """The rows of several files, whose columns match by name."""

    def __init__(self, title: str, parts: Sequence[FileTable], root: Path) -> None:
        self.title = title
        self._parts = parts
        self._root = root
        for part in parts:
            part.is_one_of_many = len(parts) > _FEW_PARTS
        first = parts[0]
        self.parse_options = first.parse_options
        self.has_header = first.has_header
        self.likely_decimal = first.likely_decimal
        self.omits_empty_columns = first.omits_empty_columns

    @cached_property
    def names(self) -> list[str]:
        spellings: dict[str, str] = {}
        keys_of = {}
        for part in self._parts:
            names = [*part.names, *part.partition_values(self._root)]
            keys_of[part] = frozenset(map(name_key, names))
            spellings |= {name_key(name): name for name in names if name_key(name) not in spellings}
        # A format of records names a column only in the rows that have a value for it.
        tabular = {part: keys for part, keys in keys_of.items() if not isinstance(part, RecordTable)}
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
        return {name: kind for name, kind in first.items() if all(own.get(name) == kind for own in others)}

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
                own = dict(zip(map(name_key, part.names), batch.columns, strict=True))
                columns = [
                    own[key]
                    if key in own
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
            part
            for part, keys in keys_of.items()
            if keys != usual and not (is_whole and isinstance(part, RecordTable))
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
