"""A step with fixed shapes and no host syncs, which a GPU replays as one CUDA graph."""

import torch
from torch import Tensor

from autoctr.models.batch import Batch, lists_read
from autoctr.models.network import TableNetwork
from autoctr.models.spec import NetworkSpec
from autoctr.training.modes.cuda_graphs import CudaGraphs
from autoctr.training.optimisers import adam_rows_with_torch, adam_step_size, decay_matrices, fused_adam
from autoctr.training.stepper import Lookups, StepContext, Stepper
from autoctr.training.table_optimisers import RowWise


def captures(spec: NetworkSpec, context: StepContext, device: torch.device) -> bool:
    """Lists, side vectors and groups give each batch its own shapes. A user's block may read a value."""
    runtime, recipe = context.runtime, context.recipe
    is_wanted = runtime.capture
    if is_wanted == "auto":
        is_wanted = device.type == "cuda" and not any(block.plugin for block in spec.blocks)
    is_whole = context.team.size == 1 and runtime.tables == "device" and runtime.accumulate == 1
    has_fixed_shapes = not (lists_read(spec) or spec.with_vectors or recipe.listwise)
    return is_wanted and is_whole and has_fixed_shapes and recipe.optimiser == "adam" and not context.grda


class CapturedStepper(Stepper):
    """Whatever changes from step to step is in a tensor, since a graph would freeze a Python number."""

    def __init__(self, network: TableNetwork, context: StepContext) -> None:
        super().__init__(network, context)
        self._lookups = Lookups()
        self._rate, self._step, self._step_size = (self._table.new_zeros(()) for _ in range(3))
        n_slots = len(self._table) if isinstance(self._table_optimiser, RowWise) else 0
        self._slots = self._table.new_empty(n_slots, dtype=torch.int32)
        self._graphs = CudaGraphs() if self._table.is_cuda else None

    def step(self, batch: Batch, rate: float, step: int) -> Tensor:
        self._rate.fill_(rate)
        self._step.fill_(step)
        self._step_size.fill_(adam_step_size(rate, step))
        return self._graphs.run(self.fixed_step, batch) if self._graphs else self.fixed_step(batch)

    def fixed_step(self, batch: Batch) -> Tensor:
        embedding = self._network.embedding
        embedding.lookup = self._lookup
        with self._precision():
            loss, total = self._objective(self._network, batch)
        embedding.lookup = None
        (total / len(batch)).backward()
        with torch.no_grad():
            gradients = self._weights.gradients()
            self._update_table(gradients, *self._lookups.gradients())
            decay_matrices(self._dense, self._recipe.weight_decay, self._rate)
            fused_adam(self._dense, gradients, self._moments, self._rate, self._step, 0)
        return loss.detach() / len(batch)

    def _lookup(self, rows: Tensor) -> Tensor:
        flat = rows.flatten()
        return self._lookups.note(flat, self._table.data.index_select(0, flat)).unflatten(0, rows.shape)

    def _update_table(self, gradients: list[Tensor], rows: Tensor, row_gradients: Tensor) -> None:
        """Also clips the dense `gradients`, whose norm counts with the table's."""
        table = self._table.data
        optimiser = self._table_optimiser
        moments = optimiser.state["moments"]
        if not isinstance(optimiser, RowWise):
            whole = torch.zeros_like(table).index_add_(0, rows, row_gradients)
            self._clip(gradients, whole)
            fused_adam([table], [whole], [moments], self._rate, self._step, self._recipe.l2)
            return
        # All copies of a row take the place of whichever was written last, which needs no sort.
        self._slots[rows] = torch.arange(len(rows), dtype=torch.int32, device=rows.device)
        places = self._slots[rows]
        sums = torch.zeros_like(row_gradients).index_add_(0, places, row_gradients)
        self._clip(gradients, sums)
        optimiser.accrue_decay(self._rate)
        optimiser.settle(rows)
        adam_rows_with_torch(table, moments, rows, sums.index_select(0, places), self._step_size)
