"""Turns what side tables say of users or items into a list of ids for each."""

from collections.abc import Sequence

import numpy as np

from autoctr.features.categories import Vocabulary
from autoctr.features.fields import fields_of, with_buckets
from autoctr.rows import Ragged
from autoctr.schema import INPUT_ROLES, Schema
from autoctr.tasks.task import Array
from autoctr.values.joins import SideTable
from autoctr.values.keys import MISSING_KEY, cross_keys
from autoctr.values.parsing import parse_cells, with_notation

_LIST_VALUES = 8
_MIN_OWNERS = 2
"""A trait that only one has is no more than its id."""


def traits_of(owners: Vocabulary, sides: Sequence[SideTable], schema: Schema) -> Ragged:
    """A list for each id of `owners`, from 0 on. A trait is a column's value, or a number's bucket."""
    ids = [np.zeros(0, np.int32)]
    keys = [np.zeros(0, np.uint64)]
    for side in sides:
        owner_of_row = owners.lookup(owner_keys(side, schema))
        for column in map(schema.named, side.names):
            if column.role not in INPUT_ROLES:
                continue
            assert side.source is not None
            cells = side.cells[column.name]
            with side.locating_errors(column.name):
                values = parse_cells(cells, with_notation(side.source, column, cells), schema.format)
            of_value = owner_of_row
            if isinstance(values, Ragged):
                values = values.latest(slice(None), _LIST_VALUES)
                of_value, found = np.repeat(of_value, values.lengths), values.values
            else:
                field = fields_of(column)[0]
                found = (with_buckets(field, values) if field.kind == "number" else field).keys(values)
            ids.append(of_value[found != MISSING_KEY])
            keys.append(cross_keys([found[found != MISSING_KEY], np.full(len(ids[-1]), len(ids))]))
    owner_ids, all_keys = np.concatenate(ids), np.concatenate(keys)
    vocabulary = Vocabulary.fit(all_keys)
    traits = vocabulary.head(int(np.count_nonzero(vocabulary.counts >= _MIN_OWNERS))).lookup(all_keys)
    kept = np.flatnonzero(traits)
    kept = kept[np.argsort(owner_ids[kept], kind="stable")]
    return Ragged.from_lengths(np.bincount(owner_ids[kept], minlength=len(owners) + 1), traits[kept])


def owner_keys(side: SideTable, schema: Schema) -> Array:
    """Each row's user or item, with the key that the log's column gives it."""
    return np.asarray(parse_cells(side.key_cells(), schema.named(side.join.columns[0]), schema.format))


def filled_up(lists: Ragged) -> Array:
    """The lists as [lists, places], with 0 after each one's end."""
    lengths = lists.lengths
    places = np.zeros((len(lists), lengths.max(initial=0)), np.int32)
    places[np.arange(places.shape[1]) < lengths[:, None]] = lists.values
    return places
