import numpy as np

from autoctr.features.many_table import ManyTable, TableRows
from autoctr.features.sets import Members, Overlap, SetMean, SetMode, SetSize
from autoctr.rows import Ragged

TABLE = ManyTable(name="tags", columns=())
ASKED = np.array([1, 2, 3, 0], np.uint64)


def rows(users, values, kind=np.uint64):
    return TableRows.of(TABLE, {"user": np.array(users, np.uint64), "value": np.array(values, kind)})


def held(kind, *tables):
    feature = kind(name="x", of=("user",), table="tags", key=("user",), column="value")
    for table in tables:
        feature = feature.with_rows(table)
    return feature.apply(ASKED)


def listed(sets):
    return [sets.keys[start:end].tolist() for start, end in zip(sets.starts, sets.ends, strict=True)]


TAGS = rows([2, 1, 1, 1, 0, 1], [5, 9, 7, 9, 4, 0])


def test_a_set_has_each_value_once_and_none_that_is_missing():
    assert listed(held(Members, TAGS)) == [[7, 9], [5], [], []]
    np.testing.assert_allclose(np.sinh(held(SetSize, TAGS)), [2, 1, 0, 0])
    assert held(SetMode, TAGS).tolist() == [9, 5, 0, 0]
    np.testing.assert_equal(
        held(SetMean, rows([1, 1, 1, 2], [1, 4, np.nan, 3], float)), [2.5, 3, np.nan, np.nan]
    )


def test_a_newer_table_replaces_the_sets_of_its_keys_alone():
    assert listed(held(Members, TAGS, rows([1, 3], [6, 8]))) == [[6], [5], [8], []]


def test_overlaps_count_a_rows_values_among_the_members():
    members, overlap = held(Members, TAGS), Overlap(name="x", of=())
    assert overlap.apply(members, np.array([9, 9, 9, 4], np.uint64)).tolist() == [1, 0, 0, 0]
    lists = Ragged.from_lengths(np.array([3, 1, 0, 0]), np.array([9, 8, 7, 5], np.uint64))
    assert overlap.apply(members, lists).tolist() == [2, 1, 0, 0]
