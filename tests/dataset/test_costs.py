"""The forecasts of disk are within 30% of what is then written."""

import numpy as np
import pytest

from autoctr.dataset.costs import crosses_cost, extension_cost
from autoctr.dataset.prepared import extended
from tests.support import prepare_data, timed_log


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


@pytest.mark.parametrize("has_time", [False, True])
def test_the_disk_of_crosses_and_of_an_extension(tmp_path, monkeypatch, has_time):
    monkeypatch.setattr("autoctr.dataset.costs._CROSS_VALUES", 10_000)
    monkeypatch.setattr("autoctr.features.counters.MAX_TRAINING_ROWS", 500)
    frame = timed_log(100_000)
    frame["user"] = frame["user"].str[:3]
    random = np.random.default_rng(0)
    for number in range(8):
        frame[f"c{number}"] = np.char.add("v", random.integers(3, 300, size=len(frame)).astype(str))
    prepared = prepare_data(frame if has_time else frame.drop(columns="time"), tmp_path)
    extended(prepared, 90_000, tmp_path / "new")
    assert extension_cost(prepared, 0).disk_bytes == pytest.approx(bytes_in(tmp_path / "new"), rel=0.3)
    if not has_time:
        prepared.with_crosses([(0, 2), (2, 3)])
        [folder] = prepared.folder.parent.glob("data-crosses-*/")
        assert crosses_cost(prepared, 2).disk_bytes == pytest.approx(bytes_in(folder), rel=0.3)
