"""Each training mode beside one process: accuracy, speed, traffic and memory. All runs on this machine."""

import tempfile
import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import ray
import torch
import torch.distributed as dist

from autoctr.cluster.servers import servers_of
from autoctr.cluster.session import ray_session
from autoctr.host import keep_freed_memory
from autoctr.models.batch import Batch
from autoctr.models.spec import FieldSize, NetworkSpec, towers_of
from autoctr.rows import Dataset
from autoctr.training.loop import Training
from autoctr.training.objective import LabelObjective
from autoctr.training.recipe import Recipe, Runtime
from autoctr.training.run import RunOptions
from autoctr.training.team import DistributedTeam, Team
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.space.settings import TrialSettings
from benchmarks.cache import measured, print_table
from benchmarks.steps import FEW_IDS, MANY_IDS, Case
from benchmarks.tables import generated, known

MODES: dict[str, tuple[int, dict[str, Any]]] = {
    "one process": (1, {}),
    "sync": (2, {}),
    "sharded": (2, {"tables": "sharded"}),
    "async": (2, {"strategy": "async"}),
    "half-async": (2, {"strategy": "half-async"}),
    "2 stages": (2, {"stages": 2, "accumulate": 4}),
}
SLOWED = ("sync", "async", "half-async")
SLOWDOWN = 3
SETTINGS = TrialSettings.from_parameters(
    {"model": "deepfm", "mlp.width": 400, "mlp.depth": 3, "mlp.taper": False, "embedding_size": 16}
    | {"batch_size": 1024, "learning_rate": 0.001, "epochs": 4, "l2": 0.003}
)


class Slowed(LabelObjective):
    """A worker that takes three times as long for its forward and backward passes."""

    def __call__(self, network: Any, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        started = time.thread_time()
        loss, total = super().__call__(network, batch)
        pause = lambda: time.sleep((SLOWDOWN - 1) * (time.thread_time() - started))  # noqa: E731
        total.register_hook(lambda _: torch.autograd.Variable._execution_engine.queue_callback(pause))
        return loss, total


class Metered:
    """Counts the arrays sent to and from servers. On one machine, most go through shared memory."""

    def __init__(self, servers: Any) -> None:
        self._servers = servers
        self.n_bytes = 0

    def call(self, *arguments: Any) -> object:
        return self._servers.call(*self._counted(arguments))

    def results(self, futures: list[Any]) -> list[Any]:
        return self._counted(self._servers.results(futures))

    def _counted(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            self.n_bytes += value.nbytes
        elif isinstance(value, list | tuple):
            for part in value:
                self._counted(part)
        return value


@ray.remote(num_cpus=0, max_calls=1)
def work(job: Any, rank: int, size: int, meeting: str) -> Any:
    torch.set_num_threads(1)
    keep_freed_memory()
    if size == 1:
        return job(Team())
    dist.init_process_group("gloo", init_method=f"file://{meeting}", rank=rank, world_size=size)
    try:
        return job(DistributedTeam())
    finally:
        dist.destroy_process_group()


def on_workers(size: int, job: Any) -> list[Any]:
    with tempfile.TemporaryDirectory() as folder:
        return ray.get([work.remote(job, rank, size, str(Path(folder) / "meeting")) for rank in range(size)])


def bytes_sent(servers: Metered | None, team: Team) -> int:
    if servers:
        return int(team.sum(torch.tensor(servers.n_bytes)))
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def train(data: Dataset, keys: dict[str, Any], is_slowed: bool, team: Team) -> dict[str, float]:
    runtime = Runtime(device="cpu", **keys)
    recipe = SETTINGS.recipe
    objective = (Slowed if is_slowed and team.rank == 1 else LabelObjective)(data.train, recipe)
    with servers_of(team) if runtime.uses_servers else nullcontext() as actors:
        servers = Metered(actors) if actors else None
        options = RunOptions(runtime=runtime, team=team, servers=servers)
        run = Training(
            SETTINGS.network(data, Findings()), recipe, data.train, data.valid, options, objective=objective
        )
        progress = run.run()
        first = next(progress)  # Start-up is not timed.
        started, n_bytes, n_steps = time.perf_counter(), bytes_sent(servers, team), run.step
        *_, last = progress
        seconds = time.perf_counter() - started - (last.validation_seconds - first.validation_seconds)
        team.wait_for_all()
        n_bytes = bytes_sent(servers, team) - n_bytes
    return {
        "auc": run.best.scores.auc,
        "rows_per_second": (last.rows_seen - first.rows_seen) / seconds,
        "bytes_per_step": n_bytes / (run.step - n_steps),
    }


def table_bytes(tables: str, team: Team) -> int:
    """How much a worker's memory grows by in a run with 3.7 million ids, beyond one with few."""
    used = []
    for sizes in (FEW_IDS, MANY_IDS):
        rows = Case(None, sizes).rows(n_batches=8)
        spec = NetworkSpec(
            fields=[FieldSize(ids=size) for size in sizes], towers=towers_of("fm"), embedding_size=16
        )
        options = RunOptions(runtime=Runtime(device="cpu", tables=tables), team=team)
        run = Training(spec, Recipe(batch_size=4096, epochs=1), rows, rows[:4096], options)
        next(run.run())
        used.append(psutil.Process().memory_full_info().uss)
    return used[1] - used[0]


def main() -> None:
    with ray_session():
        for table, load in (
            ("avazu", lambda: known("avazu")),
            ("generated", lambda: generated("planted", 0)[0]),
        ):
            data = load().dataset
            cases = [(mode, False) for mode in MODES] + [(mode, True) for mode in SLOWED]
            rows = []
            for mode, is_slowed in cases:
                size, keys = MODES[mode]
                job = partial(on_workers, size, partial(train, data, keys, is_slowed))
                found = measured(f"cluster-{table}-{mode}-{is_slowed}", job)[0]
                title = f"{mode}, one worker at a third" if is_slowed else mode
                rows.append(
                    [
                        title,
                        f"{found['auc']:.4f}",
                        f"{found['rows_per_second']:,.0f}",
                        f"{found['bytes_per_step'] / 1e6:.2f}",
                    ]
                )
            print_table(table, ["mode", "validation AUC", "rows a second", "MB a step"], rows)
        [whole] = measured("table-whole", partial(on_workers, 1, partial(table_bytes, "device")))
        shards = measured("table-sharded", partial(on_workers, 4, partial(table_bytes, "sharded")))
        shares = ", ".join(f"{shard / whole:.0%}" for shard in shards)
        print(f"\nOne process holds {whole / 1e6:,.0f} MB. Four shards hold {shares} of that.")


if __name__ == "__main__":
    main()
