"""Builds a run's network on its device, with the stepper that its runtime asks for."""

from contextlib import nullcontext
from typing import Any

import torch

from autoctr.models.batch import Batch
from autoctr.models.embedding import without_rows
from autoctr.models.network import Network
from autoctr.models.spec import NetworkSpec
from autoctr.models.table_network import TableNetwork
from autoctr.training.grda import Grda
from autoctr.training.modes.captured import CapturedStepper, can_capture
from autoctr.training.modes.servers import ServerStepper
from autoctr.training.modes.sharded import Shard, ShardedStepper
from autoctr.training.objective import Objective
from autoctr.training.recipe import Recipe, Runtime
from autoctr.training.run import RunOptions
from autoctr.training.stepper import Stepper


def shard_of(options: RunOptions) -> Shard:
    """The rows that this worker holds. In a pipeline, the first has all."""
    if not options.runtime.divides_table:
        return Shard()
    return Shard(options.team.rank, 1 if options.runtime.stages > 1 else options.team.size)


def built(
    objective: Objective[Any], spec: NetworkSpec, options: RunOptions, start: TableNetwork | None
) -> Any:
    torch.manual_seed(options.seed)
    is_divided = options.runtime.divides_table
    with without_rows() if is_divided else nullcontext():
        network = objective.build(spec)
    if isinstance(network, Network) and network.cooccurrence:
        # Where singular values nearly tie, another processor's rounding would give other vectors.
        network.cooccurrence.vectors = options.team.broadcast_from_first(network.cooccurrence.vectors)
    if is_divided:
        shard_of(options).fill(network.embedding, options.seed)
    if start:
        assert not is_divided
        network.load_state_dict(start.state_dict())
    return network


def place(network: TableNetwork, runtime: Runtime) -> torch.device:
    if runtime.device == "cpu" or (runtime.device == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    device = torch.device("cuda", torch.cuda.current_device())
    table = network.embedding.table
    if runtime.tables == "cpu":
        # Set aside for the move, since it may not fit on the card even for a moment.
        del network.embedding.table
    network.to(device)
    network.embedding.table = table
    return device


def stepper_for(
    network: TableNetwork,
    objective: Objective[Any],
    recipe: Recipe,
    options: RunOptions,
    grda: Grda | None,
    sample: Batch,
    n_rows: int,
) -> Stepper:
    """No batch has more than `n_rows`. GRDA's gates need workers that step together, on the whole net."""
    runtime = (
        options.runtime.replace(strategy="sync") if grda and options.runtime.uses_servers else options.runtime
    )
    runtime = runtime.replace(stages=1) if grda else runtime
    settings = (objective, recipe, runtime, options.team, grda)
    if runtime.stages > 1:
        from autoctr.training.modes.pipeline import (
            PipelineStepper,  # Torch takes a second to import its part.
        )

        assert isinstance(network, Network)
        return PipelineStepper(network, shard_of(options), sample, n_rows, *settings)
    if runtime.uses_servers:
        assert options.servers is not None
        return ServerStepper(network, shard_of(options), options.servers, *settings)
    if options.runtime.divides_table:
        return ShardedStepper(network, shard_of(options), *settings)
    if runtime.capture and grda is None and can_capture(network.spec, recipe):
        return CapturedStepper(network, n_rows, *settings)
    return Stepper(network, *settings)
