"""What a search was asked to do, kept so that it can go on later, or refuse to go on differently."""

from collections.abc import Iterator, Mapping
from os import PathLike
from typing import Any, Self

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from autoctr.config import Config, describe_duration, find_yaml, parse_duration, read_yaml
from autoctr.schema import StoredSchema
from autoctr.training.metrics import Metric
from autoctr.training.recipe import Runtime

FORMAT = 3
_MAX_SHOWN = 12
_LEAST_CARD_SHARE = 0.05


class Trainer(Runtime):
    """A trainer profile: how each trial runs. Unlike the space, it may change between runs of a search."""

    workers: PositiveInt = 1
    """For one trial."""
    cpus: PositiveInt = 1
    """The cores of each worker."""
    gpus: float | None = Field(None, gt=0, le=1)
    """The least share of a card that a network gets. By default, as many share one as its memory holds."""
    max_concurrent: PositiveInt | None = None
    """The most trials at once; by default, as many as the cluster holds."""
    wait: str = "15m"
    """How long to wait for a free card, or for a node that a trial fits on."""

    @property
    def card_share(self) -> float:
        return self.gpus or (1 if self.workers > 1 else _LEAST_CARD_SHARE)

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
        if self.capture is True and (self.workers > 1 or self.tables != "device" or self.accumulate > 1):
            raise ValueError("`capture` is for one worker with `tables: device`, and no `accumulate`")
        if self.workers > 1 and self.card_share < 1:
            raise ValueError("NCCL needs a card for each worker, so `gpus` must be 1 with several workers")
        return self

    @classmethod
    def read(cls, name_or_path: str | PathLike[str] | Mapping[str, Any]) -> Self:
        if isinstance(name_or_path, Mapping):
            return cls.from_user(dict(name_or_path), "the trainer")
        path = find_yaml(str(name_or_path), "autoctr.trainers", "trainer")
        return cls.from_user(read_yaml(path, "trainer"), f"trainer {name_or_path}")


class Limits(Config):
    """What the winner may cost where it is served."""

    max_latency: PositiveFloat | None = None
    """Milliseconds for 100 raw rows."""
    max_size: PositiveFloat | None = None
    """Megabytes."""


class Terms(Config):
    """All that makes trials comparable. None of it can change within one search."""

    files: dict[str, str]
    """The checksum of each split."""
    columns: StoredSchema
    space: dict[str, Any]
    metric: Metric
    seed: int
    limits: Limits = Limits()

    def differences(self, new: "Terms") -> list[str]:
        """A line for each thing that `new` changes."""
        before = dict(self._entries())
        after = dict(new._entries())
        lines = [
            f"{key}: was {before.get(key, 'not set')}, is now {after.get(key, 'not set')}"
            for key in before | after
            if before.get(key) != after.get(key)
        ]
        if len(lines) > _MAX_SHOWN:
            return [*lines[:_MAX_SHOWN], f"and {len(lines) - _MAX_SHOWN} more"]
        return lines

    def _entries(self) -> Iterator[tuple[str, Any]]:
        yield "metric", self.metric
        yield "seed", self.seed
        yield from ((name.replace("_", " "), limit) for name, limit in self.limits if limit)
        if self.columns.label_order:
            yield "labels", ", ".join(self.columns.label_order)
        yield from ((f"retrieval, {name}", value) for name, value in self.columns.retrieval or ())
        yield "negative rate", self.columns.negative_rate
        if self.columns.feedback_delay:
            yield "feedback delay", self.columns.feedback_delay
        yield from ((f"split {name}", value) for name, value in self.columns.split if value)
        for number, join in enumerate(self.columns.joins, start=1):
            yield f"side table {number}", f"joined on {','.join(join.columns)}={','.join(join.side_columns)}"
        for number, many in enumerate(self.columns.joins_many, start=1):
            yield f"table of many rows {number}", many.model_dump(exclude={"file"}, exclude_none=True)
        for name in ("shown", "whole_requests", "text_encoder"):
            if value := getattr(self.columns, name):
                yield name.replace("_", " "), value
        yield "encoding", self.columns.encoding
        for split, digest in self.files.items():
            yield f"data, {split} file", f"sha256 {digest[:12]}"
        for column in self.columns.columns:
            unstated = {"name", "role", "reason", "basis", "guessed"}
            details = column.model_dump(exclude=unstated, exclude_defaults=True)
            yield f"data, column {column.name!r}", f"{column.role} {details or ''}".strip()
        for section, entries in self.space.items():
            for key, value in entries.items() if isinstance(entries, dict) else enumerate(entries):
                yield f"space, {section}.{key}", value


class Manifest(Config):
    format: int = FORMAT
    id: str
    """Tells searches of the same name apart, in MLflow and in storage."""
    name: str
    created_at: float
    data: str
    """A known name, or an absolute path."""
    data_key: str
    problem: Terms
    budget: int
    is_budget_open: bool = False
    """Set if none was given: trials then go on beyond it, for as long as a time limit lets them."""
    time_limit: float | None
    trainer: Trainer
    storage: str | None
    built_in_spaces: str | None = None
    """A checksum of the built-in spaces of the release that began the search."""
