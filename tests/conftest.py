import os
import uuid
from contextlib import ExitStack
from functools import cache

import pytest
import torch
from hypothesis import settings

from autoctr.tracking.client import LOCAL_ONLY
from tests.buckets import BUCKETS, EMULATORS
from tests.services import IN_PROCESS, WITH_MLFLOW
from tests.support import LONG_SPACE, QUICK_SPACE, click_log, prepare_data, taste_log

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)
os.environ.update(LOCAL_ONLY, AWS_EC2_METADATA_DISABLED="true", ORT_DISABLE_TELEMETRY="1")
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112  Or any other busy process starves the trials.
for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS"):
    os.environ.pop(name, None)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One process takes all tests that start Ray, so that no two Rays share the cores.

    No other file is split between two processes, since its tests may share a search.
    """
    for item in items:
        starts_ray = item.get_closest_marker("starts_ray") or "module_ray" in item.fixturenames
        group = "ray" if starts_ray else f"{item.path.parent.name}-{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOCTR_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session", autouse=True)
def _in_process():
    with IN_PROCESS.in_use():
        yield


@pytest.fixture(scope="session", autouse=True)
def _light_is_offered():
    """Models this small take about equally long, so chance would decide."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("autoctr.tuning.finishing.shipper._LIGHT_TIME_SHARE", float("inf"))
        yield


@pytest.fixture
def with_mlflow():
    with WITH_MLFLOW.in_use():
        yield


@pytest.fixture(scope="module")
def module_ray():
    from autoctr.cluster.session import ray_session

    with ray_session():
        yield


@pytest.fixture(scope="session")
def prepared(tmp_path_factory):
    return prepare_data(click_log(), tmp_path_factory.mktemp("prepared"))


@pytest.fixture(scope="session")
def tastes(tmp_path_factory):
    return prepare_data(taste_log(), tmp_path_factory.mktemp("tastes"))


@pytest.fixture(scope="session")
def data(prepared):
    return prepared.dataset


@pytest.fixture(scope="session")
def log_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("log") / "clicks.csv"
    click_log().to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def quick_space(tmp_path_factory):
    path = tmp_path_factory.mktemp("space") / "quick.yaml"
    path.write_text(QUICK_SPACE)
    return path


@pytest.fixture
def long_space(tmp_path):
    """Trials of a few seconds, so that they can be caught halfway."""
    (tmp_path / "long.yaml").write_text(LONG_SPACE)
    return tmp_path / "long.yaml"


@pytest.fixture(scope="session")
def emulators():
    """Starts a cloud's emulator when it is first asked for, and gives the variables that lead to it."""
    with ExitStack() as stack:
        yield cache(lambda scheme: stack.enter_context(EMULATORS[scheme]()))


@pytest.fixture
def new_prefix(emulators, monkeypatch):
    def new(scheme):
        for name, value in emulators(scheme).items():
            monkeypatch.setenv(name, value)
        return f"{BUCKETS[scheme]}/{uuid.uuid4().hex}"

    return new


@pytest.fixture
def s3(new_prefix):
    return new_prefix("s3")


@pytest.fixture(params=["s3", "gs", pytest.param("abfss", marks=pytest.mark.slow)])
def bucket(new_prefix, request):
    return new_prefix(request.param)
