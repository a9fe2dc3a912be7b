import numpy as np
import pandas as pd
import pytest

from autoctr.dataset.checks.sentinels import ordinary_ceiling
from tests.dataset.advice import prepared_with
from tests.support import write_splits

TAILS = {
    "log-normal": lambda random: random.lognormal(3, 1, 20_000),
    "wide log-normal": lambda random: random.lognormal(2, 2.5, 20_000),
    "Pareto": lambda random: random.pareto(1.1, 20_000),
    "mostly zero": lambda random: (random.random(20_000) < 0.02) * random.lognormal(3, 1.5, 20_000),
    "price tiers": lambda random: random.choice([0, 0.99, 4.99, 499], 20_000, p=[0.9, 0.07, 0.0295, 0.0005]),
}


@pytest.mark.parametrize("tail", TAILS)
def test_sentinels_are_told_from_honest_heavy_tails(tail):
    for seed in range(20):
        values = TAILS[tail](np.random.default_rng(seed))
        assert ordinary_ceiling(values) is None
        for sentinels in ([999_999_999], [999_999_999] * 300, [2**31 - 1, 999_999_999, 1e12]):
            assert ordinary_ceiling(np.append(values, sentinels)) == values.max()


@pytest.mark.parametrize("column", ["spend", "w"])
def test_a_sentinel_is_named_by_its_file_and_row_until_it_is_trusted(column, tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"ad": random.integers(9, size=600), "spend": random.lognormal(size=600), "w": 1.0})
    frame.loc[506, column] = 999_999_999
    folder = write_splits(tmp_path / "set", train=frame[:500], valid=frame[500:])
    (objection,) = prepared_with(folder, tmp_path, label="spend", weight="w").facts.objections
    assert f"valid.csv, data row 7, column {column!r}" in objection
    assert prepared_with(folder, tmp_path, label="spend", weight="w", trust_rate=True).facts.objections == ()
