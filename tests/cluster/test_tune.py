"""Trials in actors that are used again."""

import os

import pytest
import ray
import yaml

from autoctr.cluster.job import Job
from autoctr.cluster.tune import run_trials
from autoctr.training.run import RunOptions
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.record.manifest import Trainer
from autoctr.tuning.record.record import Record
from autoctr.tuning.trials.setup import SearchSetup
from autoctr.tuning.trials.study import Study
from tests.support import QUICK_SPACE, manifest_for

pytestmark = pytest.mark.slow


def test_a_spoilt_actor_is_replaced_and_only_the_trial_at_fault_fails(module_ray, prepared, tmp_path):
    record = Record(tmp_path)
    store = record.trials

    class Spoiling:
        """Stands for the trials' store. Trial 0 spoils its process and then fails; 1 does so unnoticed."""

        def __truediv__(self, number):
            if "IS_SPOILT" in os.environ:
                raise RuntimeError("an earlier trial broke the device")
            if number in ("0", "1"):
                os.environ["IS_SPOILT"] = "yes"
            if number == "0":
                raise RuntimeError("an illegal memory access")
            return store / number

    manifest = manifest_for(prepared, yaml.safe_load(QUICK_SPACE), budget=3)
    study = Study(record, SearchSetup.of(manifest, prepared, Findings()))
    trainer = Trainer(device="cpu", max_concurrent=1)
    data = ray.put(prepared.dataset)
    run_trials(study, Job(data, Spoiling(), record.shared / "ray", trainer, RunOptions(runtime=trainer)))
    failed, *others = record.trial_summaries("logloss")
    assert [trial.state for trial in others] == ["complete"] * 2
    assert failed.reason == "RuntimeError: an illegal memory access"
    assert "in __truediv__" in failed.traceback
