"""Scores a cross by a small product-in-network on top of frozen logits.

It is hundreds of times slower than the LR evaluator, but shares what it learns between a field's values.
"""

from itertools import combinations

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from autoctr.rows import FieldTuple
from autoctr.tuning.interactions.lr_evaluator import Residuals

_FOLD = 0
_SIZE = 4
_HIDDEN = 16
_OUTPUTS = 4
_STEPS = 150
_BATCH_ROWS = 512
_MIN_COUNT = 5


class Pin(nn.Module):
    """Each pair of inputs has its own net, which reads `[e_i, e_j, e_i * e_j]`."""

    def __init__(self, n_inputs: int, n_ids: int) -> None:
        super().__init__()
        self.left, self.right = torch.tensor(list(combinations(range(n_inputs), 2))).T
        n_pairs = len(self.left)
        self.table = nn.Parameter(0.1 * torch.randn(n_ids, _SIZE))
        self.first = nn.Parameter(torch.randn(n_pairs, 3 * _SIZE, _HIDDEN) / (3 * _SIZE) ** 0.5)
        self.second = nn.Parameter(torch.randn(n_pairs, _HIDDEN, _OUTPUTS) / _HIDDEN**0.5)
        self.output = nn.Parameter(torch.zeros(n_pairs, _OUTPUTS))

    def forward(self, ids: Tensor) -> Tensor:
        """Return each row's lift, from `ids` as [inputs, rows]."""
        vectors = functional.embedding(ids, self.table)
        left = vectors[self.left]
        right = vectors[self.right]
        hidden = torch.bmm(torch.cat([left, right, left * right], dim=2), self.first).relu()
        return torch.einsum("pro,po->r", torch.bmm(hidden, self.second), self.output)


def pin_savings(residuals: Residuals, crosses: list[FieldTuple]) -> list[float]:
    return [_saving(residuals, cross) for cross in crosses]


def _saving(residuals: Residuals, cross: FieldTuple) -> float:
    is_held_out = residuals.folds == _FOLD
    columns = []
    n_ids = 0
    for values in [*residuals.ids[list(cross)], residuals.cells(cross)[0]]:
        is_frequent = np.bincount(values[~is_held_out], minlength=values.max() + 1) >= _MIN_COUNT
        columns.append(n_ids + np.where(is_frequent, np.cumsum(is_frequent), 0)[values])
        n_ids += int(is_frequent.sum()) + 1
    ids = torch.tensor(np.stack(columns))
    base = torch.tensor(residuals.logits[:, _FOLD], dtype=torch.float32)
    labels = torch.tensor(residuals.labels).float()
    fitted_rows = torch.tensor(np.flatnonzero(~is_held_out))
    weights = torch.ones_like(labels) if residuals.weights is None else torch.tensor(residuals.weights)
    loss_of = residuals.task.tensor_loss
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        network = Pin(len(columns), n_ids)
        optimiser = torch.optim.Adam(network.parameters(), lr=0.02, weight_decay=1e-4, fused=True)
        decay = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, _STEPS)
        for rows in fitted_rows[torch.randint(len(fitted_rows), (_STEPS, _BATCH_ROWS))]:
            optimiser.zero_grad()
            logits = base[rows] + network(ids[:, rows])
            (loss_of(logits, labels[rows], weights[rows]) / _BATCH_ROWS).backward()
            optimiser.step()
            decay.step()
    with torch.no_grad():
        lifts = network(ids[:, is_held_out])
    held_out = (labels[is_held_out], weights[is_held_out])
    saved = loss_of(base[is_held_out], *held_out) - loss_of(base[is_held_out] + lifts, *held_out)
    return float(saved / len(lifts))
