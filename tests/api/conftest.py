from pathlib import Path

import pytest

from autoctr.cluster.session import ray_session


@pytest.fixture(scope="package", autouse=True)
def shared_ray():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))  # Workers import a plug-in from the tests.
        patch.setenv("RAY_idle_worker_killing_time_threshold_ms", "600000")  # Each search would import anew.
        with ray_session():
            yield
