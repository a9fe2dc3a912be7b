"""Opens the side tables that a user names, and joins them to a source."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from autoctr.errors import InputError
from autoctr.io.readers.formats import open_table
from autoctr.io.readers.frames import is_path
from autoctr.io.readers.join_keys import as_option
from autoctr.io.readers.joining import NO_SCHEMA, joined
from autoctr.io.readers.side_table import SideTable
from autoctr.io.sources.finding import Source, lasting_name, local_path, store_frame
from autoctr.schema import Join, ParseOptions, Schema

Joins: TypeAlias = Any
"""A frame or a path, a list of them, or a dict from each key column to its table.

A path may end in `:COLUMN`, or in several with commas between them. A column may be `COLUMN=ITS_COLUMN`
where the side table has another name.
"""


def named_tables(joins: Joins) -> list[tuple[Any, Join]]:
    """Each frame or path, with its join. That of a frame names no real file."""
    if isinstance(joins, Mapping):
        tables = [
            (table, ",".join(map(str, names)) if isinstance(names, tuple) else str(names))
            for names, table in joins.items()
        ]
    else:
        listed = joins if isinstance(joins, list | tuple) else [joins]
        tables = [_with_columns(table) for table in listed if table is not None]
    return [(table, _join_of(table, columns)) for table, columns in tables]


def joins_of(joins: Joins, own_folder: Path) -> list[Join]:
    """A frame is kept as a file, so that its search can be resumed."""
    return [
        join if is_path(table) else join.replace(file=str(store_frame(table, own_folder)))
        for table, join in named_tables(joins)
    ]


def with_joins(
    source: Source, joins: Sequence[Join], own_folder: Path, parse_options: ParseOptions
) -> Source:
    """Each table may join on a column that an earlier one has brought."""
    sides: list[SideTable] = []
    for join in joins:
        if not source.splits["train"].has_header:
            raise InputError(f"{source.splits['train'].title} has no header, so nothing can be joined to it")
        table = open_table(local_path(join.file, own_folder), parse_options)
        if join.is_frame:
            table.title = join.title
        if any(side.source and side.source.digest == table.digest and join.column is None for side in sides):
            option = as_option(join.replace(column="COLUMN", key="ITS_COLUMN"))
            raise InputError(f"{join.title} is joined twice; name each one's key, as in {option}")
        sides.append(SideTable.read(table, join, joined(source.splits["train"], sides)))
    return with_sides(source, sides)


def with_sides(source: Source, sides: Sequence[SideTable], schema: Schema = NO_SCHEMA) -> Source:
    splits = {part: joined(table, sides, schema) for part, table in source.splits.items()}
    return replace(source, splits=splits, sides=tuple(sides))


def _with_columns(table: Any) -> tuple[Any, str]:
    if not is_path(table) or Path(table).expanduser().exists():
        return table, ""
    file, _, columns = str(table).rpartition(":")
    return (file, columns) if file and "/" not in columns else (table, "")


def _join_of(table: Any, columns: str) -> Join:
    """Only the tables tell whether `a,b` is one column or two, so the commas stay."""
    file = lasting_name(str(table)) if is_path(table) else "frame-unsaved.parquet"
    if "=" not in columns:
        return Join(file=file, column=columns.strip() or None)
    pairs = [pair.partition("=") for pair in columns.split(",")]
    return Join(file=file).on(
        [on.strip() for on, _, _ in pairs], [(key or on).strip() for on, _, key in pairs]
    )
