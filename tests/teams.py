"""Runs a function on each of several real processes, which form one team."""

import os
import tempfile
import weakref

import torch
import torch.distributed as dist

# Its default arguments hold the group that exists at import. Torch would import it late, and never free ours.
import torch.distributed.nn
import torch.multiprocessing

from autoctr.training.team import DistributedTeam


def run_team(size, work, *arguments, backend="gloo"):
    """Call `work(team, *arguments)` on each of `size` workers, and wait for them all."""
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(
            _worker, (size, backend, f"file://{folder}/meeting", work, arguments), size
        )


def _worker(rank, size, backend, meeting, work, arguments):
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    if backend == "nccl":
        torch.cuda.set_device(rank)
    dist.init_process_group(backend, init_method=meeting, rank=rank, world_size=size)
    group = weakref.ref(dist.group.WORLD)
    work(DistributedTeam(), *arguments)
    dist.destroy_process_group()
    assert group() is None, "the group's threads still run, and may abort the process as it exits"
