import json
import os
from pathlib import Path

import jsonschema
import pytest
import ray
import yaml

from autoctr.cluster.resources import describe_shortage, fit_trainer, n_slots
from autoctr.cluster.session import usable_cpus
from autoctr.errors import InputError
from autoctr.tuning.record.manifest import Trainer

EXAMPLES = Path(__file__).parents[2] / "trainers" / "examples"
CPU_NODE, GPU_NODE = {"CPU": 3}, {"CPU": 16, "GPU": 2}


@pytest.mark.parametrize(
    ("trainer", "slots"),
    [
        (Trainer.read("auto"), 8),
        (Trainer.read("cpu"), 22),
        (Trainer.read("gpu"), 8),
        (Trainer.read("multi-gpu"), 1),
        (Trainer(device="gpu", gpus=0.4), 4),
        (Trainer(device="cpu", cpus=2, workers=3), 3),
    ],
)
def test_concurrency_follows_the_nodes(trainer, slots):
    nodes = [CPU_NODE, CPU_NODE, GPU_NODE]
    assert n_slots(fit_trainer(trainer, nodes), nodes) == slots


def test_auto_falls_back_to_cpus_and_gives_only_large_data_a_whole_card():
    assert fit_trainer(Trainer(workers=2), [CPU_NODE]).device == "cpu"
    assert fit_trainer(Trainer.read("auto"), [GPU_NODE], is_large=True).gpus == 1
    shortage = describe_shortage(Trainer.read("multi-gpu"), [CPU_NODE])
    assert "2 worker(s) with 1 CPU and 1 GPU each, but Ray has 3 CPU and 0 GPU" in shortage


def test_memory_limits_the_slots_but_leaves_one():
    node = {"CPU": 16, "memory": 10e9}
    assert [n_slots(Trainer(device="cpu"), [node], size) for size in (0, 3e9, 50e9)] == [16, 3, 1]


def test_the_process_affinity_limits_the_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {3}, raising=False)
    assert usable_cpus() == 1


@pytest.mark.parametrize(
    "keys",
    [
        {"stages": 2, "workers": 3},
        {"tables": "sharded"},
        {"strategy": "async"},
        {"capture": True, "workers": 2},
    ],
)
def test_modes_that_do_not_go_together_are_refused(keys):
    with pytest.raises(InputError, match="worker"):
        Trainer.read(keys)


def test_the_launchers_example_has_rays_schema_and_all_that_a_search_needs():
    text = (EXAMPLES / "ray-cluster.yaml").read_text()
    config = yaml.safe_load(text)
    jsonschema.validate(
        config, json.loads((Path(ray.__file__).parent / "autoscaler/ray-schema.json").read_text())
    )
    assert "--address auto" in text
    assert "--env AWS_EC2_METADATA_DISABLED=false" in config["docker"]["run_options"]
    for kind in config["available_node_types"].values():
        assert {"ImageId", "IamInstanceProfile"} <= kind["node_config"].keys()


def test_the_kuberay_example_scales_from_zero_and_opts_in_to_its_role():
    spec = yaml.safe_load((EXAMPLES / "kuberay-job.yaml").read_text())["spec"]["rayClusterSpec"]
    [workers] = spec["workerGroupSpecs"]
    assert (spec["enableInTreeAutoscaling"], workers["minReplicas"]) == (True, 0)
    for group in (spec["headGroupSpec"], workers):
        [container] = group["template"]["spec"]["containers"]
        assert {"name": "AWS_EC2_METADATA_DISABLED", "value": "false"} in container["env"]
