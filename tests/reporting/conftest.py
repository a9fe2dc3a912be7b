import pytest

from autoctr.tuning.record.record import Record
from tests.stored import stored_kinds, stored_search


@pytest.fixture(scope="session")
def record(tmp_path_factory):
    return stored_search(tmp_path_factory.mktemp("search"))


@pytest.fixture(scope="session")
def summary(record):
    return record.summary()


@pytest.fixture(scope="session")
def kinds(tmp_path_factory):
    folder = stored_kinds(tmp_path_factory.mktemp("kinds"))
    return {name: Record(folder / name) for name in ("several", "amount", "class", "retrieval")}
