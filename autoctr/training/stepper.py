"""One training step: forward, backward, exchange, clip and update."""

from typing import Any

import torch
from torch import Tensor

from autoctr.models.batch import Batch
from autoctr.models.kernels import NO_SLOT
from autoctr.models.table_network import TableNetwork
from autoctr.training.grda import Grda
from autoctr.training.objective import Objective
from autoctr.training.optimisers import optimiser_named
from autoctr.training.recipe import Recipe, Runtime
from autoctr.training.row_kernels import merge_rows
from autoctr.training.table_optimisers import table_optimiser
from autoctr.training.team import Team, even_part


class Stepper:
    """Owns all optimiser state. Every worker is given the whole batch, and trains on its share."""

    def __init__(
        self,
        network: TableNetwork,
        objective: Objective[Any],
        recipe: Recipe,
        runtime: Runtime,
        team: Team,
        grda: Grda | None,
    ) -> None:
        self._network = network
        self._objective = objective
        self._recipe = recipe
        self._runtime = runtime
        self._team = team
        self._table = network.embedding.table
        self._rule = optimiser_named(recipe.optimiser, recipe.l1)
        self._table_optimiser = table_optimiser(self._table.data, self._rule, recipe)
        self._slots = torch.full((len(self._table),), NO_SLOT, dtype=torch.int32)
        self._dense = [
            weight for weight in network.parameters() if weight is not self._table and weight.numel()
        ]
        self._grda = grda
        self._grda_gates = network.gates if grda else None
        self._moments = [self._rule.start(weight.data) for weight in self._dense]
        self._is_synchronous = team.size > 1 and runtime.strategy == "sync"
        self._is_local = team.size > 1 and runtime.strategy == "local"
        self._touched_rows: list[Tensor] = []
        for norm in network.norms:
            norm.sum_over_workers = team.sum if self._is_synchronous else None

    @property
    def state(self) -> dict[str, Tensor]:
        """The live tensors that, with the network's, make a checkpoint."""
        state = {f"table.{name}": tensor for name, tensor in self._table_optimiser.state.items()}
        state |= {f"moments.{index}": moments for index, moments in enumerate(self._moments)}
        return state | ({"accumulator": self._grda.accumulator} if self._grda else {})

    def step(self, batch: Batch, rate: float, step: int) -> Tensor:
        """Steps count from 1. Returns this worker's part of the batch's mean loss."""
        loss, rows, row_gradients = self._backward(batch)
        gradients = [torch.zeros_like(w) if w.grad is None else w.grad for w in self._dense]
        for weight in self._dense:
            weight.grad = None
        if not self._network.embedding.names_rows_once(batch) or self._runtime.accumulate > 1:
            rows, row_gradients = merge_rows(rows, row_gradients, self._slots)
        if self._is_synchronous:
            self._sum_over_workers(gradients)
            rows, row_gradients = merge_rows(
                self._team.gather(rows), self._team.gather(row_gradients), self._slots
            )
        self._clip([*gradients, row_gradients])
        with torch.no_grad():
            self._table_optimiser.step(rows, row_gradients, rate, step)
            self._update_dense(gradients, rate, step)
        if self._is_local:
            self._touched_rows.append(rows)
            if step % self._runtime.average_every == 0:
                self.average(step)
        return loss / self._team.size if self._is_local else loss

    @torch.no_grad()
    def average(self, step: int) -> None:
        """End a run of local steps. Moments are averaged too, so that any worker's state resumes all."""
        if not self._touched_rows:
            return
        rows = self._team.gather(torch.cat(self._touched_rows).unique()).unique()
        self._touched_rows.clear()
        by_row = self._table_optimiser.settle(rows)
        touched = [tensor[rows] for tensor in by_row]
        shared: list[Tensor] = [
            *self._dense,
            *self._moments,
            *([self._grda.accumulator] if self._grda else []),
        ]
        for tensors in (touched, shared):
            self._sum_over_workers(tensors, scale=1 / self._team.size)
        for tensor, mean in zip(by_row, touched, strict=True):
            tensor[rows] = mean
        if self._grda:
            self._grda.update_gates(step)

    @torch.no_grad()
    def settle(self, step: int) -> None:
        """Apply all that is pending, so that the network is ready to score."""
        self.average(step)
        self._table_optimiser.settle(slice(None))

    def _backward(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        own = batch[self._team.share(len(batch))]
        n_rows = len(own) if self._is_local else len(batch)
        # Batch normalisation needs two rows, and all workers must make the same number of passes.
        n_parts = max(1, min(self._runtime.accumulate, len(batch) // self._team.size // 2))
        losses = []
        rows = []
        gradients = []
        for index in range(n_parts):
            part = own[even_part(len(own), index, n_parts)]
            with torch.autocast(part.labels.device.type, torch.bfloat16, self._runtime.precision == "bf16"):
                loss, total = self._objective(self._network, part)
            (total / n_rows).backward()
            lookups = self._table.grad
            self._table.grad = None
            assert lookups is not None
            losses.append(loss.detach() / n_rows)
            rows.append(lookups._indices()[0])
            gradients.append(lookups._values())
        if n_parts == 1:
            return losses[0], rows[0], gradients[0]
        return torch.stack(losses).sum(), torch.cat(rows), torch.cat(gradients)

    def _clip(self, gradients: list[Tensor]) -> None:
        norm = torch.nn.utils.get_total_norm(gradients, foreach=True).item()
        if norm > self._recipe.clip:
            torch._foreach_mul_(gradients, self._recipe.clip / norm)

    def _update_dense(self, gradients: list[Tensor], rate: float, step: int) -> None:
        by_rule = []
        for weight, gradient, moments in zip(self._dense, gradients, self._moments, strict=True):
            if self._grda and weight is self._grda_gates:
                self._grda.step(gradient, step)
            else:
                by_rule.append((weight, gradient, moments))
        weights, gradients, all_moments = map(list, zip(*by_rule, strict=True))
        self._rule.step(weights, gradients, all_moments, rate, step)

    def _sum_over_workers(self, tensors: list[Tensor], scale: float = 1.0) -> None:
        """Replace each tensor by its sum over the workers, in one exchange."""
        totals = self._team.sum(torch.cat([tensor.flatten() for tensor in tensors])) * scale
        for tensor, total in zip(tensors, totals.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(total.view_as(tensor))
