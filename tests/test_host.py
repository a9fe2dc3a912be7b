import logging
import os
import random
import signal
import warnings

import numpy as np
import pytest
import torch

from autoctr.host import environment, leaving_host_alone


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
