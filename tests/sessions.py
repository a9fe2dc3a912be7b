"""A Ray for the tests that search in their own process."""

import shlex
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
import ray

from autoctr.cluster.session import ray_session
from tests.processes import Command

ROOT = Path(__file__).parents[1]
FORKING = (sys.executable, "-P", str(ROOT / "tests" / "forking.py"))


@contextmanager
def quick_ray():
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory(dir="/tmp") as folder:
        address = f"{folder}/forks"
        launcher = {"py_executable": shlex.join([*FORKING, "ask", address])}
        init = ray.init
        patch.setattr(ray, "init", lambda runtime_env, **own: init(runtime_env=runtime_env | launcher, **own))
        patch.setenv("PYTHONPATH", str(ROOT))  # Workers import a plug-in from the tests.
        patch.setenv("RAY_idle_worker_killing_time_threshold_ms", "600000")
        with ray_session(), Command("serve", address, program=FORKING) as server:
            server.wait_for_text("ready")
            yield
