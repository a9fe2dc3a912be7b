"""Trainer profiles: how each trial runs. Unlike the space, it may change between runs of a search."""

from collections.abc import Mapping
from os import PathLike
from typing import Any, Self

from pydantic import Field, PositiveInt, model_validator

from autoctr.config import find_yaml, read_yaml
from autoctr.training.recipe import Runtime


class Trainer(Runtime):
    workers: PositiveInt = 1
    """With more than one, a trial runs under Ray Train."""
    cpus: PositiveInt = 1
    """The cores of each worker."""
    gpus: float = Field(1.0, gt=0, le=1)
    """The cards of each worker on a GPU. A fraction lets several trials share one card."""
    max_concurrent: PositiveInt | None = None
    """The most trials at once; by default, as many as the cluster holds."""

    @model_validator(mode="after")
    def _workers_have_whole_cards(self) -> Self:
        if self.workers > 1 and self.gpus < 1:
            raise ValueError("NCCL needs a card for each worker, so `gpus` must be 1 with several workers")
        return self

    @classmethod
    def read(cls, name_or_path: str | PathLike[str] | Mapping[str, Any]) -> Self:
        if isinstance(name_or_path, Mapping):
            return cls.from_user(dict(name_or_path), "the trainer")
        path = find_yaml(str(name_or_path), "autoctr.trainers", "trainer")
        return cls.from_user(read_yaml(path, "trainer"), f"trainer {name_or_path}")
