"""What a search was asked to do, kept so that it can go on later, or refuse to go on differently."""

from collections.abc import Iterator
from typing import Any

from pydantic import PositiveFloat

from autoctr.config import Config
from autoctr.schema import Schema
from autoctr.training.metrics import Metric
from autoctr.tuning.record.trainer import Trainer

FORMAT = 3
_MAX_SHOWN = 12


class Limits(Config):
    """What the winner may cost where it is served."""

    max_latency: PositiveFloat | None = None
    """Milliseconds for 100 raw rows."""
    max_size: PositiveFloat | None = None
    """Megabytes."""


class Problem(Config):
    """All that makes trials comparable. None of it can change within one search."""

    files: dict[str, str]
    """The checksum of each split."""
    columns: Schema
    space: dict[str, Any]
    metric: Metric
    seed: int
    limits: Limits = Limits()

    def differences(self, new: "Problem") -> list[str]:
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
        yield "encoding", self.columns.encoding
        for split, digest in self.files.items():
            yield f"data, {split} file", f"sha256 {digest[:12]}"
        for column in self.columns.columns:
            details = column.model_dump(exclude={"name", "role", "reason", "guessed"}, exclude_defaults=True)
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
    problem: Problem
    budget: int
    time_limit: float | None
    trainer: Trainer
    storage: str | None
    built_in_spaces: str | None = None
    """A checksum of the built-in spaces of the release that began the search."""
