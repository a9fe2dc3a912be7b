import shutil

import pytest

from tests.server.serving import COUNTING, TRAIN
from tests.trained import stored_model
from tests.visits import model, model_folder, visits  # noqa: F401


@pytest.fixture(scope="session")
def stored_live(tmp_path_factory):
    folder = tmp_path_factory.mktemp("live") / "news"
    return stored_model(TRAIN, folder, COUNTING, request="request_id", given={"feedback_delay": "10m"})


@pytest.fixture
def live(stored_live, tmp_path):
    return shutil.copytree(stored_live, tmp_path / "news")
