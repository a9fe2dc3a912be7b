import subprocess
import sys

import pytest

STEPS_WITH_ALL_TUPLES = """
from itertools import combinations

import numpy as np

from autoctr.rows import FieldRows, Rows
from autoctr.models.spec import FieldSize, NetworkSpec, towers_of
from autoctr.training.loop import Training
from autoctr.training.run import RunOptions
from autoctr.training.recipe import Recipe, Runtime

random, n = np.random.default_rng(0), 8192
fields = tuple(FieldRows(random.integers(1000, size=n, dtype=np.int32), np.zeros((n, 3))) for _ in range(39))
rows = Rows(fields, random.integers(2, size=n, dtype=np.uint8))
spec = NetworkSpec(fields=[FieldSize(ids=1000)] * 39, towers=towers_of("autodeepfm"), embedding_size=16)
spec = spec.with_tuples([*combinations(range(39), 2), *combinations(range(39), 3)])
run_options = RunOptions(runtime=Runtime(device="cpu"))
next(Training(spec, Recipe(batch_size=4096), rows, rows, run_options, gate_threshold=1).run())
with open("/proc/self/status") as status:
    print(len(spec.triples), next(line.split()[1] for line in status if line.startswith("VmHWM")))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_criteos_triples_fit_in_2_gb_at_batch_4096():
    n_triples, kilobytes = map(
        int, subprocess.check_output([sys.executable, "-c", STEPS_WITH_ALL_TUPLES]).split()
    )
    print(f"peak memory: {kilobytes / 1e6:.2f} GB")
    assert n_triples == 9139
    assert kilobytes * 1024 < 2e9
