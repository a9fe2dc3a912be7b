"""What `max_cost` allows: the models that a space keeps, and the work of one trial."""

from functools import cache

from autoctr.models.blocks import PairBlock
from autoctr.models.spec import FieldSize, NetworkSpec, towers_of
from autoctr.rows import Dataset
from autoctr.training.learners import Learner, work_of
from autoctr.tuning.record.summary import NOTHING, TREES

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


def expense_of(learner: Learner, data: Dataset, max_cost: float) -> float:
    """Return a whole trial's work, as a share of what is affordable."""
    return learner.work() / (_AFFORDABLE_EPOCHS * _affordable_work(data, max_cost))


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
    return work_of(
        NetworkSpec(fields=[FieldSize(ids=1)] * n_fields, towers=towers_of(model), embedding_size=8)
    )
