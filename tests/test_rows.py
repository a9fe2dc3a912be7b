import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from autoctr.rows import Rows, folds_of, sampled_rows


@given(st.integers(0, 999), st.integers(2, 500), st.booleans())
def test_samples_and_folds_keep_units_whole_and_samples_keep_a_lone_click(click, size, has_units):
    units = np.random.default_rng(size).permutation(1000) // 4
    rows = Rows((), (np.arange(1000) == click).astype(np.uint8), units=units if has_units else None)
    chosen = sampled_rows(rows, size)
    assert set(rows.labels[chosen]) == {0, 1}
    assert len(chosen) < 1.5 * size + 40
    if has_units:
        assert set(np.bincount(units[chosen])) <= {0, 4}
        assert len(set(zip(units, folds_of(rows, 5), strict=True))) == 250
