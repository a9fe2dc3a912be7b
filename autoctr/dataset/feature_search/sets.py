"""Proposes summaries of the sets that a table with no time gives a key, and their overlaps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from autoctr.dataset.feature_search.proposals import Proposals
from autoctr.dataset.many_tables import Described
from autoctr.errors import InputError
from autoctr.features.many_table import TableRows
from autoctr.features.sets import Members, Overlap, SetMean, SetMode, SetSize
from autoctr.schema import Column, Join
from autoctr.tasks.task import Array
from autoctr.values.joins import as_option, quoted

MAX_MEMBERS = 200_000
MAX_LOOKUPS = 5_000_000_000
"""The most members that the sets of all rows may have together."""
_MAX_COLUMNS = 16
_MAX_MODES = 1000


@dataclass(frozen=True)
class Key:
    """A column of a table, and what a row has for it."""

    column: str
    source: str
    """The row's column, or the feature that gives its set."""
    phrase: str
    is_set: bool = False
    size: float = 1
    """How many values a row has, on average."""


def propose_sets(
    proposals: Proposals,
    described: Described,
    rows: TableRows,
    row_keys: Mapping[str, Column],
    earlier: Sequence[Key],
) -> list[Key]:
    """Returns the sets, by which events may be linked. `earlier` are those of other tables."""
    table, words = rows.table, proposals.words
    key = described.named or _key_of(described, row_keys)
    inputs = [np.asarray(proposals.rows.read(row_keys[name])) for name in key]
    owner = f"this {' and '.join(map(words.noun, key))}'s"
    is_second = any(other.phrase.startswith(f"of {owner}") for other in earlier)
    where = f" in {table.name}" if is_second else ""
    roots = {described.roots.get(name, name) for name in key}
    columns = [
        column for column in described.columns if described.roots.get(column.name, column.name) not in roots
    ]
    sets: list[Key] = []
    for column in [column for column in columns if column.role != "time"][:_MAX_COLUMNS]:
        name, noun = column.name, words.noun(column.name)
        shared: dict[str, Any] = {"of": key, "table": table.name, "key": key, "column": name}
        values = f"{owner} {words.plural(name)}{where}"
        if column.role == "number":
            proposals.propose(SetMean(name=f"mean of {values}", **shared).with_rows(rows))
            proposals.propose(SetSize(name=f"number of {values}", **shared).with_rows(rows))
            continue
        members = Members(name=values, **shared).with_rows(rows)
        sizes = members.apply(*inputs).sizes
        _refuse_explosion(described, key, name, sizes)
        if not sets and not sizes.any():
            raise InputError(
                f"no {quoted(key)} of the data is in {table.title}; write them the same way in both"
            )
        sets.append(Key(name, proposals.add(members), f"of {values}", is_set=True, size=float(sizes.mean())))
        proposals.propose(SetSize(name=f"number of {values}", **shared).with_rows(rows))
        if len(pd.unique(rows.values[name])) <= _MAX_MODES:
            proposals.propose(SetMode(name=f"{owner} commonest {noun}{where}", **shared).with_rows(rows))
        others = [
            (other.source, other.phrase.removeprefix("of ")) for other in earlier if other.column == name
        ]
        for source, phrase in others + ([(name, f"this {noun}")] if name in row_keys else []):
            proposals.propose(
                Overlap(name=f"matches of {phrase} among {values}", of=(sets[-1].source, source))
            )
    linked = ", ".join(repr(one.column) for one in sets)
    proposals.remarks.notes.append(
        f"{table.title} gives each {quoted(key)} a set{f' of {linked}' if sets else ''}."
    )
    return sets


def _key_of(described: Described, row_keys: Mapping[str, Column]) -> tuple[str, ...]:
    """The first column that the data has too. Any other is then matched against the set."""
    table = described.table
    names = {
        name: table.aliases.get(name, name) for name in (*(c.name for c in table.columns), *table.aliases)
    }
    shared = [name for name in names if name in row_keys and not row_keys[name].holds_lists]
    if not shared:
        assert table.join is not None
        raise InputError(
            f"{table.title} shares no key with the data. Name it, as in "
            f"{as_option(table.join.on(['COLUMN'], ['ITS_COLUMN']))}, or, if it has one row for each key of "
            f"another table, pass {as_option(Join(file=table.join.file))}"
        )
    order = described.sample.column_names
    return (min(shared, key=lambda name: order.index(names[name] if names[name] in order else name)),)


def _refuse_explosion(described: Described, key: Sequence[str], column: str, sizes: Array) -> None:
    if sizes.max() > MAX_MEMBERS or sizes.sum() > MAX_LOOKUPS:
        raise InputError(
            f"{described.table.title} gives one {quoted(key)} up to {sizes.max():,} values of {column!r}, "
            f"and the data's rows {sizes.sum():,} in all. The limits are {MAX_MEMBERS:,} and "
            f"{MAX_LOOKUPS:,}; name a finer key, or give fewer rows for each"
        )
