"""The trials that the driver runs itself, where stop signals arrive."""

import ctypes
import signal
from contextlib import suppress

import numba
import numpy as np
import pytest
import yaml

from autoctr.training.run import RunOptions
from autoctr.tuning.executor import TrialWorkers
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.record.manifest import Trainer
from autoctr.tuning.record.record import Record
from autoctr.tuning.trials.setup import SearchSetup
from autoctr.tuning.trials.study import Study
from autoctr.tuning.trials.trial import Failed
from tests.support import QUICK_SPACE, manifest_for

_raise_signal = getattr(ctypes.CDLL(None), "raise")
_raise_signal.argtypes = [ctypes.c_int]


def in_numba():
    @numba.njit
    def kernel(number):
        _raise_signal(number)
        return np.zeros(2), np.zeros(2)

    kernel(int(signal.SIGINT))


def swallowed():
    with suppress(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)


def replaced():
    swallowed()
    raise RuntimeError("no compiled object yet")


@pytest.mark.parametrize("library", [in_numba, swallowed, replaced])
def test_a_stop_signal_inside_a_library_leaves_the_trial_to_go_on(library, prepared, tmp_path):
    def interrupted_trial(*arguments):
        library()
        yield Failed(reason="the library gave nonsense")

    record = Record(tmp_path)
    space = yaml.safe_load(QUICK_SPACE) | {"start": [{"model": "lr"}]}
    setup = SearchSetup.of(manifest_for(prepared, space, 1), prepared, Findings())

    def run_trials():
        TrialWorkers(Trainer()).run_trials(Study(record, setup), prepared.dataset, RunOptions())

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
            patch.setattr("autoctr.tuning.executor.run_trial", interrupted_trial)
            run_trials()
    finally:
        assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert [trial.state for trial in record.trial_summaries("logloss")] == ["running"]
    run_trials()
    assert [trial.state for trial in record.trial_summaries("logloss")] == ["complete"]
