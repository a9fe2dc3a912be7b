"""A packed array reads as the plain one that it stands for."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoctr.packed import Coded, Narrowed, Spliced
from autoctr.rows import FieldRows, cross_keys

N_ROWS = 30
BOUNDS = st.none() | st.integers(-40, 40)
SLICES = st.builds(slice, BOUNDS, BOUNDS, st.sampled_from([None, 1, 3, -1]))
NUMBERS = st.lists(st.integers(-N_ROWS, N_ROWS - 1)).map(lambda rows: np.array(rows, int))
MASKS = st.lists(st.booleans(), min_size=N_ROWS, max_size=N_ROWS).map(np.array)


def packed_and_plain(cut):
    random = np.random.default_rng(cut)
    ids = random.integers(5, size=N_ROWS, dtype=np.int32)
    first, second, plain = (random.random((size, 3)).astype(np.float16) for size in (5, 5, N_ROWS))
    plain[:cut, 1:], plain[cut:25] = first[ids[:cut], 1:], second[ids[cut:25]]
    codes = Narrowed.of(ids)
    parts = (Coded(codes[:cut], first, {0: plain[:cut, 0].copy()}), Coded(codes[cut:25], second), plain[25:])
    return FieldRows(codes, Spliced(parts)), FieldRows(ids, plain)


@given(st.integers(0, 25), SLICES | NUMBERS | MASKS, SLICES, st.integers(0, 2))
def test_any_rows_and_columns_are_those_of_the_plain_array(cut, rows, of_those, column):
    packed, plain = (field[rows][of_those] for field in packed_and_plain(cut))
    np.testing.assert_array_equal(packed.ids, plain.ids, strict=True)
    np.testing.assert_array_equal(packed.signals, plain.signals, strict=True)
    np.testing.assert_array_equal(np.asarray(packed.stored("signals")[:, column]), plain.signals[:, column])
    assert packed.stored("signals").nbytes == plain.signals.nbytes


@pytest.mark.parametrize(("largest", "n_bytes"), [(255, 1), (256, 2), (65_535, 2), (65_536, 4)])
def test_ids_take_the_fewest_bytes_that_hold_them(largest, n_bytes):
    narrowed = Narrowed.of(np.array([0, largest], np.int32))
    assert (narrowed.ids.itemsize, np.asarray(narrowed).tolist()) == (n_bytes, [0, largest])


def test_a_slice_travels_packed_and_without_the_other_rows():
    ids = Narrowed.of(np.arange(100_000, dtype=np.int32) % 7)
    field = FieldRows(ids, Coded(ids, np.eye(7, 3, dtype=np.float16)))[:10_000]
    sent = pickle.dumps(field)
    assert len(sent) < 25_000
    np.testing.assert_equal(replace(pickle.loads(sent), past=field.signals).signals, field.signals)


def test_the_keys_of_a_cross_do_not_depend_on_how_many_rows_come_at_once():
    parts = np.random.default_rng(0).integers(2**63, size=(2, 40_000)).astype(np.uint64)
    np.testing.assert_equal(cross_keys(list(parts))[-5:], cross_keys(list(parts[:, -5:])))
