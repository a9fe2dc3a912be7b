import pytest

from tests.stored import stored_search


@pytest.fixture
def record(tmp_path):
    return stored_search(tmp_path)
