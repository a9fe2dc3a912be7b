import numpy as np
import pytest

from autoctr.tuning.record.findings import Saving


def test_repeating_a_row_within_its_unit_makes_a_saving_no_surer():
    savings = np.random.default_rng(0).normal(size=100)
    alone = Saving.of_rows(savings, None, None)
    repeated = Saving.of_rows(savings.repeat(4), None, np.arange(100).repeat(4))
    assert dict(repeated) == pytest.approx(dict(alone))
