"""Checks, before any work, that every node can run a trial."""

import uuid
from collections.abc import Callable

import ray
import torch
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import autoctr
from autoctr.cluster.resources import fit_trainer, live_nodes
from autoctr.errors import InputError
from autoctr.storage import Store
from autoctr.tuning.record.trainer import Trainer

_TIMEOUT_SECONDS = 60


def check_nodes(shared: Store) -> None:
    """Each node must have this version of the package, and see and write the driver's storage."""

    # Defined here, so that it travels by value and also runs where the package is missing.
    def problem_of_node(address: str, probe: str, version: str) -> str | None:
        from importlib.util import find_spec

        if missing := [name for name in ("autoctr", "torch", "numba", "pyarrow") if find_spec(name) is None]:
            return f"lacks {missing[0]}; install autoctr {version} on every node"
        from autoctr import __version__
        from autoctr.errors import AutoCTRError
        from autoctr.storage import Store

        if __version__ != version:
            return f"has autoctr {__version__}, but the driver has {version}; install the same on every node"
        advice = "pass --storage with an S3 address or a folder that every node can read and write"
        try:
            if Store(address).read(f"{probe}/driver") is None:
                return f"does not see the driver's files in {address}; {advice}"
            Store(address).write(f"{probe}/node", b"")
        except AutoCTRError as error:
            return f"{error}; {advice}"
        return None

    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    probe = f"probe-{uuid.uuid4().hex}"
    shared.write(f"{probe}/driver", b"")
    try:
        task = ray.remote(num_cpus=0)(problem_of_node)
        answers = [
            task.options(
                scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            ).remote(shared.address, probe, autoctr.__version__)
            for node in nodes
        ]
        for node, answer in zip(nodes, answers, strict=True):
            try:
                problem = ray.get(answer, timeout=_TIMEOUT_SECONDS)
            except RayError as error:
                problem = f"could not run a task: {str(error).strip().splitlines()[-1]}"
            if problem:
                raise InputError(f"the node {node['NodeManagerAddress']} {problem}")
    finally:
        shared.delete(probe)


def usable_trainer(requested: Trainer, warn: Callable[[str], None]) -> Trainer:
    """The trainer with its device settled. Ray counts GPUs that torch cannot use, such as Apple's."""
    trainer = fit_trainer(requested, live_nodes())
    if trainer.device != "gpu":
        return trainer
    try:
        problem = ray.get(ray.remote(_gpu_problem).options(num_gpus=trainer.gpus).remote())
    except RayError as error:
        problem = str(error).strip().splitlines()[-1]
    if problem is None:
        return trainer
    finding = f"Ray counts a GPU, but torch cannot use it ({problem})"
    if requested.device == "gpu":
        raise InputError(
            f"{finding}; install a torch that suits the card and its driver, or use --trainer cpu"
        )
    warn(f"{finding}. The search uses the CPU cores.")
    return fit_trainer(requested.replace(device="cpu"), live_nodes())


def _gpu_problem() -> str | None:
    """Why torch cannot compute on this worker's GPU, or None if it can."""
    try:
        # A card that is too old or too new for this torch fails only once a kernel runs.
        torch.ones(2, device="cuda").sum().item()
    except (AssertionError, RuntimeError) as error:
        return str(error).strip().partition("\n")[0]
    return None
