import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from autoctr.tasks.intervals import wilson_intervals


def estimate(values):
    return values.mean(), values.std() / math.sqrt(len(values))


@given(st.integers(1, 5000), st.lists(st.floats(0, 1), min_size=1, max_size=4))
def test_a_share_s_interval_is_wilson_s(n_rows, shares):
    counts = [round(share * n_rows) for share in shares]
    found = wilson_intervals([estimate(np.arange(n_rows) < count) for count in counts], n_rows, is_share=True)
    for count, (low, high) in zip(counts, found, strict=True):
        assert (low, high) == pytest.approx(binomtest(count, n_rows).proportion_ci(method="wilson"), abs=1e-4)
        assert 0 <= low < high <= 1


def test_rows_that_count_as_fewer_widen_the_interval_of_a_tenth_without_a_click():
    [(_, alone)] = wilson_intervals([(0, 0)], 1000, is_share=True)
    (_, beside), _ = wilson_intervals([(0, 0), (0.5, 0.05)], 1000, is_share=True)
    assert (alone, beside) == pytest.approx((3.84 / 1003.84, 3.84 / 103.84), rel=1e-3)


@pytest.mark.parametrize("unit", [0.01, 1000])
def test_intervals_of_rare_amounts_are_positive_and_cover_the_truth(unit):
    random = np.random.default_rng(0)
    amounts = (random.random((2000, 150)) < 0.02) * random.lognormal(0, 0.3, (2000, 150)) * unit
    lows, highs = np.transpose(wilson_intervals(list(map(estimate, amounts)), 150, is_share=False))
    truth = 0.02 * math.exp(0.3**2 / 2) * unit
    assert lows.min() == 0
    assert (highs > lows).all()
    assert np.mean((lows <= truth) & (truth <= highs)) == pytest.approx(0.95, abs=0.025)
