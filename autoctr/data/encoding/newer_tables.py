"""Puts a newer version of a side table in the place of the one that an encoder carries."""

from dataclasses import replace

from autoctr.data.encoding.encoder import Encoder
from autoctr.data.readers.parsing import with_notation
from autoctr.data.readers.table import Table
from autoctr.data.schema import name_key
from autoctr.errors import InputError


def with_newer_table(encoder: Encoder, table: Table, file: str, on: str | None) -> Encoder:
    """The table replaces the one whose key and columns it has."""
    if not encoder.sides:
        raise InputError(f"the model was trained with no side table, so {table.title} replaces none")
    names = set(map(name_key, table.names))
    fitting = [
        side
        for side in encoder.sides
        if name_key(str(side.join.key)) in names
        and name_key(on or str(side.join.column)) == name_key(str(side.join.column))
    ]
    if not fitting:
        keys = ", ".join(f"{side.join.key!r} for {side.join.title}" for side in encoder.sides)
        raise InputError(f"{table.title} has the key of none of the model's side tables: {keys}")
    whole = [side for side in fitting if side.names and None not in side.places_in(table)]
    if len(whole) > 1:
        raise InputError(
            f"{table.title} fits several side tables; add its key, as in :{whole[0].join.column}"
        )
    old = (whole or fitting)[0]
    new = old.renewed(table, file)
    # The model keeps the cells and not the file, so how the file spells numbers is settled now.
    columns = [
        with_notation(table, column, new.cells[column.name]) if column.name in new.names else column
        for column in encoder.schema.columns
    ]
    sides = tuple(new.only(new.names) if side is old else side for side in encoder.sides)
    schema = encoder.schema.replace(columns=tuple(columns), joins=tuple(side.join for side in sides))
    return replace(encoder, schema=schema, sides=sides)
