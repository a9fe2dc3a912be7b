"""Times the 400-400-400 DeepFM on one card, with its rows resident there. `cpu` as argument is a dry run."""

import statistics
import sys
from itertools import product

import torch

from autoctr.training.recipe import Runtime
from benchmarks.cache import print_table
from benchmarks.steps import LARGE_MLP, Case, our_step, seconds_per_step

BATCH_ROWS = (4096, 65_536)
SETTINGS = {
    "fp32": Runtime(precision="fp32"),
    "bf16": Runtime(precision="bf16"),
    "fp32, captured": Runtime(precision="fp32", capture=True),
    "bf16, captured": Runtime(precision="bf16", capture=True),
}
AVAZU_ROWS = 32_343_172
N_TURNS = 5


def rows_per_second(device: torch.device, batch_rows: int, runtime: Runtime) -> float:
    case = Case(LARGE_MLP, batch_rows=batch_rows)
    step = our_step(case, case.network(), runtime, device)
    turns = [seconds_per_step(step, 64 if device.type == "cuda" else 1) for _ in range(1 + N_TURNS)]
    return batch_rows / statistics.median(turns[1:])


def main(device_name: str = "cuda") -> None:
    device = torch.device(device_name)
    if device.type == "cuda" and not torch.cuda.is_available():
        raise SystemExit("this benchmark needs a GPU, and a build of torch with CUDA")
    rows = []
    for batch_rows, (title, setting) in product(BATCH_ROWS, SETTINGS.items()):
        rate = rows_per_second(device, batch_rows, setting)
        rows.append([batch_rows, title, f"{rate:,.0f}", f"{AVAZU_ROWS / rate:.1f}"])
    name = torch.cuda.get_device_name() if device.type == "cuda" else "the CPU"
    print_table(f"Training on {name}", ["batch", "setting", "rows a second", "seconds an Avazu epoch"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
