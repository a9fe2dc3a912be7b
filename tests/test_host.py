import logging
import os
import random
import signal
import sys
import warnings

import numpy as np
import pytest
import torch

from autoctr.host import environment, leaving_host_alone
from tests.processes import run


def host_state():
    return {
        "random": random.getstate(),
        "numpy": np.random.get_state()[1].tolist(),
        "torch": torch.get_rng_state().tolist(),
        "environment": dict(os.environ),
        "filters": list(warnings.filters),
        "level": logging.getLogger("some.library").level,
        "handler": signal.getsignal(signal.SIGUSR1),
    }


def test_what_a_call_changes_is_restored_even_if_it_fails():
    @leaving_host_alone()
    def meddle():
        random.seed(1)
        np.random.seed(1)
        torch.manual_seed(1)
        os.environ["ADDED_BY_A_LIBRARY"] = "1"
        del os.environ["AUTOCTR_HOME"]
        warnings.simplefilter("ignore")
        logging.getLogger("some.library").setLevel(logging.ERROR)
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        raise KeyboardInterrupt

    before = host_state()
    with pytest.raises(KeyboardInterrupt):
        meddle()
    assert host_state() == before


def test_a_variable_stays_set_until_the_last_of_overlapping_blocks_ends():
    first = environment({"A_SETTING": "first"})
    second = environment({"A_SETTING": "second"})
    with leaving_host_alone(), first:
        second.__enter__()
    assert os.environ["A_SETTING"] == "second"
    second.__exit__(None, None, None)
    assert "A_SETTING" not in os.environ


NOTEBOOK = """
import logging, os, random, signal, sys, warnings
import numpy, torch

def state():
    return {
        "random": random.getstate(),
        "numpy": numpy.random.get_state()[1].tolist(),
        "torch": torch.get_rng_state().tolist(),
        "environment": dict(os.environ),
        "warning filters": list(warnings.filters),
        "levels": [logging.getLogger(name).level for name in ("", "ray", "optuna", "mlflow", "alembic")],
        "handlers": ([signal.getsignal(number) for number in signal.Signals], sys.excepthook),
        "threads": torch.get_num_threads(),
    }

import optuna, ray
os.environ["RAY_OVERRIDE_RESOURCES"] = '{"GPU": 1}'
os.environ["CUDA_VISIBLE_DEVICES"] = "99"
before = state()
import autoctr
print(autoctr.search(sys.argv[1], space=sys.argv[2], budget=1).trials[0].state)
print([name for name, value in state().items() if value != before[name]], flush=True)
os.kill(os.getpid(), signal.SIGTERM)
"""


@pytest.mark.slow
@pytest.mark.starts_ray
def test_a_search_leaves_its_caller_alone_and_does_without_a_gpu_that_torch_cannot_use(log_file, quick_space):
    notebook = run(log_file, quick_space, program=[sys.executable, "-c", NOTEBOOK], status=-signal.SIGTERM)
    assert notebook.stdout.splitlines()[-2:] == ["complete", "[]"]
    assert "torch cannot use it" in notebook.stderr
    assert "SIGTERM received" not in notebook.stderr
