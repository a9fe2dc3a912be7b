"""Opens the side tables that a user names, and joins them to a source."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from autoctr.data.readers.formats import open_table
from autoctr.data.readers.frames import is_path
from autoctr.data.readers.joining import SideTable, joined
from autoctr.data.schema import Join, ParseOptions
from autoctr.data.sources.finding import Source, lasting_name, local_path, store_frame
from autoctr.errors import InputError

Joins: TypeAlias = Any
"""A frame or a path, a list of them, or a dict from each key column to its table.

A path may end in `:COLUMN`, and a column may be `COLUMN=ITS_COLUMN` where the side table has another name.
"""


def named_tables(joins: Joins) -> list[tuple[Any, str | None]]:
    """Each frame or path, with the columns that it is joined on if they are named."""
    if isinstance(joins, Mapping):
        return [(table, str(columns)) for columns, table in joins.items()]
    if joins is None:
        return []
    return [_with_columns(table) for table in (joins if isinstance(joins, list | tuple) else [joins])]


def joins_of(joins: Joins, own_folder: Path) -> list[Join]:
    """A frame is kept as a file, so that its search can be resumed."""
    found = []
    for table, columns in named_tables(joins):
        on, _, key = (columns or "").partition("=")
        file = lasting_name(str(table)) if is_path(table) else str(store_frame(table, own_folder))
        found.append(Join(file=file, column=on.strip() or None, key=key.strip() or None))
    return found


def with_joins(
    source: Source, joins: Sequence[Join], own_folder: Path, parse_options: ParseOptions
) -> Source:
    """Each table may join on a column that an earlier one has brought."""
    sides: list[SideTable] = []
    for join in joins:
        if not source.splits["train"].has_header:
            raise InputError(f"{source.splits['train'].title} has no header, so nothing can be joined to it")
        table = open_table(local_path(join.file, own_folder), parse_options)
        if any(side.source and side.source.digest == table.digest and join.column is None for side in sides):
            raise InputError(f"{join.title} is joined twice; name each one's key, as in {join.title}:COLUMN")
        sides.append(SideTable.read(table, join, joined(source.splits["train"], sides).names))
    return with_sides(source, sides)


def with_sides(source: Source, sides: Sequence[SideTable]) -> Source:
    splits = {part: joined(table, sides) for part, table in source.splits.items()}
    return replace(source, splits=splits, sides=tuple(sides))


def _with_columns(table: Any) -> tuple[Any, str | None]:
    if not is_path(table) or Path(table).expanduser().exists():
        return table, None
    file, _, columns = str(table).rpartition(":")
    return (file, columns) if file and "/" not in columns else (table, None)
