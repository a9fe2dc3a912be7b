"""Side tables: what preparing says of them, what a model keeps of them, and newer rows for it."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from autoctr.dataset.log import PARTS
from autoctr.engine.rewritings import likeliest_rewriting
from autoctr.errors import InputError
from autoctr.features.encoder import Encoder
from autoctr.schema import Column, Join, Schema, name_key, split_at_commas
from autoctr.values.cells import CellError, concatenated, to_text
from autoctr.values.joins import (
    SideTable,
    are_blank,
    as_option,
    describe_unmatched,
    join_keys,
    name_in,
    quoted,
    typed,
    unmatched_shares,
    whole,
)
from autoctr.values.keys import reread_as_utf8
from autoctr.values.nested import source_name
from autoctr.values.parsing import describe_misfit, first_misfit, parse_cells, with_notation
from autoctr.values.table import Table

_N_EXAMINED_KEYS = 200
_MOST = 0.5
_NEARLY_ALL = 0.9
_MIN_COMPARED = 10


def notes_on_joins(tables: dict[str, Table], sizes: Sequence[int]) -> list[str]:
    shares: dict[Join, float] = defaultdict(float)
    for part, table in tables.items():
        for side, share in unmatched_shares(table).items():
            shares[side.join] += share * sizes[PARTS.index(part)] / sum(sizes)
    for join, share in shares.items():
        if math.isclose(share, 1):
            raise InputError(
                f"no {quoted(join.columns)} of the data is in {join.title}; write them the same way in both, "
                "or give a table that has them with --join"
            )
    return [describe_unmatched(join, share) for join, share in shares.items()]


def carried(sides: Sequence[SideTable], encoder: Encoder) -> tuple[SideTable, ...]:
    """The side tables without the columns that nothing reads."""
    schema = encoder.schema
    read = [column.name for column in schema.columns if column.role not in ("ignored", "id", "label")]
    if graph := encoder.graph:
        read += [*graph.inputs, *(column.name for table in graph.tables.values() for column in table.joined)]
    read += [name for join in schema.joins for name in join.columns]
    return tuple(side.only([source_name(name, side.names) or "" for name in read]) for side in sides)


def with_newer_table(encoder: Encoder, table: Table, asked: Join) -> Encoder:
    """Its rows go into the table whose key and columns it has. What it lacks or leaves blank stays."""
    old, join = _table_to_update(encoder, table, asked)
    content = whole(table)
    new = SideTable.of(table, content, join, exact=old.exact)
    _refuse_respelled_keys(old, new, content)
    updated = _updated(old, new, table, encoder.schema)
    sides = tuple(updated if side is old else side for side in encoder.sides)
    return replace(
        encoder, schema=encoder.schema.replace(joins=tuple(side.join for side in sides)), sides=sides
    )


def _table_to_update(encoder: Encoder, table: Table, asked: Join) -> tuple[SideTable, Join]:
    """The carried table, and its join as the newer one spells the key."""
    if encoder.catalogue:
        raise InputError(f"a retrieval model takes no newer table; search again with {table.title}")
    if not encoder.sides:
        raise InputError(f"the model was trained with no side table, so {table.title} updates none")
    joins = {side: join for side in encoder.sides if (join := _as_spelled(side.join, table, asked))}
    if not joins:
        keys = ", ".join(f"{quoted(side.join.side_columns)} for {side.join.title}" for side in encoder.sides)
        raise InputError(f"{table.title} has the key of none of the model's side tables: {keys}")
    complete = [side for side in joins if side.names and all(name_in(table, name) for name in side.names)]
    if len(complete) > 1:
        raise InputError(
            f"{table.title} fits several side tables; name its key, as in {as_option(joins[complete[0]])}"
        )
    old = complete[0] if complete else max(joins, key=lambda side: len(side.names))
    for name in old.names:
        if not name_in(table, name):
            raise InputError(
                f"{table.title} has no column {name!r}, which the model had from {old.join.title}"
            )
    return old, joins[old]


def _as_spelled(carried: Join, table: Table, asked: Join) -> Join | None:
    """The carried join, if that is the one asked for and the table has its key, under either of its names."""
    columns = list(map(name_key, split_at_commas(asked.columns, carried.columns)))
    if columns and sorted(columns) != sorted(map(name_key, carried.columns)):
        return None
    choices = [carried.side_columns, carried.columns]
    if asked.key:
        named = dict(zip(columns, split_at_commas(asked.side_columns, table.names), strict=False))
        choices = [tuple(named.get(name_key(column), "") for column in carried.columns)]
    spellings = {name_key(name): name for name in table.names}
    for names in choices:
        if all(name_key(name) in spellings for name in names):
            keys = [spellings[name_key(name)] for name in names]
            return carried.replace(file=asked.file).on(carried.columns, keys)
    return None


def _refuse_respelled_keys(old: SideTable, new: SideTable, content: pa.RecordBatch) -> None:
    """New keys that turn into the lacking ones are no new items: their rows would never be read."""
    lacking = old.keys[~np.isin(old.keys, new.keys)]
    assert new.rows is not None
    rows = new.rows[~np.isin(new.keys, old.keys)][:_N_EXAMINED_KEYS]
    columns = {name: content[name].take(rows) for name in new.join.side_columns}
    for name, cells in columns.items():

        def count_unknown(texts: list[str], name: str = name) -> int:
            keys = join_keys(list((columns | {name: pa.array(texts, pa.string())}).values()), exact=old.exact)
            return int(np.count_nonzero(~np.isin(keys, lacking)))

        cause = likeliest_rewriting(to_text(cells).drop_null().to_pylist(), count_unknown, reread_as_utf8)
        if cause.share > _MOST:
            raise InputError(
                f"{new.join.title} writes the values of {name!r} otherwise than in training. {cause.sentence}"
            )


def _updated(old: SideTable, new: SideTable, table: Table, schema: Schema) -> SideTable:
    is_kept = ~np.isin(old.keys, new.keys)
    keys = np.concatenate([old.keys[is_kept], new.keys])
    order = np.argsort(keys)
    _, in_old, in_new = np.intersect1d(old.keys, new.keys, return_indices=True)
    columns = {column.name: column for column in schema.columns}
    cells = []
    for name in old.names:
        before, now = old.cells[name], new.cells[str(name_in(table, name))]
        if name in columns:
            before = typed(before, columns[name], schema.format)
            with new.locating_errors(name):
                now = _checked(now, with_notation(table, columns[name], now), schema.format)
        if are_blank(now).all() and np.mean(~is_kept & ~are_blank(before)) > _MOST:
            raise InputError(
                f"{table.title} has no value in {name!r}, which the model had from {old.join.title}"
            )
        if name in columns and columns[name].role == "number":
            _refuse_another_unit(before.take(in_old), now.take(in_new), name, table)
        places = len(before) + np.arange(len(now))
        is_blank = are_blank(now.take(in_new))
        places[in_new[is_blank]] = in_old[is_blank]
        cells.append(concatenated([before, now]).take(np.append(np.flatnonzero(is_kept), places)[order]))
    content = pa.record_batch(cells, names=old.names) if cells else pa.record_batch({"": keys}).select([])
    return SideTable(new.join, keys[order], content, old.exact)


def _refuse_another_unit(before: pa.Array, now: pa.Array, name: str, table: Table) -> None:
    """Nearly every value times one power of ten is no change of prices, but cents for dollars."""
    with np.errstate(divide="ignore", invalid="ignore"):
        powers = np.log10(np.asarray(now, float) / np.asarray(before, float))
    powers = powers[np.isfinite(powers)]
    power = round(np.median(powers)) if len(powers) >= _MIN_COMPARED else 0
    if power and np.mean(np.abs(powers - power) < 0.1) > _NEARLY_ALL:
        raise InputError(
            f"{table.title} has {10.0**power:g} times the model's values of {name!r}; "
            "give them in the unit of training, or search again"
        )


def _checked(cells: pa.Array, column: Column, schema_format: int) -> pa.Array:
    """The cells typed, unless most are text in the place of numbers or times."""
    if column.role in ("number", "time"):
        values = np.asarray(parse_cells(cells, column, schema_format))
        if (row := first_misfit(cells, values, needs_a_value=False)) is not None:
            raise CellError(row, describe_misfit(cells, row, column))
    return typed(cells, column, schema_format)
