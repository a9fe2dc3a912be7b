"""A network in stages, one on each worker: the first has the table, and the others share out the towers."""

import math

import torch
from torch import Tensor, nn
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

from autoctr.models.batch import Batch
from autoctr.models.block import Features
from autoctr.models.network import Network
from autoctr.training.modes.sharded import Shard, ShardedStepper
from autoctr.training.objective import LabelObjective
from autoctr.training.optimisers import total_norm
from autoctr.training.stepper import StepContext
from autoctr.training.team import even_part


class _Stage(nn.Module):
    """What later stages need travels as one tensor: the features, the sum so far and the auxiliary loss.

    The first stage is given the numbers of its rows, since every worker has the whole batch.
    """

    def __init__(self, network: Network, towers: list[nn.Module], is_first: bool, sample: Batch) -> None:
        super().__init__()
        self._network = network
        self.towers = nn.ModuleList(towers)
        self._is_first = is_first
        self.batch = sample
        self._shapes = [part.shape[1:] for part in self._begin(sample)]
        self.width = sum(map(math.prod, self._shapes))

    def forward(self, inputs: Tensor) -> Tensor:
        if self._is_first:
            parts = self._begin(self.batch[inputs])
        else:
            *tensors, total, auxiliary = self.unpacked(inputs)
            features = Features(*tensors)
            kept = self._network.kept_by_blocks(features)
            parts = [*tensors, sum((tower(features, kept) for tower in self.towers), start=total), auxiliary]
        return torch.cat(
            [part.reshape(len(inputs), math.prod(part.shape[1:])).float() for part in parts], dim=1
        )

    def unpacked(self, packed: Tensor) -> list[Tensor]:
        parts = packed.split(list(map(math.prod, self._shapes)), dim=1)
        return [part.reshape(len(packed), *shape) for part, shape in zip(parts, self._shapes, strict=True)]

    def _begin(self, batch: Batch) -> list[Tensor]:
        features, start, auxiliary = self._network.begin(batch)
        zeros = features.linear.new_zeros(len(batch), 1)
        return [*vars(features).values(), zeros + start, zeros if auxiliary is None else zeros + auxiliary]


class PipelineStepper(ShardedStepper):
    """A step equals one of gradient accumulation. Each worker updates its own stage's weights."""

    def __init__(
        self, network: Network, shard: Shard, sample: Batch, n_rows: int, context: StepContext
    ) -> None:
        """No batch has more than `n_rows`."""
        super().__init__(network, shard, context)
        rank, n_stages = self._team.rank, self._team.size
        towers = list(network.towers)[even_part(len(network.towers), rank - 1, n_stages - 1)] if rank else []
        in_towers = {id(weight) for weight in network.towers.parameters()}
        in_stage = {id(weight) for tower in towers for weight in tower.parameters()}
        self._is_trained_here = [
            id(weight) in in_stage if rank else id(weight) not in in_towers for weight in self._dense
        ]
        n_parts = self._runtime.accumulate
        self._places = torch.arange(n_parts * math.ceil(n_rows / n_parts), device=self._table.device)
        self._losses: list[Tensor] = []
        with torch.no_grad():
            self._stage = _Stage(network.eval(), towers, rank == 0, sample)
        places = self._places[: len(self._places) // n_parts]
        packed = self._table.new_zeros(len(places), self._stage.width).requires_grad_()
        stage = PipelineStage(
            self._stage, rank, n_stages, self._table.device, packed if rank else places, packed
        )
        self._schedule = ScheduleGPipe(stage, n_parts, self._loss, scale_grads=False)

    def step(self, batch: Batch, rate: float, step: int) -> Tensor:
        self._stage.batch = batch.filled_up(len(self._places))
        self._n_rows = len(batch)
        self._losses = [self._table.new_zeros(())]
        with self._precision():
            self._schedule.step(
                *([] if self._team.rank else [self._places]), target=self._places, return_outputs=False
            )
        rows, row_gradients = self._places[:0], self._table.data[:0]
        if self._team.rank == 0:
            rows, row_gradients = self._merged(*self._row_gradients())
        self._update(self._weights.gradients(), rows, row_gradients, rate, step)
        return torch.stack(self._losses).sum()

    @torch.no_grad()
    def settle(self, step: int) -> None:
        self.pause(step)
        super().settle(step)

    @torch.no_grad()
    def pause(self, step: int) -> None:
        """Every worker takes each weight from the stage that trains it."""
        for weight, moments, is_trained_here in zip(
            self._dense, self._moments, self._is_trained_here, strict=True
        ):
            if not is_trained_here:
                weight.zero_()
                moments.zero_()
        self._sum_over_workers([*self._dense, *self._moments])

    def _loss(self, packed: Tensor, places: Tensor) -> Tensor:
        assert isinstance(self._objective, LabelObjective)
        assert isinstance(self._network, Network)
        *_, total, auxiliary = self._stage.unpacked(packed)
        outputs = self._network.end(total)
        loss, whole = self._objective.of_outputs(
            self._network, outputs, auxiliary.mean(), self._stage.batch[places]
        )
        self._losses.append(loss.detach() / self._n_rows)
        return whole / self._n_rows

    def _fetched(self, rows: Tensor) -> Tensor:
        return self._table.data[rows] if self._network.training else self._from_owners(rows)

    def _norm(self, gradients: list[Tensor], row_gradients: Tensor) -> Tensor:
        of_stage = total_norm([*gradients, row_gradients])
        return self._team.sum(of_stage.square()).sqrt()
