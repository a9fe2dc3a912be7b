"""Trainer profiles: how each trial runs. Unlike the space, it may change between runs of a search."""

from collections.abc import Mapping
from os import PathLike
from typing import Any, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from autoctr.config import find_yaml, read_yaml
from autoctr.durations import describe_duration, parse_duration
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
    wait: str = "15m"
    """How long to wait for a cluster to add a node that a trial fits on."""

    @model_validator(mode="before")
    @classmethod
    def _has_a_worker_for_each_stage(cls, values: Any) -> Any:
        return (
            {"workers": values["stages"]} | values
            if isinstance(values, dict) and "stages" in values
            else values
        )

    @field_validator("wait", mode="before")
    @classmethod
    def _is_duration(cls, wait: Any) -> str:
        return describe_duration(parse_duration(wait, "wait"))

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.stages > 1 and (self.workers, self.strategy, self.tables) != (self.stages, "sync", "device"):
            raise ValueError(
                "each of the `stages` is one worker; leave out `workers`, `strategy` and `tables`"
            )
        if self.divides_table and (self.workers == 1 or self.strategy == "local" or self.tables == "cpu"):
            raise ValueError(
                "a divided table needs several `workers`, and neither `strategy: local` nor `tables: cpu`"
            )
        if self.capture and (self.workers > 1 or self.tables != "device" or self.accumulate > 1):
            raise ValueError("`capture` is for one worker with `tables: device`, and no `accumulate`")
        if self.workers > 1 and self.gpus < 1:
            raise ValueError("NCCL needs a card for each worker, so `gpus` must be 1 with several workers")
        return self

    @classmethod
    def read(cls, name_or_path: str | PathLike[str] | Mapping[str, Any]) -> Self:
        if isinstance(name_or_path, Mapping):
            return cls.from_user(dict(name_or_path), "the trainer")
        path = find_yaml(str(name_or_path), "autoctr.trainers", "trainer")
        return cls.from_user(read_yaml(path, "trainer"), f"trainer {name_or_path}")
