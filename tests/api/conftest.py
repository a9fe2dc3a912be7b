import pytest

from autoctr.cluster.session import ray_session


@pytest.fixture(scope="package", autouse=True)
def shared_ray():
    with ray_session():
        yield
