"""GRDA, the optimiser under which weak gates become exactly zero (Chao and Cheng, 2019)."""

import torch
from torch import Tensor

RATE = 1.0
MU = 0.6
INITIAL_GATE = 0.6


class Grda:
    """Descends on an accumulator, which is seen through a soft threshold that grows as `step ** MU`.

    The threshold is given by its value at the last step. The paper's `c` would need a new range for
    every number of steps.
    """

    def __init__(self, gates: Tensor, final_threshold: float, n_steps: int) -> None:
        self._gates = gates
        self._final_threshold = final_threshold
        self._n_steps = n_steps
        self.accumulator = gates.fill_(INITIAL_GATE).clone()

    def step(self, gradient: Tensor, step: int) -> None:
        self.accumulator -= RATE * gradient
        self.update_gates(step)

    def update_gates(self, step: int) -> None:
        threshold = self._final_threshold * (step / self._n_steps) ** MU
        self._gates.copy_(torch.nn.functional.softshrink(self.accumulator, threshold))
