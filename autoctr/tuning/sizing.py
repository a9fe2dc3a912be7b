"""Sizes a network for the data at hand."""

import numpy as np

from autoctr.models.spec import FieldSize, HeadsSpec, NetworkSpec, towers_of
from autoctr.rows import Dataset
from autoctr.tasks.outputs import Outputs
from autoctr.tasks.task import Array

BASELINE_MODEL = "lr"
_MAX_SMALL_IDS = 300_000
MAX_SMALL_ROWS = 2_000_000
MAX_MEMBERS = 8
_MAX_LARGE_MEMBERS = 3


def field_sizes(data: Dataset, min_count: int, n_crosses: int = 0) -> tuple[FieldSize, ...]:
    def size(counts: Array) -> int:
        return 1 + int(np.count_nonzero(counts >= min_count))

    return tuple(
        FieldSize(
            ids=size(counts.ids),
            tokens=0 if counts.tokens is None else size(counts.tokens),
            is_number=counts.is_number,
            history_of=counts.history_of,
            vector_width=counts.vector_width,
        )
        for counts in data.counts[: data.n_plain_fields + n_crosses]
    )


def is_large(data: Dataset) -> bool:
    """Whether many epochs, each step of which updates the whole table, would cost too much."""
    n_ids = sum(field.ids + field.tokens for field in field_sizes(data, min_count=2))
    return n_ids > _MAX_SMALL_IDS or len(data.train) > MAX_SMALL_ROWS


def max_members(data: Dataset) -> int:
    """The size of an ensemble. Large models are few, since each costs much wherever it is served."""
    return _MAX_LARGE_MEMBERS if is_large(data) else MAX_MEMBERS


def heads_for(outputs: Outputs, amount_loss: str = "tweedie") -> HeadsSpec | None:
    shapes = [task.with_loss(amount_loss).n_shapes for task in outputs.tasks]
    heads = HeadsSpec(widths=outputs.widths, shapes=shapes)
    return heads if heads.n_outputs > 1 else None


def baseline_network(data: Dataset) -> NetworkSpec:
    return NetworkSpec(
        fields=field_sizes(data, min_count=2 if is_large(data) else 1),
        towers=towers_of(BASELINE_MODEL),
        embedding_size=0,
        heads=heads_for(data.train.outputs),
    )
