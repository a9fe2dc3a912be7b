"""A step with fixed shapes and no host syncs, which a GPU replays as one CUDA graph."""

from collections.abc import Callable

import torch
from torch import Tensor

from autoctr.models.batch import Batch, lists_read
from autoctr.models.network import TableNetwork
from autoctr.models.spec import NetworkSpec
from autoctr.training.optimisers import (
    adam_rows_with_torch,
    adam_step_size,
    decay_matrices,
    fused_adam,
)
from autoctr.training.recipe import Recipe
from autoctr.training.stepper import Lookups, StepContext, Stepper
from autoctr.training.table_optimisers import RowWise

_WARM_UP_STEPS = 3


def can_capture(spec: NetworkSpec, recipe: Recipe) -> bool:
    """Lists, side vectors and groups give each batch its own shapes, and triples recompute with a sync."""
    has_fixed_shapes = not (lists_read(spec) or spec.with_vectors or spec.triples or recipe.listwise)
    return has_fixed_shapes and recipe.optimiser == "adam"


def sum_by_row(rows: Tensor, gradients: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The rows in order, each distinct one's sum with zeros after the last, and each row's place there."""
    rows, order = rows.sort()
    places = (rows != rows.roll(1)).cumsum(0)
    places = places - places[:1]
    return rows, torch.zeros_like(gradients).index_add_(0, places, gradients[order]), places


class CapturedStepper(Stepper):
    """Whatever changes from step to step is in a tensor, since a graph would freeze a Python number."""

    def __init__(self, network: TableNetwork, n_rows: int, context: StepContext) -> None:
        """No batch has more than `n_rows`."""
        super().__init__(network, context)
        self._n_rows = n_rows
        self._lookups = Lookups()
        self._rate = self._table.new_zeros(())
        self._step = self._table.new_zeros(())
        self._n_real = self._table.new_zeros(())
        self._batch: Batch | None = None
        self._n_warm = 0
        self._graph: torch.cuda.CUDAGraph | None = None
        # The compiler joins the row update's operations into a few kernels.
        self._update_rows: Callable[..., None] = (
            torch.compile(adam_rows_with_torch, dynamic=False)
            if self._table.is_cuda
            else adam_rows_with_torch
        )

    def step(self, batch: Batch, rate: float, step: int) -> Tensor:
        self._load(batch, rate, step)
        if not self._table.is_cuda:
            return self.fixed_step()
        if self._n_warm < _WARM_UP_STEPS:
            return self._warm_up()
        if self._graph is None:
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph):
                self._loss = self.fixed_step()
        self._graph.replay()
        return self._loss.clone()

    def fixed_step(self) -> Tensor:
        """One step on the batch, rate and number that were loaded last."""
        assert self._batch is not None
        embedding = self._network.embedding
        embedding.lookup = self._lookup
        with self._precision():
            loss, total = self._objective(self._network, self._batch)
        embedding.lookup = None
        (total / self._n_real).backward()
        with torch.no_grad():
            gradients = self._weights.gradients()
            rows, sums, places = sum_by_row(*self._lookups.gradients())
            self._clip(gradients, sums)
            decay_matrices(self._dense, self._recipe.weight_decay, self._rate)
            fused_adam(self._dense, gradients, self._moments, self._rate, self._step, 0)
            self._update_table(rows, sums[places])
        return loss.detach() / self._n_real

    def _load(self, batch: Batch, rate: float, step: int) -> None:
        filled = batch.filled_up(self._n_rows)
        self._batch = self._batch or filled
        for name, tensor in vars(filled).items():
            if isinstance(tensor, Tensor):
                getattr(self._batch, name).copy_(tensor)
        for tensor, number in ((self._rate, rate), (self._step, step), (self._n_real, len(batch))):
            tensor.fill_(number)

    def _warm_up(self) -> Tensor:
        """Libraries set themselves up in the first steps, which must run on a stream of their own."""
        self._n_warm += 1
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            loss = self.fixed_step()
        torch.cuda.current_stream().wait_stream(stream)
        return loss

    def _lookup(self, rows: Tensor) -> Tensor:
        flat = rows.flatten()
        return self._lookups.note(flat, self._table.data[flat]).unflatten(0, rows.shape)

    def _update_table(self, rows: Tensor, gradients: Tensor) -> None:
        table = self._table.data
        optimiser = self._table_optimiser
        moments = optimiser.state["moments"]
        if not isinstance(optimiser, RowWise):
            whole = torch.zeros_like(table).index_put_((rows,), gradients)
            fused_adam([table], [whole], [moments], self._rate, self._step, self._recipe.l2)
            return
        shrinking = torch.ones_like(self._rate)
        if self._recipe.row_decay:
            optimiser.accrue_decay(self._rate)
            shrinking = optimiser.collect_decay(rows)
        self._update_rows(table, moments, rows, gradients, adam_step_size(self._rate, self._step), shrinking)
