import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from numba import njit

from autoctr.jit import N_LANES, kept_where_positive, load, sqrt, store, total
from autoctr.models.layers import array_of, tensor_of


@njit
def _roots_of_first_row(values, out):
    summed = 0.0
    for column in range(0, values.shape[1], N_LANES):
        lanes = load(values, (0, column))
        summed += total(lanes)
        store(out, (0, column), (2 * sqrt(kept_where_positive(lanes, lanes)) - 1) / 3 + lanes)
    return summed


@given(width=st.integers(1, 50), kind=st.sampled_from([torch.float32, torch.bfloat16]))
def test_lanes_compute_in_fp32_and_touch_nothing_beyond_a_rows_end(width, kind):
    torch.manual_seed(width)
    values = torch.randn(2, width).to(kind)
    out = array_of(torch.full((2, width), 7, dtype=kind))
    first = values[0].float()
    np.testing.assert_allclose(_roots_of_first_row(array_of(values), out), first.sum(), atol=1e-4)
    expected = torch.stack([(2 * first.relu().sqrt() - 1) / 3 + first, torch.full((width,), 7)])
    torch.testing.assert_close(tensor_of(out), expected.to(kind))


def test_a_nan_spreads_so_that_divergence_shows():
    out = np.zeros((1, 2), np.uint16)
    _roots_of_first_row(array_of(torch.tensor([[np.nan, 1]], dtype=torch.bfloat16)), out)
    assert tensor_of(out).isnan().tolist() == [[True, False]]
