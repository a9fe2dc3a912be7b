"""The work that a network's blocks do for one row, counted on a dry run so that any block has a figure."""

from functools import cache

import torch
from torch import Tensor

from autoctr.models.architecture import towers_of
from autoctr.models.batch import Batch
from autoctr.models.blocks.pairs import PairBlock
from autoctr.models.network import Network
from autoctr.models.spec import FieldSize, NetworkSpec
from autoctr.rows import Dataset
from autoctr.tuning.record.summary import NOTHING, TREES

_WORK_OF_ACTIVATION = 30
"""Writing a number to memory and reading it back takes about as long as this many multiplications."""
_TRIFLING_WORK = 2e9
"""A pass over the rows with less work than this takes under a second."""
_AFFORDABLE_EPOCHS = 15
_MAX_PAIRED_FIELDS = 100


def affordable(models: list[str], data: Dataset, max_cost: float) -> list[str]:
    """Return the models that need at most `max_cost` times a DeepFM's work, or else the cheapest."""
    works = {model: _estimated_work(model, data.n_plain_fields) for model in models}
    cheapest = min((work for model, work in works.items() if model != TREES), default=0)
    limit = max(_affordable_work(data, max_cost), cheapest)
    return [model for model in models if works[model] <= limit]


def expense(spec: NetworkSpec, epochs: float, data: Dataset, max_cost: float) -> float:
    """Return a whole trial's work, as a share of what is affordable. Lists and histories are not counted."""
    fields = tuple(FieldSize(ids=1, is_number=field.is_number) for field in spec.fields)
    plain = spec.replace(fields=fields, history=None, side_vectors=False)
    return epochs * work(plain) / (_AFFORDABLE_EPOCHS * _affordable_work(data, max_cost))


def _affordable_work(data: Dataset, max_cost: float) -> float:
    return max(max_cost * _usual_work("deepfm", data.n_plain_fields), _TRIFLING_WORK / len(data.train))


def _estimated_work(model: str, n_fields: int) -> float:
    """Return a model's usual work. On a wide table it is not built if it has weights for every pair."""
    if model in (NOTHING, TREES):
        return 0
    blocks = [block.block for tower in towers_of(model) for block in tower.blocks]
    if n_fields > _MAX_PAIRED_FIELDS and any(issubclass(block, PairBlock) for block in blocks):
        n_times_more_pairs = (n_fields / _MAX_PAIRED_FIELDS) ** 2
        return _usual_work(model, _MAX_PAIRED_FIELDS) * n_times_more_pairs
    return _usual_work(model, n_fields)


@cache
def _usual_work(model: str, n_fields: int) -> float:
    return work(NetworkSpec(fields=[FieldSize(ids=1)] * n_fields, towers=towers_of(model), embedding_size=8))


def work(spec: NetworkSpec) -> float:
    """Count a multiplication for each weight, and more for each number that is kept for the backward pass."""
    with torch.random.fork_rng(devices=[]):
        network = Network(spec)

    def n_kept(n_rows: int) -> int:
        sizes = []

        def note(tensor: Tensor) -> Tensor:
            sizes.append(tensor.numel())
            return tensor

        ids = torch.zeros(n_rows, len(spec.fields), dtype=torch.int32)
        signals = torch.zeros(*ids.shape, len(spec.signals))
        past = torch.zeros(n_rows, spec.past.width) if spec.past else None
        with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            network(Batch(ids, signals, {}, torch.zeros(n_rows), past=past))
        return sum(sizes)

    n_activations = n_kept(3) - n_kept(2) + network.embedding.table.numel()
    return (
        sum(weights.numel() for weights in network.towers.parameters()) + _WORK_OF_ACTIVATION * n_activations
    )
