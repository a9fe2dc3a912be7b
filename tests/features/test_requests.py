import numpy as np
import pandas as pd
import pytest

from autoctr.features.requests import RequestDistance, RequestRank, RequestSize


@pytest.mark.parametrize("seed", range(5))
def test_standings_are_those_among_the_rows_of_a_request_wherever_they_lie(seed):
    random = np.random.default_rng(seed)
    requests = random.integers(30, size=200).astype(np.uint64)
    numbers = np.where(random.random(200) < 0.2, np.nan, random.integers(4, size=200))
    # A row with no request stands alone.
    groups = pd.Series(numbers).groupby(np.where(requests == 0, -np.arange(1, 201), requests.astype(int)))
    with np.errstate(invalid="ignore", divide="ignore"):
        found = [kind(name="x", of=()).apply(requests, numbers) for kind in (RequestRank, RequestDistance)]
    np.testing.assert_allclose(found[0], (groups.rank() - 0.5) / groups.transform("count"))
    np.testing.assert_allclose(found[1], numbers - groups.transform("mean"))
    np.testing.assert_equal(RequestSize(name="x", of=()).apply(requests), groups.transform("size").to_numpy())
