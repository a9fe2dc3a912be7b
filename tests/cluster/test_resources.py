import pytest

from autoctr.cluster.resources import fit_trainer, n_slots
from autoctr.errors import InputError
from autoctr.tuning.record.trainer import Trainer

CPU_NODE, GPU_NODE = {"CPU": 3}, {"CPU": 16, "GPU": 2}


@pytest.mark.parametrize(
    ("trainer", "slots"),
    [
        (Trainer.read("auto"), 2),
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


def test_auto_falls_back_to_cpus_and_an_impossible_request_gets_the_numbers():
    assert fit_trainer(Trainer(workers=2), [CPU_NODE]).device == "cpu"
    with pytest.raises(
        InputError, match=r"2 worker\(s\) with 1 CPU and 1 GPU each, but Ray has 3 CPU and 0 GPU"
    ):
        fit_trainer(Trainer.read("multi-gpu"), [CPU_NODE])
