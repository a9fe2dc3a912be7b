import numpy as np
import pytest

from autoctr.dataset.spool import Spool
from autoctr.schema import Column

PRICE, USER = Column(name="price", role="number"), Column(name="user", role="category")


def n_bytes(spool):
    return sum(path.stat().st_size for path in spool.folder.iterdir())


@pytest.mark.parametrize("seed", range(20))
def test_a_column_comes_back_to_the_bit_whenever_its_values_become_many(seed, tmp_path):
    random, spool = np.random.default_rng(seed), Spool(tmp_path / "spool")
    pool = np.append([np.nan, 0.0, -0.0, np.inf], random.normal(size=500))
    sizes = zip(random.integers(1, 100, 6), np.sort(random.integers(1, 2 + 25 * seed, 6)), strict=True)
    batches = [random.choice(pool[:n_values], n_rows) for n_rows, n_values in sizes]
    for batch in batches:
        spool.append({"price": batch})
    whole = np.concatenate(batches)
    assert spool.load(PRICE).tobytes() == whole.tobytes()
    spool.reorder(order := random.permutation(len(whole))[1:])
    for rows in (np.array([4, 0, 4]), np.zeros(0, int)):
        assert spool.take(PRICE, rows).tobytes() == whole[order][rows].tobytes()


def test_few_values_take_two_bytes_a_row_and_a_released_category_none(tmp_path):
    spool, keys = Spool(tmp_path / "spool"), np.arange(1000, dtype=np.uint64) % 7 << np.uint64(60)
    spool.append({"user": keys})
    assert n_bytes(spool) == 2000
    spool.release(USER, keys.copy)
    assert n_bytes(spool) == 0
    np.testing.assert_equal(spool.take(USER, np.array([8, 3])), keys[[8, 3]])
