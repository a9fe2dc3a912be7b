import pytest

from tests.sessions import quick_ray


@pytest.fixture(scope="package", autouse=True)
def shared_ray():
    with quick_ray():
        yield
