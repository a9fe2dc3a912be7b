"""The work that a network's blocks do for one row, counted on a dry run so that any block has a figure."""

import torch
from torch import Tensor

from autoctr.data.arrays import Dataset
from autoctr.models.architecture import towers_of
from autoctr.models.batch import Batch
from autoctr.models.network import Network
from autoctr.models.spec import FieldSize, NetworkSpec
from autoctr.tuning.summary import NOTHING

_WORK_OF_ACTIVATION = 30
"""Writing a number to memory and reading it back takes about as long as this many multiplications."""
_TRIFLING_WORK = 2e9
"""A pass over the rows with less work than this takes under a second."""


def affordable(models: list[str], data: Dataset, max_cost: float) -> list[str]:
    """Those that need at most `max_cost` times a DeepFM's work, or else the cheapest."""
    works = {model: 0 if model == NOTHING else work(model, data.n_plain_fields) for model in models}
    limit = max(
        max_cost * work("deepfm", data.n_plain_fields), _TRIFLING_WORK / len(data.train), min(works.values())
    )
    return [model for model in models if works[model] <= limit]


def work(model: str, n_fields: int) -> float:
    """At default settings: a multiplication for each weight, and more for each number kept for backward."""
    spec = NetworkSpec(fields=[FieldSize(ids=1)] * n_fields, towers=towers_of(model), embedding_size=8)
    with torch.random.fork_rng(devices=[]):
        network = Network(spec)

    def n_kept(n_rows: int) -> int:
        sizes = []

        def note(tensor: Tensor) -> Tensor:
            sizes.append(tensor.numel())
            return tensor

        ids = torch.zeros(n_rows, n_fields, dtype=torch.int32)
        with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            network(Batch(ids, torch.zeros(n_rows, n_fields, 0), {}, torch.zeros(n_rows)))
        return sum(sizes)

    n_activations = n_kept(3) - n_kept(2) + network.embedding.table.numel()
    return (
        sum(weights.numel() for weights in network.towers.parameters()) + _WORK_OF_ACTIVATION * n_activations
    )
